// Matrix products.
#include <algorithm>
#include <iterator>
#include <memory>
#include <opmux/sdk/sub_view.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "bfloat16.hpp"
#include "fork_gate.hpp"
#include "limits.hpp"
#include "plan_cache.hpp"
#include "primitive.hpp"
#include "quantized.hpp"

namespace opmux::onednn {
namespace {

/// Whether the matrices are row-major (`dim` is -1) or column-major (-2), and do not overlap, as
/// oneDNN's fast kernels need.
bool has_unit_stride_along(TensorView matrices, int64_t dim) {
  const int64_t across = dim == -1 ? -2 : -1;
  if (matrices.size(dim) > 1 && matrices.stride(dim) != 1) return false;
  const int64_t leading_dim =
      matrices.size(across) == 1 ? matrices.size(dim) : matrices.stride(across);
  if (leading_dim < matrices.size(dim)) return false;
  return matrices.rank() == 2 || matrices.size(0) == 1 ||
         matrices.stride(0) >= leading_dim * matrices.size(across);
}

bool has_blas_layout(TensorView matrices) {
  return has_unit_stride_along(matrices, -1) || has_unit_stride_along(matrices, -2);
}

/// The strides of dims of size 1 can be anything, and are here made to look dense.
memory::desc layout_of(TensorView matrices) {
  memory::dims strides = dims_of(matrices.strides());
  const int64_t last = matrices.rank() - 1;
  const bool in_rows = has_unit_stride_along(matrices, -1);
  int64_t extent = 1;
  for (const int64_t dim : {in_rows ? last : last - 1, in_rows ? last - 1 : last, last - 2}) {
    if (dim < 0) break;
    int64_t& stride = strides[static_cast<std::size_t>(dim)];
    if (matrices.size(dim) == 1) stride = extent;
    extent = stride * matrices.size(dim);
  }
  return {dims_of(matrices.sizes()), type_of(matrices.dtype()), strides};
}

struct Plan {
  Primitive product;
  Relayout left;
  Relayout right;
  Relayout output;
  memory::desc bias;
  std::string implementation;

  /// Such as "brg_matmul". On AVX-512, oneDNN takes that kernel's AVX2 version for a single row.
  std::string_view kernel() const {
    return std::string_view(implementation).substr(0, implementation.find(':'));
  }
};

/// The plan reads `b` in the layout `weights`, which may be one that oneDNN is to choose.
std::shared_ptr<const Plan> make_plan(const dnnl::engine& engine, TensorView a, TensorView b,
                                      TensorView out, bool has_bias, const memory::desc& weights) {
  const memory::data_type type = type_of(a.dtype());
  const memory::desc left = layout_of(a);
  const memory::desc right = layout_of(b);
  const memory::desc result = layout_of(out);
  const memory::desc bias =
      has_bias ? memory::desc({1, out.size(1)}, type, memory::format_tag::ab) : memory::desc();
  const dnnl::matmul::primitive_desc description(engine, left, weights, bias, result,
                                                 common_attributes());
  return std::make_shared<const Plan>(
      Plan{Primitive(description),
           {engine, left, left, Relayout::Role::Input},
           {engine, right, description.weights_desc(), Relayout::Role::Input},
           {engine, result, result, Relayout::Role::Output},
           bias,
           description.impl_info_str()});
}

memory::desc any_layout(TensorView b) {
  return {dims_of(b.sizes()), type_of(b.dtype()), memory::format_tag::any};
}

/// The layout that oneDNN chooses for `b` in a product of as many rows as `a` has, or of many if
/// those are few. What it chooses for few rows is slow for many, but not the other way round.
memory::desc layout_for_any_rows(const dnnl::engine& engine, TensorView a, TensorView b,
                                 TensorView out) {
  constexpr int64_t kManyRows = 64;
  const auto taller = [&](TensorView matrix) {
    return memory::desc({std::max(matrix.size(0), kManyRows), matrix.size(1)},
                        type_of(matrix.dtype()), memory::format_tag::ab);
  };
  return dnnl::matmul::primitive_desc(engine, taller(a), any_layout(b), taller(out),
                                      common_attributes())
      .weights_desc();
}

/// The sum of each row of an int8 matrix.
std::vector<std::int32_t> row_sums(TensorView matrix) {
  std::vector<std::int32_t> sums(static_cast<std::size_t>(matrix.size(0)));
  const std::int8_t* row = matrix.data<std::int8_t>();
  const int64_t length = matrix.size(1);
  const int64_t stride = matrix.stride(1);
  for (std::int32_t& sum : sums) {
    std::int32_t total = 0;
    for (int64_t i = 0; i < length; ++i) total += row[i * stride];
    sum = total;
    row += matrix.stride(0);
  }
  return sums;
}

/// out = alpha * a * b + beta * added, where a and b are two of the call's arguments.
struct Terms {
  int64_t a_position = schema::mm::kSelf;
  int64_t b_position = schema::mm::kMat2;
  float alpha = 1;
  float beta = 0;
  TensorView added{};

