// Matrix products, and how threads share them.
#include <algorithm>
#include <numeric>
#include <opmux/sdk/fusion_schema.hpp>
#include <opmux/sdk/sub_view.hpp>
#include <vector>

#include "products/flat.hpp"
#include "products/packed_memory.hpp"
#include "products/product.hpp"
#include "products/shared_slabs.hpp"
#include "products/slow_cases.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matrix.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "products/gemm_paths-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// The fewest multiply-adds that are worth a thread.
constexpr double kProductsPerThread = 128 << 10;

/// In multiply-adds. The margins stand for reading or packing the operands, and for the result.
double cost_of(int64_t rows, int64_t depth, int64_t columns) {
  return static_cast<double>(rows + 8) * static_cast<double>(depth + 4) *
         static_cast<double>(columns + 4);
}

struct Piece {
  int64_t height;
  int64_t width;
};

/// The cheapest way to cut a result into at most `count` pieces of whole panels.
Piece piece_of(const Product& p, int64_t count) {
  const int64_t panel = p.a.dtype == DType::Float64 ? kPanelWidth<double> : kPanelWidth<float>;
  Piece best{p.rows, p.columns};
  for (int64_t down = 1; down <= count && count > 1; ++down) {
    const Piece piece{ceil_div(p.rows, down),
                      std::min(p.columns, round_up(ceil_div(p.columns, count / down), panel))};
    if (cost_of(piece.height, 0, piece.width) < cost_of(best.height, 0, best.width)) best = piece;
  }
  return best;
}

void move_along(Product& p, const BatchDim& dim, int64_t index) {
  p.a = p.a.moved(index * dim.a);
  p.b = p.b.moved(index * dim.b);
  p.out = p.out.moved(index * dim.out);
  p.added = p.added.moved(index * dim.added);
  p.fusion.residual = p.fusion.residual.moved(index * dim.residual);
}

/// Blocks transpose a column-major `a` once for each block of `b`. A large one is better done once.
void transpose_large_left_operand(const Call& call, Product& p) {
  if (p.slabs == nullptr || !is_large_and_column_major(p)) return;
  auto* const rows = call.scratch<float>(p.rows * p.depth);
  constexpr int64_t kGroup = kCacheLine / sizeof(float);
  call.parallel_for(ceil_div(p.rows, kGroup), grain_for(kGroup * p.depth),
                    [&](int64_t begin, int64_t end) HWY_ATTR {
                      const int64_t first = begin * kGroup;
                      stage_block(call, p.a.from(first, 0), std::min(end * kGroup, p.rows) - first,
                                  p.depth, rows + (first * p.depth), p.depth);
                    });
  p.a = {rows, DType::Float32, p.depth, 1};
}

/// The product of `a` and `b` into the call's output. Of batches, it takes the first matrices.
Product product_of(const Call& call, TensorView a, TensorView b) {
  return {a.size(-2),    a.size(-1),    b.size(-1),
          Matrix::of(a), Matrix::of(b), Matrix::of(call.output())};
}

/// The reason to decline the product of `a` and `b` as slower, or null.
const char* why_decline(const Call& call, TensorView a, TensorView b) {
  if (!call.may_decline_slower()) return nullptr;
  return why_product_is_slow(a, b);
}

Status mm(const Call& call) {
  const schema::mm args{call};
  if (const char* reason = why_decline(call, args.self, args.mat2)) return call.slower(reason);
  Product p = product_of(call, args.self, args.mat2);
  const PackedWeight packed(call, args.kMat2, p);
  transpose_large_left_operand(call, p);
  multiply_batch(call, p);
  return Status::Ok;
}

/// A term whose factor is 0 is not read.
Status addmm(const Call& call) {
  const schema::addmm args{call};
  if (const char* reason = why_decline(call, args.mat1, args.mat2)) return call.slower(reason);
  Product p = product_of(call, args.mat1, args.mat2);
  p.beta = args.beta.to<double>();
  p.alpha = args.alpha.to<double>();
  if (p.beta != 0) p.added = Matrix::of(args.self);
  if (p.alpha == 0 || p.depth == 0) {
    p.depth = 0;
    p.alpha = 0;
  }
  const PackedWeight packed(call, args.kMat2, p);
  transpose_large_left_operand(call, p);
  multiply_batch(call, p);
  return Status::Ok;
}

