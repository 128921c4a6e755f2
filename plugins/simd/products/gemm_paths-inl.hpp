// The ways to multiply matrices that are thin or small, and the choice of a way.
#if defined(OPMUX_SIMD_PRODUCTS_GEMM_PATHS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_GEMM_PATHS
#undef OPMUX_SIMD_PRODUCTS_GEMM_PATHS
#else
#define OPMUX_SIMD_PRODUCTS_GEMM_PATHS
#endif

#include <algorithm>
#include <array>

#include "products/gemm_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

inline constexpr int64_t kMostDotRows = 4 * kDotRows;

/// Whether `b` lies in columns, and is used too little to repay turning them into rows.
inline bool suits_dots(const Product& p) {
  return p.reads_a() && p.reads_b() && p.b.row_stride == 1 && p.rows <= kMostDotRows &&
         p.depth >= 16 * p.rows;
}

/// A copy of all of `a`, in contiguous rows.
template <class T>
Matrix staged_rows(const Call& call, const Product& p, T* memory) {
  stage_block(call, p.a, p.rows, p.depth, memory, p.depth);
  return {memory, kDTypeOf<T>, p.depth, 1};
}

/// Turns a block's plain sums into its results. `sums` and `buffer` have rows `pitch` apart.
template <class T>
void finish_block(const Call& call, const Product& block, const T* sums, T* buffer, int64_t pitch) {
  const BlockResult<T> result(call, block, buffer, pitch);
  finish_rows(result.first(), sums, pitch, block.rows, block.columns);
  fuse_rows(call, block.fusion, result.first(), 0, block.rows, block.columns);
  result.write_back();
}

template <class T>
void multiply_by_dots(const Call& call, const Product& p, ThreadScratch& scratch) {
  constexpr int64_t kWidest = 128;
  // Several groups of rows read the same columns, which must stay in the cache meanwhile.
  const int64_t chunk = p.rows <= kDotRows ? kWidest : 16;
  const bool a_in_place = p.a.dtype == kDTypeOf<T> && p.a.column_stride == 1;
  T* const sums = scratch.reserve<T>(p.rows * ((2 * chunk) + (a_in_place ? 0 : p.depth)));
  T* const buffer = sums + (p.rows * chunk);
  const Matrix a = a_in_place ? p.a : staged_rows(call, p, buffer + (p.rows * chunk));
  std::array<decltype(&multiply_dots<T, 1>), kDotRows> by_rows;
  with_stored_type<T>(p.b.dtype, [&]<class S>() HWY_ATTR {
    by_rows = {multiply_dots<S, 1>, multiply_dots<S, 2>, multiply_dots<S, kDotRows>};
  });
  const int64_t height = even_chunk(p.rows, kDotRows);
  for (int64_t column = 0; column < p.columns; column += chunk) {
    const Product block = p.part(0, p.rows, column, chunk);
    for (int64_t row = 0; row < p.rows; row += height) {
      by_rows[static_cast<size_t>(std::min(height, p.rows - row) - 1)](
          a.from(row, 0).as<T>(), a.row_stride, block.b.data, block.b.column_stride, p.depth,
          block.columns, sums + (row * chunk), chunk);
    }
    finish_block(call, block, sums, buffer, chunk);
  }
}

/// Whether `b` is packed, and is used too little to repay tiles. Those need 16-bit floats widened
/// first.
inline bool suits_streaming(const Product& p) {
  return p.slabs != nullptr && p.reads_a() &&
         p.rows <= (kHalves.contains(p.b.dtype) ? kMostDotRows : kDotRows);
}

