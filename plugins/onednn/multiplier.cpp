#include "multiplier.hpp"

#include <algorithm>
#include <iterator>
#include <memory>

namespace opmux::onednn {
namespace {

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

/// The plan reads `b` in the layout `weights`, which may be one that oneDNN is to choose.
std::shared_ptr<const MatmulPlan> make_plan(const dnnl::engine& engine, TensorView a, TensorView b,
                                            TensorView out, bool has_bias,
                                            const memory::desc& weights) {
  const memory::data_type type = type_of(a.dtype());
  const memory::desc left = layout_of(a);
  const memory::desc right = layout_of(b);
  const memory::desc result = layout_of(out);
  const memory::desc bias =
      has_bias ? memory::desc({1, out.size(1)}, type, memory::format_tag::ab) : memory::desc();
  const dnnl::matmul::primitive_desc description(engine, left, weights, bias, result,
                                                 common_attributes());
  return std::make_shared<const MatmulPlan>(
      MatmulPlan{Primitive(description),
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

}  // namespace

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

bool Multiplier::multiply(const Call& call, StagedTensor& left, StagedTensor& right, Origin origin,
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

}  // namespace opmux::onednn