  bool is_product_alone() const { return alpha == 1 && beta == 0; }
  bool adds_a_row(TensorView out) const {
    return alpha == 1 && beta == 1 && added.numel() == out.size(1) && added.size(-1) == out.size(1);
  }
};

/// Turns the product in `out` into alpha * out + beta * added. A term whose factor is 0 is not
/// read.
void combine(const Call& call, TensorView out, const Terms& terms) {
  const auto combine_block = [](const void* state, void* const* blocks, int64_t count) {
    const Terms own = *static_cast<const Terms*>(state);
    auto* results = static_cast<float*>(blocks[0]);
    const auto* products = static_cast<const float*>(blocks[1]);
    const auto* added = static_cast<const float*>(blocks[2]);
    for (int64_t i = 0; i < count; ++i) {
      results[i] = (own.alpha == 0 ? 0 : own.alpha * products[i]) +
                   (own.beta == 0 ? 0 : own.beta * added[i]);
    }
  };
  const BlockOperand own{out, DType::Float32};
  for_each_block<3>(call, {own, own, {terms.beta == 0 ? out : terms.added, DType::Float32}},
                    {combine_block, &terms});
}

/// Where a right operand comes from: the call's argument at `position`, from this row on.
struct Origin {
  int64_t position;
  int64_t first_row = 0;
};

class Multiplier {
 public:
  Status run(const Call& call, Terms terms) {
    const ForkGate no_fork;
    // oneDNN would leave the output of an empty product unwritten.
    if (call.tensor(terms.a_position).size(-1) == 0) terms.alpha = 0;
    const bool has_bias = terms.adds_a_row(call.output());
    const bool in_bfloat16 = may_stay_in_bfloat16(call, terms.a_position, terms.b_position,
                                                  has_bias ? terms.added : TensorView());
    const DType dtype = in_bfloat16 ? DType::BFloat16 : DType::Float32;
    // The product stays in float32 if it has yet to be scaled or added to.
    const bool combines = !has_bias && !terms.is_product_alone();
    StagedTensor output(call, call.output(), combines ? DType::Float32 : dtype,
                        has_unit_stride_along(call.output(), -1));
    if (terms.alpha == 0) {
      output.allocate();
    } else {
      const TensorView a = call.tensor(terms.a_position);
      const TensorView b = call.tensor(terms.b_position);
      StagedTensor left(call, a, dtype, has_blas_layout(a));
      StagedTensor right(call, b, dtype, has_blas_layout(b));
      if (!multiply(call, left, right, {terms.b_position}, has_bias ? terms.added : TensorView(),
                    output))
        return call.unsupported(kNoKernel);
    }
    if (combines) combine(call, output.view(), terms);
    output.write_back();
    return Status::Ok;
  }