Status bmm(const Call& call) {
  const schema::bmm args{call};
  if (const char* reason = why_decline(call, args.self, args.mat2)) return call.slower(reason);
  const auto batch_stride = [](TensorView tensor)
                                HWY_ATTR { return tensor.numel() == 0 ? 0 : tensor.stride(0); };
  multiply_batch(call, product_of(call, args.self, args.mat2),
                 {call.output().size(0), batch_stride(args.self), batch_stride(args.mat2),
                  batch_stride(call.output())});
  return Status::Ok;
}

/// The input's leading dims are the rows of one product.
template <class Args>
Status linear(const Call& call, ExpressionEpilogue* epilogue) {
  const Args args{call};
  const TensorView weight = args.weight;
  if (const char* reason =
          call.may_decline_slower() ? why_linear_is_slow(args.input, weight) : nullptr)
    return call.slower(reason);
  const TensorView result = call.output();
  const int64_t leading = args.input.rank() - 1;
  const FlatView input(call, args.input, leading, FlatView::Front::OneRun);
  const FlatView output(call, result, leading, FlatView::Front::OneRun);
  input.read();
  Product p{.rows = product(result.sizes().first(leading)),
            .depth = weight.size(-1),
            .columns = weight.rank() == 1 ? 1 : weight.size(0),
            .a = input.matrix(),
            .b = Matrix::of(weight).transposed(),
            .out = output.matrix()};
  const auto matrix_of = [&](TensorView term) HWY_ATTR {
    Dims strides = Dims::filled(result.rank(), 0);
    for (int64_t dim = -term.rank(); dim < 0; ++dim)
      strides[result.rank() + dim] = term.size(dim) == 1 ? 0 : term.stride(dim);
    SubView expanded(term, result.sizes(), strides);
    const FlatView flat(call, expanded.at(0), leading, FlatView::Front::OneRun);
    flat.read();
    return flat.matrix();
  };
  if (args.bias) p.added = matrix_of(args.bias);
  if constexpr (requires { Args::kActivation; }) {
    p.fusion.activation = activation_named(args.activation);
    if (args.residual) p.fusion.residual = matrix_of(args.residual);
  }
  p.expression = for_blocks_of_product(epilogue, p);
  const PackedWeight packed(call, args.kWeight, p);
  transpose_large_left_operand(call, p);
  multiply_batch(call, p);
  output.write_back();
  return Status::Ok;
}

Status fused_linear(const Call& call) { return linear<schema::opmux_fused_linear>(call, nullptr); }

Status linear_elementwise(const Call& call) {
  using Args = schema::opmux_linear_elementwise;
  const Args args{call};
  // It declines whatever mm would, or the fusion would keep that product from a faster plugin.
  if (args.input.rank() == 2 && args.weight.rank() == 2 && !args.weight.is_constant()) {
    SubView matrix(args.weight, {args.weight.size(1), args.weight.size(0)},
                   {args.weight.stride(1), args.weight.stride(0)});
    if (const char* reason = why_decline(call, args.input, matrix.at(0)))
      return call.slower(reason);
  }
  return run_with_expression(call, linear<Args>, args.others, args.expression);
}

void register_matrix(Registry& registry) {
  registry.add("aten::mm", kFloats, kTakesStrides, mm);
  registry.add("aten::addmm", kFloats, kTakesStrides, addmm);
  registry.add("aten::bmm", kFloats, kTakesStrides, bmm);
  registry.add("opmux::fused_linear", kFloats, kTakesStrides, fused_linear);
  registry.add("opmux::linear_elementwise", kFloats, kTakesStrides, linear_elementwise);
}

}  // namespace

