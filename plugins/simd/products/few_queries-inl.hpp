// Attention's two products for a few queries, as in decoding. They read each key and each value
// where it lies, in its own dtype, since so few queries would not repay packing them.
#if defined(OPMUX_SIMD_PRODUCTS_FEW_QUERIES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_FEW_QUERIES
#undef OPMUX_SIMD_PRODUCTS_FEW_QUERIES
#else
#define OPMUX_SIMD_PRODUCTS_FEW_QUERIES
#endif

#include <algorithm>
#include <array>

#include "products/gemm_packing-inl.hpp"
#include "products/gemm_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

/// Whether `score_keys` and `mix_values` take a product. Its `a` and `out` must be rows of float32.
inline bool suits_few_queries(int64_t rows, TensorView key, TensorView value) {
  const auto has_whole_vectors = [](TensorView matrices) HWY_ATTR {
    return matrices.numel() > 0 && matrices.stride(-1) == 1 &&
           matrices.size(-1) % kVectorWidth<float> == 0;
  };
  return rows <= 3 * kDotRows && key.dtype() != DType::Float64 && has_whole_vectors(key) &&
         has_whole_vectors(value);
}

/// Into the first-level cache. The addresses need not be valid.
HWY_INLINE void fetch_row(const void* start, int64_t bytes) {
  const auto* line = static_cast<const std::byte*>(start);
  for (const auto* const end = line + bytes; line < end; line += kCacheLine)
    __builtin_prefetch(line);
}

/// Adds up the 128-bit blocks of a vector.
template <class D>
HWY_INLINE auto sum_of_blocks(D /*d*/, hn::Vec<D> value) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return value;
  } else {
    const hn::Half<D> half;
    return sum_of_blocks(half, hn::Add(hn::LowerHalf(half, value), hn::UpperHalf(half, value)));
  }
}

/// The sum of each of four vectors. Together they take half the shuffles that they would apart.
template <class D, class V>
HWY_INLINE auto four_sums(D d, const std::array<V, 4>& vectors) {
  const auto fold = [d](V a, V b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b));
  };
  return sum_of_blocks(d, fold(fold(vectors[0], vectors[2]), fold(vectors[1], vectors[3])));
}

/// Scores `Rows` queries against the keys, which are the columns of `b`. It writes whole groups of
/// four scores. Unless `value_bytes` is 0, it fetches later keys, and that much of each key's
/// value.
template <class S, size_t Rows>
HWY_NOINLINE void score_tile(const Product& p, const Matrix& values, int64_t value_bytes) {
  constexpr size_t kKeys = 4;
  constexpr int64_t kKeysAhead = 4;
  const hn::ScalableTag<float> d;
  const hn::Full128<float> d_scores;
  const auto scale = hn::Set(d_scores, static_cast<float>(p.alpha));
  const Matrix queries = p.a;
  const Matrix keys = p.b;
  const Matrix scores = p.out;
  const int64_t depth = p.depth;
  const int64_t count = p.columns;
  // The two halves of the keys take turns, since memory gives more to more streams.
  const int64_t turns = ceil_div(count, kKeys);
  for (int64_t turn = 0; turn < turns; ++turn) {
    const int64_t first = ((turn / 2) + (turn % 2 * ceil_div(turns, 2))) * int64_t{kKeys};
    std::array<const S*, kKeys> key;
    HWY_UNROLL(4)
    for (size_t j = 0; j < kKeys; ++j) {
      const int64_t index = std::min(first + static_cast<int64_t>(j), count - 1);
      key[j] = keys.as<S>() + (index * keys.column_stride);
      if (value_bytes == 0) continue;
      fetch_row(key[j] + (kKeysAhead * keys.column_stride), depth * int64_t{sizeof(S)});
      fetch_row(values.as<S>() + (index * values.row_stride), value_bytes);
    }
    TileSums<float, Rows, kKeys> sums;
    clear_tile<float>(sums);
    for (int64_t k = 0; k < depth; k += kVectorWidth<float>) {
      add_dot_terms(sums, queries.as<float>() + k, queries.row_stride, key, k);
    }
    HWY_UNROLL(4)
    for (size_t row = 0; row < Rows; ++row) {
      hn::StoreU(hn::Mul(four_sums(d, sums[row]), scale), d_scores,
                 scores.as<float>() + (static_cast<int64_t>(row) * scores.row_stride) + first);
    }
  }
}

/// Adds to `Vectors` vectors of each of `Rows` rows of `out`, from `column` on.
template <class S, size_t Rows, size_t Vectors>
HWY_INLINE void mix_columns(const Product& p, int64_t column) {
  const hn::ScalableTag<float> d;
  TileSums<float, Rows, Vectors> sums;
  clear_tile<float>(sums);
  const S* value = p.b.as<S>() + column;
  for (int64_t k = 0; k < p.depth; ++k, value += p.b.row_stride) {
    add_row_terms(sums, p.a.as<float>() + k, p.a.row_stride,
                  [value](int64_t v) HWY_ATTR { return value + (v * kVectorWidth<float>); });
  }
  for_each_sum<float>(sums, p.out.as<float>() + column, p.out.row_stride,
                      [d](auto sum, float* place)
                          HWY_ATTR { hn::StoreU(hn::Add(hn::LoadU(d, place), sum), d, place); });
}

template <class S, size_t Rows>
HWY_NOINLINE void mix_tile(const Product& p) {
  constexpr int64_t kWide = 4 * kVectorWidth<float>;
  int64_t column = 0;
  for (; column + kWide <= p.columns; column += kWide) mix_columns<S, Rows, 4>(p, column);
  for (; column < p.columns; column += kVectorWidth<float>) mix_columns<S, Rows, 1>(p, column);
}

/// out = alpha * a * b. Meanwhile it fetches `values`, whose rows have `features` elements.
inline void score_keys(const Product& p, const Matrix& values, int64_t features) {
  const int64_t height = even_chunk(p.rows, kDotRows);
  with_stored_type<float>(p.b.dtype, [&]<class S>() HWY_ATTR {
    static constexpr std::array kTiles{score_tile<S, 1>, score_tile<S, 2>, score_tile<S, kDotRows>};
    for (int64_t row = 0; row < p.rows; row += height) {
      const Product tile = p.part(row, height, 0, p.columns);
      kTiles[static_cast<size_t>(tile.rows - 1)](tile, values,
                                                 row == 0 ? features * int64_t{sizeof(S)} : 0);
    }
  });
}

/// out += a * b.
inline void mix_values(const Product& p) {
  const int64_t height = even_chunk(p.rows, kDotRows);
  with_stored_type<float>(p.b.dtype, [&]<class S>() HWY_ATTR {
    static constexpr std::array kTiles{mix_tile<S, 1>, mix_tile<S, 2>, mix_tile<S, kDotRows>};
    for (int64_t row = 0; row < p.rows; row += height) {
      const Product tile = p.part(row, height, 0, p.columns);
      kTiles[static_cast<size_t>(tile.rows - 1)](tile);
    }
  });
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