  /// Deep products are made one at a time.
  Status run_batch(const Call& call) {
    const schema::bmm args{call};
    if (args.self.size(0) == 1 || args.self.size(2) < kTooDeepForBatches) return run(call, {});
    const ForkGate no_fork;
    const bool in_bfloat16 = may_stay_in_bfloat16(call, args.kSelf, args.kMat2, TensorView());
    const DType dtype = in_bfloat16 ? DType::BFloat16 : DType::Float32;
    StagedTensor lefts(call, args.self, dtype, has_blas_layout(args.self));
    StagedTensor rights(call, args.mat2, dtype, has_blas_layout(args.mat2));
    StagedTensor outputs(call, call.output(), dtype, has_unit_stride_along(call.output(), -1));
    lefts.read();
    rights.read();
    outputs.allocate();
    const auto matrix_of = [](TensorView batch) {
      return SubView(batch, batch.sizes().drop(1), batch.strides().drop(1));
    };
    SubView a = matrix_of(lefts.view());
    SubView b = matrix_of(rights.view());
    SubView product = matrix_of(outputs.view());
    for (int64_t i = 0; i < args.self.size(0); ++i) {
      StagedTensor left(call, a.at(i * lefts.view().stride(0)), dtype, true);
      StagedTensor right(call, b.at(i * rights.view().stride(0)), dtype, true);
      StagedTensor output(call, product.at(i * outputs.view().stride(0)), dtype, true);
      if (!multiply(call, left, right, {args.kMat2}, {}, output))
        return call.unsupported(kNoKernel);
    }
    outputs.write_back();
    return Status::Ok;
  }

  Status run_integers(const Call& call) {
    const ForkGate no_fork;
    const schema::_int_mm args{call};
    if (const char* reason = why_sums_are_inexact(args.self.size(1)))
      return call.unsupported(reason);
    StagedTensor output(call, call.output(), DType::Int32, call.output().is_contiguous());
    auto* const sums = static_cast<std::int32_t*>(output.allocate());
    if (!multiply_bytes(call, args.self, args.mat2, args.kMat2, sums))
      return call.unsupported(kNoKernel);
    output.write_back();
    return Status::Ok;
  }

  Status run_quantized_linear(const Call& call) {
    const ForkGate no_fork;
    const schema::opmux_quantized_linear args{call};
    const QuantizedLayer layer(args);
    if (const char* reason = layer.why_unsupported(call)) return call.unsupported(reason);
    const int64_t columns = args.weight.size(0);
    const int64_t depth = args.weight.size(1);
    const int64_t rows = args.input.numel() / depth;
    StagedTensor input(call, args.input, call.dtype(), args.input.is_contiguous());
    input.read();
    SubView a(input.view(), {rows, depth}, {depth, 1});
    SubView b(args.weight, {depth, columns}, {args.weight.stride(1), args.weight.stride(0)});
    auto* const sums = call.scratch<std::int32_t>(rows * columns);
    if (!multiply_bytes(call, a.at(0), b.at(0), args.kWeight, sums))
      return call.unsupported(kNoKernel);
    // The key is empty, so it differs from that of any packed copy.
    const auto weight_sums = args.input_zero_point ? prepared(call, args.kWeight, {},
                                                              [&] { return row_sums(args.weight); })
                                                   : nullptr;
    layer.finish(call, sums, call.output().rank() - 1, weight_sums ? weight_sums->data() : nullptr);
    return Status::Ok;
  }

 private:
  static constexpr const char* kNoKernel = "oneDNN has no kernel for these matrices";

  /// Some of oneDNN's kernels pass an int32 result through float32. So the product is made of
  /// pieces whose sums that holds exactly, which are added up here.
  bool multiply_bytes(const Call& call, TensorView a, TensorView b, int64_t b_position,
                      std::int32_t* sums) {
    constexpr int64_t kExactDepth = 512;
    const int64_t depth = a.size(1);
    const int64_t count = a.size(0) * b.size(1);
    const Dims sizes{a.size(0), b.size(1)};
    const Dims strides{b.size(1), 1};
    // oneDNN packs weights for an int8 input only from dense ones. That copy is made once.
    const bool is_constant = call.tensor(b_position).is_constant();
    auto* const terms = depth > kExactDepth ? call.scratch<std::int32_t>(count) : nullptr;
    for (int64_t first = 0; first < depth; first += kExactDepth) {
      const int64_t length = std::min(kExactDepth, depth - first);
      SubView columns(a, {a.size(0), length}, a.strides());
      SubView rows(b, {length, b.size(1)}, b.strides());
      const TensorView a_piece = columns.at(first * a.stride(1));
      const TensorView b_piece = rows.at(first * b.stride(0));
      const opmux_tensor product = integer_sums(call, first == 0 ? sums : terms, sizes, strides);
      StagedTensor left(call, a_piece, a.dtype(), has_unit_stride_along(a_piece, -1));
      StagedTensor right(call, b_piece, b.dtype(), !is_constant && has_blas_layout(b_piece));
      StagedTensor output(call, &product, DType::Int32, true);
      if (!multiply(call, left, right, {b_position, first}, {}, output)) return false;
      call.parallel_for(first == 0 ? 0 : count, 4 * kWorkPerThread,
                        [&](int64_t begin, int64_t end) {
#pragma omp simd
                          for (int64_t i = begin; i < end; ++i) sums[i] += terms[i];
                        });
    }
    return true;
  }