/// Sets `sums` to the block's products over [begin, end) of the depth. `a` has just those columns.
template <class T>
void sum_by_streaming(const Product& block, const Matrix& a, int64_t begin, int64_t end, T* sums,
                      int64_t pitch) {
  std::array<decltype(&stream_panels<T, 1>), kDotRows> by_rows;
  with_stored_type<T>(block.b.dtype, [&]<class S>() HWY_ATTR {
    by_rows = {stream_panels<S, 1>, stream_panels<S, 2>, stream_panels<S, kDotRows>};
  });
  const int64_t height = even_chunk(block.rows, kDotRows);
  const int64_t depth_chunk = even_chunk(block.depth, kBlockDepth);
  std::fill_n(sums, block.rows * pitch, T{0});
  for (int64_t top = begin - (begin % depth_chunk); top < end; top += depth_chunk) {
    const int64_t k = std::max(top, begin);
    const PanelRows b{packed_block(block, top, block.first_column) +
                          ((k - top) * kPanelWidth<T> * item_size(block.b.dtype)),
                      std::min(top + depth_chunk, end) - k,
                      std::min(depth_chunk, block.depth - top),
                      ceil_div(block.columns, kPanelWidth<T>)};
    for (int64_t row = 0; row < block.rows; row += height) {
      by_rows[static_cast<size_t>(std::min(height, block.rows - row) - 1)](
          a.from(row, k - begin).as<T>(), a.row_stride, b, sums + (row * pitch), pitch);
    }
  }
}

template <class T>
void multiply_by_streaming(const Call& call, const Product& p, ThreadScratch& scratch) {
  // One group of rows takes wide chunks, whose streams are long. Several groups read the same
  // panels, which must stay in the cache meanwhile.
  constexpr int64_t kWidest = 768;
  const int64_t chunk = p.rows <= kDotRows ? std::min(kWidest, round_up(p.columns, kPanelWidth<T>))
                                           : 6 * kPanelWidth<T>;
  const bool a_in_place = p.a.dtype == kDTypeOf<T> && p.a.column_stride == 1;
  T* const sums = scratch.reserve<T>(p.rows * ((2 * chunk) + (a_in_place ? 0 : p.depth)));
  T* const buffer = sums + (p.rows * chunk);
  const Matrix a = a_in_place ? p.a : staged_rows(call, p, buffer + (p.rows * chunk));
  for (int64_t column = 0; column < p.columns; column += chunk) {
    const Product block = p.part(0, p.rows, column, chunk);
    sum_by_streaming(block, a, 0, p.depth, sums, chunk);
    finish_block(call, block, sums, buffer, chunk);
  }
}

/// Whether threads would get uneven shares of the few panels that a product streams. They can
/// share its depth instead, if that is long enough to repay adding up their sums.
inline bool suits_depth_slices(const Product& p, int64_t threads) {
  const int64_t panels = ceil_div(p.columns, kPanelWidth<float>);
  return suits_streaming(p) && p.a.dtype != DType::Float64 && p.rows <= kDotRows &&
         p.columns <= p.slabs->width && panels % threads != 0 && panels < 8 * threads &&
         p.depth >= 32 * threads * threads;
}

template <class T>
void multiply_by_depth_slices(const Call& call, const Product& p, int64_t slices) {
  const int64_t pitch = round_up(p.columns, kPanelWidth<T>);
  const int64_t area = p.rows * pitch;
  ThreadScratch memory(call);
  T* const sums = memory.reserve<T>((slices + 1) * area);
  call.parallel_for(slices, 1, [&](int64_t first, int64_t last) HWY_ATTR {
    ThreadScratch scratch(call);
    for (int64_t slice = first; slice < last; ++slice) {
      const int64_t begin = p.depth * slice / slices;
      const int64_t depth = (p.depth * (slice + 1) / slices) - begin;
      T* const a = scratch.reserve<T>(p.rows * depth);
      stage_block(call, p.a.from(0, begin), p.rows, depth, a, depth);
      sum_by_streaming(p, {a, kDTypeOf<T>, depth, 1}, begin, begin + depth, sums + (slice * area),
                       pitch);
    }
  });
  const hn::ScalableTag<T> d;
  for (int64_t slice = 1; slice < slices; ++slice) {
    for (int64_t i = 0; i < area; i += kVectorWidth<T>)
      hn::StoreU(hn::LoadU(d, sums + i) + hn::LoadU(d, sums + (slice * area) + i), d, sums + i);
  }
  finish_block(call, p, sums, sums + (slices * area), pitch);
  if (p.expression != nullptr) p.expression->apply(p.out, p.rows, p.columns);
}