inline namespace products {

void multiply(const Call& call, Product product, ThreadScratch& scratch) {
  const auto multiply_part =
      product.a.dtype == DType::Float64 ? multiply_as<double> : multiply_as<float>;
  if (product.slabs == nullptr) return multiply_part(call, product, scratch);
  const int64_t slab_width = product.slabs->width;
  for (int64_t column = 0; column < product.columns;) {
    const int64_t within = (product.first_column + column) % slab_width;
    Product part = product.part(0, product.rows, column, slab_width - within);
    part.slabs += part.first_column / slab_width;
    part.first_column = within;
    column += part.columns;
    multiply_part(call, part, scratch);
  }
}

/// A deep product is cut into narrow blocks. The processor does not fetch such short pieces of the
/// other tensors' rows ahead, so one pass over the whole is then faster.
const ExpressionEpilogue* for_blocks_of_product(ExpressionEpilogue* epilogue, const Product& p) {
  if (epilogue == nullptr || p.depth == 0) return nullptr;
  constexpr int64_t kLongRow = 1024;
  const int64_t widest =
      kPanelsBytes / item_size(compute_dtype(p.a.dtype)) / even_chunk(p.depth, kBlockDepth);
  const bool has_long_rows = widest >= std::min(round_up(p.columns, kPanelWidth<float>), kLongRow);
  return has_long_rows ? for_blocks_of(epilogue, p.out, p.rows, p.columns) : nullptr;
}

void multiply_batch(const Call& call, const Product& first, const BatchDim& outer,
                    const BatchDim& inner) {
  const int64_t count = outer.size * inner.size;
  const double cost = static_cast<double>(count) * cost_of(first.rows, first.depth, first.columns);
  const auto threads =
      static_cast<int64_t>(std::clamp<double>(cost / kProductsPerThread, 1, call.threads()));
  if (count == 1 && threads == 1) {
    ThreadScratch scratch(call);
    return multiply(call, first, scratch);
  }
  if (count == 1 && suits_depth_slices(first, threads))
    return multiply_by_depth_slices<float>(call, first, threads);
  // A long batch shares out evenly enough as it is.
  const Piece piece =
      piece_of(first, count >= 16 * threads ? 1 : threads / std::gcd(count, threads));
  const int64_t across = ceil_div(first.columns, piece.width);
  const int64_t pieces = across * ceil_div(first.rows, piece.height);
  const auto run_pieces = [&](int64_t begin, int64_t end) HWY_ATTR {
    ThreadScratch scratch(call);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t matrix = item / pieces;
      const int64_t place = item % pieces;
      Product p = pieces == 1 ? first
                              : first.part(place / across * piece.height, piece.height,
                                           place % across * piece.width, piece.width);
      move_along(p, outer, matrix / inner.size);
      if (inner.size > 1) move_along(p, inner, matrix % inner.size);
      multiply(call, p, scratch);
    }
  };
  call.parallel_for(count * pieces, std::max<int64_t>(count * pieces / threads, 1), run_pieces);
}

/// A large weight is packed and handed to the host one slab at a time. The host can then drop the
/// original's pages in between, so that the weight is never in memory twice.
template <class T>
void PackedWeight::pack(const Call& call, int64_t index, const Product& product, FlatView* source) {
  constexpr int64_t kSmallestSlab = 8 << 20;
  const int64_t column_bytes = product.depth * item_size(product.b.dtype);
  // Only contiguous columns have pages of their own.
  const bool splits = source == nullptr && product.b.row_stride == 1 &&
                      product.columns * column_bytes >= 2 * kSmallestSlab;
  const int64_t slab_width = round_up(splits ? std::max(ceil_div(kSmallestSlab, column_bytes),
                                                        ceil_div(product.columns, kMostSlabs))
                                             : product.columns,
                                      kPanelWidth<T>);
  size_t slab = 0;
  for (int64_t column = 0; column < product.columns; column += slab_width, ++slab) {
    const int64_t width = std::min(slab_width, round_up(product.columns - column, kPanelWidth<T>));
    const auto make = [&]() HWY_ATTR {
      auto panels = allocate_for(call.tensor(index), width * column_bytes);
      Product part = product.part(0, product.rows, column, width);
      const auto memory = source != nullptr ? source->read_into_vector() : std::vector<std::byte>();
      if (source != nullptr) part.b.data = source->view().data();
      pack_whole<T>(call, part, panels.get());
      return share_slab(call.tensor(index).data(), std::move(panels), width * column_bytes);
    };
    auto kept =
        prepared(call, index, {kPanelWidth<T>, product.depth, product.columns, column}, make);
    slabs_[slab] = {kept->get(), width};
    owners_[slab] = std::move(kept);
  }
}

PackedWeight::PackedWeight(const Call& call, int64_t index, Product& product, FlatView* source) {
  // A weight that this leaves unpacked for some row counts is so small that two copies cost little.
  constexpr int64_t kSmallBytes = 16 << 10;
  const bool is_small = product.depth * product.columns * item_size(product.b.dtype) < kSmallBytes;
  const bool pays = product.columns >= kPanelWidth<float> && product.depth > 0 &&
                    (!is_small || (product.rows > kDotRows && !is_better_transposed(product)));
  if (pays && call.tensor(index).is_constant()) {
    if (product.b.dtype == DType::Float64) {
      pack<double>(call, index, product, source);
    } else {
      pack<float>(call, index, product, source);
    }
    product.slabs = slabs_.data();
  } else if (source != nullptr) {
    owners_[0] = source->read_once(index);
    product.b.data = source->view().data();
  }
}

}  // namespace products
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(matrix)
#endif
