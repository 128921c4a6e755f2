// Copies blocks of a product's operands into the layout and the type that its tiles read.
#if defined(OPMUX_SIMD_PRODUCTS_GEMM_PACKING) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_GEMM_PACKING
#undef OPMUX_SIMD_PRODUCTS_GEMM_PACKING
#else
#define OPMUX_SIMD_PRODUCTS_GEMM_PACKING
#endif

#include <algorithm>
#include <array>

#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

/// Calls `body` with the type that stores `dtype`, which is one of those that are computed in T.
template <class T, class Body>
HWY_INLINE void with_stored_type(DType dtype, const Body& body) {
  if constexpr (std::is_same_v<T, float>) {
    if (dtype == DType::BFloat16) return body.template operator()<BFloat16>();
    if (dtype == DType::Float16) return body.template operator()<Half>();
  }
  body.template operator()<T>();
}

/// Shuffles are cheap within 16 bytes, so a transposition works on squares that wide, side by side.
template <class T>
using SquaresTag = hn::CappedTag<T, 32 / sizeof(T)>;
template <class T>
inline constexpr int64_t kSquareSide = 16 / sizeof(T);
template <class T>
inline constexpr int64_t kSquaresWidth = hn::MaxLanes(SquaresTag<T>());

template <class S, class T>
HWY_INLINE void transpose_squares(const S* from, int64_t column_stride, T* to, int64_t pitch) {
  constexpr size_t kSide = kSquareSide<T>;
  const SquaresTag<T> d;
  const hn::Full128<T> d_square;
  std::array<hn::Vec<decltype(d)>, kSide> lines;
  HWY_UNROLL(4)
  for (size_t i = 0; i < kSide; ++i, from += column_stride) {
    if constexpr (kSquaresWidth<T> == kSquareSide<T>) {
      lines[i] = load_widening(d, from);
    } else {
      lines[i] = hn::Combine(d, load_widening(d_square, from + (kSquareSide<T> * column_stride)),
                             load_widening(d_square, from));
    }
  }
  HWY_UNROLL(2)
  for (size_t round = 0; round < kSide / 2; ++round) {
    const auto before = lines;
    HWY_UNROLL(2)
    for (size_t i = 0; i < kSide / 2; ++i) {
      lines[2 * i] = hn::InterleaveLower(d, before[i], before[i + (kSide / 2)]);
      lines[(2 * i) + 1] = hn::InterleaveUpper(d, before[i], before[i + (kSide / 2)]);
    }
  }
  HWY_UNROLL(4)
  for (size_t i = 0; i < kSide; ++i, to += pitch) hn::StoreU(lines[i], d, to);
}

template <class S, class T>
HWY_NOINLINE void stage_stored(const Matrix from, int64_t rows, int64_t columns, T* to,
                               int64_t pitch) {
  const hn::ScalableTag<T> d;
  const S* source = from.as<S>();
  // In both vector paths, the last vector overlaps the one before it.
  if (from.column_stride == 1 && columns >= kVectorWidth<T>) {
    const int64_t last = columns - kVectorWidth<T>;
    for (int64_t i = 0; i < rows; ++i, source += from.row_stride, to += pitch) {
      for (int64_t j = 0; j < last; j += kVectorWidth<T>)
        hn::StoreU(load_widening(d, source + j), d, to + j);
      hn::StoreU(load_widening(d, source + last), d, to + last);
    }
  } else if (from.column_stride == 1) {
    for (int64_t i = 0; i < rows; ++i, source += from.row_stride, to += pitch)
      store_by_halves(load_widening(d, source, columns), d, to, columns);
  } else if (from.row_stride == 1 && rows >= kSquareSide<T> && columns >= kSquaresWidth<T>) {
    for (int64_t column = 0; column < columns; column += kSquaresWidth<T>) {
      const int64_t j = std::min(column, columns - kSquaresWidth<T>);
      const S* const lines = source + (j * from.column_stride);
      for (int64_t row = 0; row < rows; row += kSquareSide<T>) {
        const int64_t i = std::min(row, rows - kSquareSide<T>);
        if (row % (kCacheLine / int64_t{sizeof(S)}) == 0) {
          HWY_UNROLL(8)
          for (int64_t next = kSquaresWidth<T>; next < 2 * kSquaresWidth<T>; ++next)
            __builtin_prefetch(lines + i + (next * from.column_stride), 0, 2);
        }
        transpose_squares(lines + i, from.column_stride, to + (i * pitch) + j, pitch);
      }
    }
  } else {
    for (int64_t i = 0; i < rows; ++i, source += from.row_stride, to += pitch) {
      for (int64_t j = 0; j < columns; ++j) to[j] = cast<T>(source[j * from.column_stride]);
    }
  }
}

/// Copies a block to rows of T that are `pitch` apart.
template <class T>
void stage_block(const Call& call, const Matrix& from, int64_t rows, int64_t columns, T* to,
                 int64_t pitch) {
  if (compute_dtype(from.dtype) == kDTypeOf<T>) {
    return with_stored_type<T>(
        from.dtype, [&]<class S>() HWY_ATTR { stage_stored<S>(from, rows, columns, to, pitch); });
  }
  for (int64_t i = 0; i < rows; ++i) {
    call.convert(to + (i * pitch), kDTypeOf<T>, 1, from.from(i, 0).data, from.dtype,
                 from.column_stride, columns);
  }
}

template <class S, class T>
HWY_NOINLINE void pack_stored(const Matrix b, int64_t depth, int64_t width, T* panels) {
  constexpr int64_t kPanel = kPanelWidth<T>;
  const hn::ScalableTag<T> d;
  const int64_t whole = width - (width % kPanel);
  int64_t done = 0;
  if (b.column_stride == 1) {
    // Row by row, which is how the source lies in memory.
    constexpr int64_t kRowsAhead = 6;
    for (int64_t k = 0; k < depth; ++k) {
      const S* row = b.as<S>() + (k * b.row_stride);
      const S* ahead = k + kRowsAhead < depth ? row + (kRowsAhead * b.row_stride) : row;
      for (int64_t j = 0; j < whole; j += kPanel) {
        __builtin_prefetch(ahead + j);
        T* to = panels + (j * depth) + (k * kPanel);
        HWY_UNROLL(4)
        for (int64_t v = 0; v < kPanel; v += kVectorWidth<T>)
          hn::Store(load_widening(d, row + j + v), d, to + v);
      }
    }
    done = whole;
  }
  if (width % kVectorWidth<T> != 0) {
    T* ragged = panels + (whole * depth) + ((width - whole) / kVectorWidth<T> * kVectorWidth<T>);
    for (int64_t k = 0; k < depth; ++k) hn::Store(hn::Zero(d), d, ragged + (k * kPanel));
  }
  for (int64_t j = done; j < width; j += kPanel)
    stage_stored<S>(b.from(0, j), depth, std::min(kPanel, width - j), panels + (j * depth), kPanel);
}

/// `panels` is aligned to a vector.
template <class T>
void pack_block(const Matrix& b, int64_t depth, int64_t width, T* panels) {
  with_stored_type<T>(b.dtype,
                      [&]<class S>() HWY_ATTR { pack_stored<S>(b, depth, width, panels); });
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