  /// `row` is None, or is added to each row of the product.
  bool multiply(const Call& call, StagedTensor& left, StagedTensor& right, Origin origin,
                TensorView row, StagedTensor& output) {
    const DType dtype = left.view().dtype();
    const bool has_bias = static_cast<bool>(row);
    const TensorView b = call.tensor(origin.position);
    const bool packs = b.is_constant() && b.rank() == 2;
    PlanKey key{call.threads(), has_bias ? 1 : 0, packs ? 1 : 0};
    for (const TensorView tensor : {left.view(), right.view(), output.view()}) {
      key.push_back(static_cast<int64_t>(tensor.dtype()));
      key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
      key.insert(key.end(), tensor.strides().begin(), tensor.strides().end());
    }
    const ThreadBudget budget(call.threads());
    const auto make = [&](const memory::desc& weights) {
      return make_plan(engine_, left.view(), right.view(), output.view(), has_bias, weights);
    };
    auto plan = plans_.find_or_make(
        key, [&] { return make(packs ? any_layout(right.view()) : layout_of(right.view())); });
    if (!plan) return false;
    if (packs) {
      // The first call settles a constant's layout, so that it is packed once for all row counts.
      // The key of a packed copy starts with a dtype, so it differs from this one.
      const auto settled = prepared(
          call, origin.position, {-1, static_cast<int64_t>(dtype), right.view().size(0)},
          [&] { return layout_for_any_rows(engine_, left.view(), right.view(), output.view()); });
      if (*settled != plan->right.primitive_layout() &&
          settled->get_format_kind() == memory::format_kind::blocked) {
        std::ranges::copy(signature_of(*settled), std::back_inserter(key));
        auto other = plans_.find_or_make(key, [&] { return make(*settled); });
        // With a layout that it did not choose, oneDNN may fall back to a far slower kernel.
        if (other && other->kernel() == plan->kernel()) plan = std::move(other);
      }
    }

    Execution execution{call, engine_};
    const PackedWeights weights = plan->right.read_weights(
        execution, origin.position, right, {static_cast<int64_t>(dtype), origin.first_row});
    Operands operands{{DNNL_ARG_SRC, plan->left.read(execution, left)},
                      {DNNL_ARG_WEIGHTS, weights.operand},
                      {DNNL_ARG_DST, plan->output.allocate(execution, output)}};
    if (has_bias) {
      StagedTensor bias(call, row, dtype, row.is_contiguous());
      operands.emplace(DNNL_ARG_BIAS, execution.wrap(plan->bias, bias.read()));
    }
    plan->product.run(execution, std::move(operands));
    return true;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  PlanCache<Plan> plans_;
};

}  // namespace

void register_matrix(Registry& registry) {
  const auto multiplier = std::make_shared<Multiplier>();
  const auto product = [multiplier](const Call& call) { return multiplier->run(call, {}); };
  const auto sum = [multiplier](const Call& call) {
    const schema::addmm args{call};
    return multiplier->run(call, {.a_position = args.kMat1,
                                  .b_position = args.kMat2,
                                  .alpha = args.alpha.to<float>(),
                                  .beta = args.beta.to<float>(),
                                  .added = args.self});
  };
  registry.add("aten::mm", kSingleOrHalf, kTakesStrides, product);
  registry.add("aten::bmm", kSingleOrHalf, kTakesStrides,
               [multiplier](const Call& call) { return multiplier->run_batch(call); });
  registry.add("aten::addmm", kSingleOrHalf, kTakesStrides, sum);
  if (!has_vnni()) return;
  registry.add("aten::_int_mm", kBytes, kTakesStrides,
               [multiplier](const Call& call) { return multiplier->run_integers(call); });
  registry.add("opmux::quantized_linear", kBytes, kTakesStrides,
               [multiplier](const Call& call) { return multiplier->run_quantized_linear(call); });
}

}  // namespace opmux::onednn