inline constexpr int64_t kTinyDepth = 32;

/// Whether cutting the product into blocks would cost more than computing it.
template <class T>
bool is_tiny(const Product& p) {
  const auto has_rows = [](const Matrix& matrix) HWY_ATTR {
    return matrix.dtype == kDTypeOf<T> && matrix.column_stride <= 1;
  };
  return p.depth <= kTinyDepth &&
         p.rows * (p.depth + 2) * ceil_div(p.columns, kVectorWidth<T>) <= 256 && p.reads_a() &&
         p.reads_b() && p.a.dtype == kDTypeOf<T> && has_rows(p.out) &&
         (p.added.data == nullptr || has_rows(p.added));
}

template <class T>
HWY_NOINLINE void multiply_tiny(const Call& call, const Product& p) {
  const hn::ScalableTag<T> d;
  const Epilogue<T> epilogue{p.out.as<T>(),          p.out.row_stride, static_cast<T>(p.alpha),
                             static_cast<T>(p.beta), p.added.as<T>(),  p.added.row_stride,
                             p.added.column_stride};
  HWY_ALIGN std::array<T, size_t{kTinyDepth * kVectorWidth<T>}> panel;
  const int64_t depth = p.depth;
  const Matrix a = p.a;
  for (int64_t j = 0; j < p.columns; j += kVectorWidth<T>) {
    const int64_t width = std::min(kVectorWidth<T>, p.columns - j);
    const Matrix b = p.b.from(0, j);
    const bool loads = b.dtype == kDTypeOf<T> && b.column_stride == 1;
    for (int64_t k = 0; k < depth; ++k) {
      hn::Store(loads ? load_widening(d, b.as<T>() + (k * b.row_stride), width) : hn::Zero(d), d,
                panel.data() + (k * kVectorWidth<T>));
    }
    if (!loads) stage_block(call, b, depth, width, panel.data(), kVectorWidth<T>);
    for (int64_t i = 0; i < p.rows; ++i) {
      auto sums = hn::Zero(d);
      for (int64_t k = 0; k < depth; ++k) {
        sums = hn::MulAdd(hn::Set(d, a.as<T>()[(i * a.row_stride) + (k * a.column_stride)]),
                          hn::Load(d, panel.data() + (k * kVectorWidth<T>)), sums);
      }
      finish_lanes(epilogue.from(i, j), sums, width);
    }
  }
  fuse_rows(call, p.fusion, epilogue, 0, p.rows, p.columns);
}

/// Vectors run along the result's rows, so those should be long, and contiguous.
inline bool is_better_transposed(const Product& p) {
  constexpr int64_t kNarrow = 4;
  if (!p.reads_a() || !p.reads_b()) return false;
  if (std::min(p.rows, p.columns) <= kNarrow) return p.columns < p.rows;
  return p.out.row_stride == 1 && p.out.column_stride != 1;
}

template <class T>
void multiply_as(const Call& call, Product& p, ThreadScratch& scratch) {
  const bool tiny = is_tiny<T>(p);
  if (!tiny && is_better_transposed(p)) p.transpose();
  if (tiny) {
    multiply_tiny<T>(call, p);
  } else if (suits_dots(p)) {
    multiply_by_dots<T>(call, p, scratch);
  } else if (suits_streaming(p)) {
    multiply_by_streaming<T>(call, p, scratch);
  } else {
    return BlockedProduct<T>(call, p, scratch).run();
  }
  // The result of a thin product is one block.
  if (p.expression != nullptr) p.expression->apply(p.out, p.rows, p.columns);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
