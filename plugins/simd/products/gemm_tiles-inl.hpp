// The innermost loops of a matrix product, whose sums stay in registers.
#if defined(OPMUX_SIMD_PRODUCTS_GEMM_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_GEMM_TILES
#undef OPMUX_SIMD_PRODUCTS_GEMM_TILES
#else
#define OPMUX_SIMD_PRODUCTS_GEMM_TILES
#endif

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "math/basics-inl.hpp"
#include "products/bfloat16_pairs-inl.hpp"
#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

/// What becomes of finished sums: out = clamp(alpha * sum + beta * added + residual).
template <class T>
struct Epilogue {
  T* out = nullptr;
  int64_t out_pitch = 0;
  T alpha = 1;
  T beta = 1;
  const T* added = nullptr;  ///< or none
  int64_t added_pitch = 0;
  int64_t added_stride = 0;     ///< 1, or 0 for one value a row
  const T* residual = nullptr;  ///< or none
  int64_t residual_pitch = 0;
  T ceiling = 0;  ///< of a clamp whose floor is 0; or 0 for none

  /// It is built field by field. A copy of the whole would read fields that were just stored, and
  /// so wait for all of the last tile's stores.
  HWY_INLINE Epilogue from(int64_t row, int64_t column) const {
    return {out + (row * out_pitch) + column,
            out_pitch,
            alpha,
            beta,
            added == nullptr ? nullptr : added + (row * added_pitch) + (column * added_stride),
            added_pitch,
            added_stride,
            residual == nullptr ? nullptr : residual + (row * residual_pitch) + column,
            residual_pitch,
            ceiling};
  }

  template <class V>
  HWY_INLINE V clamped(V value) const {
    const hn::DFromV<V> d;
    return no_more_than(hn::Set(d, ceiling), no_less_than(hn::Zero(d), value));
  }
};

/// Finishes the first `count` lanes, or all if there are no more.
template <class T, class V>
HWY_INLINE void finish_lanes(const Epilogue<T>& to, V sums, int64_t count) {
  const hn::ScalableTag<T> d;
  V value = hn::Mul(sums, hn::Set(d, to.alpha));
  if (to.added != nullptr) {
    const V term = to.added_stride == 0 ? hn::Set(d, *to.added) : load_widening(d, to.added, count);
    value = hn::MulAdd(term, hn::Set(d, to.beta), value);
  }
  if (to.residual != nullptr) value = hn::Add(value, load_widening(d, to.residual, count));
  if (to.ceiling != 0) value = to.clamped(value);
  if (count >= kVectorWidth<T>) return hn::StoreU(value, d, to.out);
  store_by_halves(value, d, to.out, count);
}

/// The epilogue for sums that are in memory, in rows of whole vectors.
template <class T>
HWY_NOINLINE void finish_rows(const Epilogue<T> epilogue, const T* sums, int64_t pitch,
                              int64_t rows, int64_t width) {
  const hn::ScalableTag<T> d;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < width; j += kVectorWidth<T>)
      finish_lanes(epilogue.from(i, j), hn::LoadU(d, sums + (i * pitch) + j), width - j);
  }
}

/// Runs of memory that are needed later. Each tile fetches the next `bytes` of each.
struct Lookahead {
  const std::byte* start = nullptr;
  int64_t bytes = 0;
  int64_t runs = 0;
  int64_t pitch = 0;

  HWY_INLINE void fetch(int64_t tile) const {
    for (int64_t run = 0; run < runs; ++run)
      prefetch_lines(start + (tile * bytes) + (run * pitch), bytes);
  }
};

/// A few rows of `a`, and the panels of `b` that they are multiplied by.
template <class T>
struct Strip {
  const T* a = nullptr;
  int64_t a_pitch = 0;
  const T* b = nullptr;
  int64_t b_pitch = 0;
  int64_t panel_stride = 0;
  int64_t depth = 0;
  Lookahead next_a{};
  /// Each tile fetches the next `next_b_stride` bytes of this for each of its rows of `b`. In one
  /// burst, the fetches would fill the cache's queue and stall the tile's own loads.
  const std::byte* next_b = nullptr;
  int64_t next_b_stride = 0;
  bool has_pairs = false;  ///< of bfloat16, which `depth` then counts
};

template <class T, size_t Rows, size_t Vectors>
using TileSums = std::array<std::array<hn::Vec<hn::ScalableTag<T>>, Vectors>, Rows>;

template <class T, size_t Rows, size_t Vectors>
HWY_INLINE void clear_tile(TileSums<T, Rows, Vectors>& sums) {
  HWY_UNROLL(32)
  for (size_t i = 0; i < Rows * Vectors; ++i)
    sums[i / Vectors][i % Vectors] = hn::Zero(hn::ScalableTag<T>());
}

/// Calls `body(sum, place)`, with each vector's place in rows that are `pitch` apart from `first`.
template <class T, size_t Rows, size_t Vectors, class Place, class Body>
HWY_INLINE HWY_FLATTEN void for_each_sum(TileSums<T, Rows, Vectors>& sums, Place* first,
                                         int64_t pitch, const Body& body) {
  HWY_UNROLL(8)
  for (size_t row = 0; row < Rows; ++row, first += pitch) {
    HWY_UNROLL(4)
    for (size_t v = 0; v < Vectors; ++v) body(sums[row][v], first + (v * kVectorWidth<T>));
  }
}

/// Each test is made once for the tile: in a shallow product, they are much of the work.
template <class T, size_t Rows, size_t Vectors>
HWY_INLINE void finish_tile(const Epilogue<T>& to, int64_t column,
                            TileSums<T, Rows, Vectors>& sums) {
  const hn::ScalableTag<T> d;
  using V = hn::Vec<decltype(d)>;
  T* const out = to.out + column;
  if (to.alpha != 1) {
    for_each_sum<T>(sums, out, 0,
                    [&](V& sum, T*) HWY_ATTR { sum = hn::Mul(sum, hn::Set(d, to.alpha)); });
  }
  if (to.added != nullptr && to.added_stride != 0) {
    for_each_sum<T>(sums, to.added + column, to.added_pitch, [&](V& sum, const T* term) HWY_ATTR {
      sum = hn::MulAdd(hn::LoadU(d, term), hn::Set(d, to.beta), sum);
    });
  } else if (to.added != nullptr) {
    HWY_UNROLL(32)
    for (size_t i = 0; i < Rows * Vectors; ++i) {
      V& sum = sums[i / Vectors][i % Vectors];
      const T term = to.added[static_cast<int64_t>(i / Vectors) * to.added_pitch];
      sum = hn::MulAdd(hn::Set(d, term), hn::Set(d, to.beta), sum);
    }
  }
  if (to.residual != nullptr) {
    for_each_sum<T>(sums, to.residual + column, to.residual_pitch,
                    [&](V& sum, const T* term)
                        HWY_ATTR { sum = hn::Add(sum, hn::LoadU(d, term)); });
  }
  if (to.ceiling != 0)
    for_each_sum<T>(sums, out, 0, [&](V& sum, T*) HWY_ATTR { sum = to.clamped(sum); });
  for_each_sum<T>(sums, out, to.out_pitch,
                  [&](V& sum, T* place) HWY_ATTR { hn::StoreU(sum, d, place); });
}

/// Where rows are not aligned, the tile before has brought the cache line that each starts in.
template <size_t Rows, size_t Vectors, class T>
HWY_INLINE void prefetch_tile(const T* first, int64_t pitch) {
  constexpr int64_t kLine = kCacheLine / sizeof(T);
  constexpr int64_t kLast = (Vectors * kVectorWidth<T>)-1;
  HWY_UNROLL(8)
  for (size_t row = 0; row < Rows; ++row, first += pitch) {
    HWY_UNROLL(4)
    for (int64_t at = kLast % kLine; at <= kLast; at += kLine) __builtin_prefetch(first + at);
  }
}

/// Adds a column of `a`, whose elements are `a(row)`, times a row of `b`.
template <bool Pairs, class T, size_t Rows, size_t Vectors, class Column>
HWY_INLINE void add_outer_product(TileSums<T, Rows, Vectors>& sums, const Column& a, const T* b) {
  const hn::ScalableTag<T> d;
  std::array<hn::Vec<decltype(d)>, Vectors> right;
  HWY_UNROLL(4)
  for (size_t v = 0; v < Vectors; ++v) right[v] = hn::LoadU(d, b + (v * hn::Lanes(d)));
  HWY_UNROLL(8)
  for (size_t row = 0; row < Rows; ++row) {
    const auto factor = hn::Set(d, a(row));
    HWY_UNROLL(4)
    for (size_t v = 0; v < Vectors; ++v) {
      if constexpr (Pairs) {
        sums[row][v] = dot_pairs(factor, right[v], sums[row][v]);
      } else {
        sums[row][v] = hn::MulAdd(factor, right[v], sums[row][v]);
      }
    }
  }
}

template <bool Pairs, class T, size_t Rows, size_t Vectors>
HWY_INLINE void add_outer_product(TileSums<T, Rows, Vectors>& sums, const T* a, int64_t a_pitch,
                                  const T* b) {
  add_outer_product<Pairs>(
      sums, [&](size_t row) HWY_ATTR { return a[static_cast<int64_t>(row) * a_pitch]; }, b);
}

template <class T, size_t Rows, size_t Vectors, bool Pairs, bool Prefetches = false>
HWY_NOINLINE void multiply_tiles(const Strip<T>& strip, const Epilogue<T>& epilogue,
                                 int64_t panels) {
  // Only the tiles that do most of the work are worth the code. Unrolled further, GCC spills a sum.
  constexpr int64_t kUnrolled = Rows >= 4 && Vectors == kTileVectors ? 2 : 1;
  const int64_t a_pitch = strip.a_pitch;
  const int64_t b_pitch = strip.b_pitch;
  [[maybe_unused]] const std::byte* next_b = strip.next_b;
  [[maybe_unused]] const int64_t next_b_stride = strip.next_b_stride * kUnrolled;
  for (int64_t panel = 0; panel < panels; ++panel) {
    strip.next_a.fetch(panel);
    const int64_t column = panel * kPanelWidth<T>;
    prefetch_tile<Rows, Vectors>(epilogue.out + column, epilogue.out_pitch);
    if (epilogue.residual != nullptr)
      prefetch_tile<Rows, Vectors>(epilogue.residual + column, epilogue.residual_pitch);

    TileSums<T, Rows, Vectors> sums;
    clear_tile<T>(sums);
    const T* a = strip.a;
    const T* b = strip.b + (panel * strip.panel_stride);
    const T* const end = a + strip.depth;
    const T* const unrolled_end = end - (strip.depth % kUnrolled);
    for (; a != unrolled_end; a += kUnrolled, b += kUnrolled * b_pitch) {
      if constexpr (Prefetches) {
        __builtin_prefetch(next_b, 0, 2);
        next_b += next_b_stride;
      }
      HWY_UNROLL(4)
      for (int64_t k = 0; k < kUnrolled; ++k)
        add_outer_product<Pairs>(sums, a + k, a_pitch, b + (k * b_pitch));
    }
    for (; a != end; ++a, b += b_pitch) add_outer_product<Pairs>(sums, a, a_pitch, b);
    finish_tile<T>(epilogue, column, sums);
  }
}

template <class T, bool Pairs, size_t... I>
constexpr auto tile_table(std::index_sequence<I...> /*indices*/) {
  constexpr size_t kVectors = kTileVectors;
  return std::array{&multiply_tiles<T, (I / kVectors) + 1, (I % kVectors) + 1, Pairs>...};
}

/// `b` must have whole vectors, even where `width` ends within one.
template <class T, bool Pairs = false>
HWY_INLINE void multiply_strip(const Strip<T>& strip, const Epilogue<T>& epilogue, int64_t rows,
                               int64_t width) {
  static constexpr auto kTiles =
      tile_table<T, Pairs>(std::make_index_sequence<size_t{kTileRows * kTileVectors}>());
  const auto* by_vectors = kTiles.data() + ((rows - 1) * kTileVectors);
  const int64_t panels = width / kPanelWidth<T>;
  const int64_t rest = width % kPanelWidth<T>;
  static constexpr std::array kPrefetchingTiles{
      multiply_tiles<T, kTileRows, kTileVectors, Pairs, true>,
      multiply_tiles<T, kTileRows - 1, kTileVectors, Pairs, true>,
      multiply_tiles<T, kTileRows - 2, kTileVectors, Pairs, true>};
  if (panels > 0) {
    const auto missing = static_cast<size_t>(kTileRows - rows);
    const bool prefetches = strip.next_b != nullptr && missing < kPrefetchingTiles.size();
    (prefetches ? kPrefetchingTiles[missing] : by_vectors[kTileVectors - 1])(strip, epilogue,
                                                                             panels);
  }
  if (rest == 0) return;
  Strip<T> last = strip;
  last.b += panels * strip.panel_stride;
  last.next_a = {};
  const auto multiply_last = by_vectors[(rest - 1) / kVectorWidth<T>];
  const Epilogue<T> edge = epilogue.from(0, width - rest);
  if (rest % kVectorWidth<T> == 0) return multiply_last(last, edge, 1);
  constexpr int64_t kPitch = kPanelWidth<T>;
  HWY_ALIGN std::array<T, size_t{kTileRows * kPitch}> sums;
  multiply_last(last, {sums.data(), kPitch}, 1);
  finish_rows(edge, sums.data(), kPitch, rows, rest);
}

/// Some columns of a strip of `a`, which are contiguous in each row.
template <class T>
struct Run {
  std::array<const T*, kTileRows> rows;
  int64_t length;
};

/// As `multiply_tiles`, for a strip that is made of `runs`, and whole packed panels.
template <class T, size_t Rows>
HWY_NOINLINE void multiply_runs(const Strip<T>& strip, std::span<const Run<T>> runs,
                                const Epilogue<T>& epilogue, int64_t panels) {
  constexpr int64_t kPanel = kPanelWidth<T>;
  // With nothing to fetch, it fetches a line that it already has, which spares a second version.
  const auto* next_b =
      strip.next_b != nullptr ? strip.next_b : reinterpret_cast<const std::byte*>(strip.b);
  const int64_t next_b_stride = 2 * strip.next_b_stride;
  for (int64_t panel = 0; panel < panels; ++panel) {
    const int64_t column = panel * kPanel;
    prefetch_tile<Rows, kTileVectors>(epilogue.out + column, epilogue.out_pitch);
    if (epilogue.residual != nullptr)
      prefetch_tile<Rows, kTileVectors>(epilogue.residual + column, epilogue.residual_pitch);

    TileSums<T, Rows, kTileVectors> sums;
    clear_tile<T>(sums);
    const T* b = strip.b + (panel * strip.panel_stride);
    for (const Run<T>& run : runs) {
      const auto column_of_a = [&](int64_t k) HWY_ATTR {
        return [&run, k](size_t row) HWY_ATTR { return run.rows[row][k]; };
      };
      int64_t k = 0;
      for (; k + 2 <= run.length; k += 2, b += 2 * kPanel) {
        __builtin_prefetch(next_b, 0, 2);
        next_b += next_b_stride;
        add_outer_product<false>(sums, column_of_a(k), b);
        add_outer_product<false>(sums, column_of_a(k + 1), b + kPanel);
      }
      for (; k < run.length; ++k, b += kPanel) add_outer_product<false>(sums, column_of_a(k), b);
    }
    finish_tile<T>(epilogue, column, sums);
  }
}

inline constexpr int64_t kDotRows = 3;

/// Adds one vector of terms to each of the dot products of `Rows` rows of `a` with some columns,
/// which are read from `k` on. A `count` says that only so many terms are left.
template <class V, size_t Columns, size_t Rows, class T, class S, class... Count>
HWY_INLINE void add_dot_terms(std::array<std::array<V, Columns>, Rows>& sums, const T* a,
                              int64_t a_pitch, const std::array<const S*, Columns>& columns,
                              int64_t k, Count... count) {
  const hn::ScalableTag<T> d;
  std::array<V, Rows> left;
  HWY_UNROLL(4)
  for (size_t row = 0; row < Rows; ++row)
    left[row] = load_widening(d, a + (static_cast<int64_t>(row) * a_pitch), count...);
  HWY_UNROLL(4)
  for (size_t column = 0; column < Columns; ++column) {
    const V right = load_widening(d, columns[column] + k, count...);
    HWY_UNROLL(4)
    for (size_t row = 0; row < Rows; ++row)
      sums[row][column] = hn::MulAdd(left[row], right, sums[row][column]);
  }
}

/// The dot products of `Rows` rows of `a` with `columns` columns of `b`, all of them contiguous.
template <class S, size_t Rows, class T = WideOf<S>>
HWY_NOINLINE void multiply_dots(const T* a, int64_t a_pitch, const void* b, int64_t b_pitch,
                                int64_t depth, int64_t columns, T* results, int64_t results_pitch) {
  constexpr size_t kStreams = 4;
  const hn::ScalableTag<T> d;
  // Columns that are far apart are read together, so that each stream is one long run of memory.
  const int64_t apart = ceil_div(columns, kStreams);
  for (int64_t first = 0; first < apart; ++first) {
    std::array<int64_t, kStreams> places;
    std::array<const S*, kStreams> streams;
    HWY_UNROLL(4)
    for (size_t s = 0; s < kStreams; ++s) {
      places[s] = std::min(first + (static_cast<int64_t>(s) * apart), columns - 1);
      streams[s] = static_cast<const S*>(b) + (places[s] * b_pitch);
    }
    TileSums<T, Rows, kStreams> sums;
    clear_tile<T>(sums);
    int64_t k = 0;
    for (; k + kVectorWidth<T> <= depth; k += kVectorWidth<T>)
      add_dot_terms(sums, a + k, a_pitch, streams, k);
    if (k < depth) add_dot_terms(sums, a + k, a_pitch, streams, k, depth - k);
    HWY_UNROLL(16)
    for (size_t i = 0; i < Rows * kStreams; ++i) {
      results[(static_cast<int64_t>(i / kStreams) * results_pitch) + places[i % kStreams]] =
          hn::ReduceSum(d, sums[i / kStreams][i % kStreams]);
    }
  }
}

/// As `add_outer_product`, for few rows and many vectors. `place_of(v)` says where each vector is.
template <class V, size_t Vectors, size_t Rows, class T, class Place>
HWY_INLINE void add_row_terms(std::array<std::array<V, Vectors>, Rows>& sums, const T* a,
                              int64_t a_pitch, const Place& place_of) {
  const hn::ScalableTag<T> d;
  std::array<V, Rows> left;
  HWY_UNROLL(4)
  for (size_t row = 0; row < Rows; ++row)
    left[row] = hn::Set(d, a[static_cast<int64_t>(row) * a_pitch]);
  HWY_UNROLL(16)
  for (size_t v = 0; v < Vectors; ++v) {
    const V right = load_widening(d, place_of(static_cast<int64_t>(v)));
    HWY_UNROLL(4)
    for (size_t row = 0; row < Rows; ++row)
      sums[row][v] = hn::MulAdd(left[row], right, sums[row][v]);
  }
}

/// Some rows of a run of packed panels.
struct PanelRows {
  const void* first;
  int64_t depth;
  int64_t panel_depth;  ///< all the rows of a panel
  int64_t panels;
};

/// Adds to `results` the products of `Rows` rows of `a` with `Panels` panels of `b`. The first is
/// at `column`, and each starts `apart` columns after the one before.
template <size_t Rows, size_t Panels, class S, class T>
HWY_INLINE void add_panel_products(const T* a, int64_t a_pitch, const PanelRows& rows,
                                   int64_t column, int64_t apart, T* results,
                                   int64_t results_pitch) {
  constexpr size_t kVectors = Panels * kTileVectors;
  const hn::ScalableTag<T> d;
  TileSums<T, Rows, kVectors> sums;
  clear_tile<T>(sums);
  const S* b = static_cast<const S*>(rows.first) + (column * rows.panel_depth);
  const int64_t panel_stride = apart * rows.panel_depth;
  for (int64_t k = 0; k < rows.depth; ++k, b += kPanelWidth<T>) {
    // Widening takes so many instructions that the processor has too few loads under way. Other
    // types are fetched ahead well enough without this, which only slows them down.
    if constexpr (kIsHalf<S>) {
      constexpr int64_t kAhead = 1024 / sizeof(S);
      HWY_UNROLL(4)
      for (int64_t panel = 0; panel < int64_t{Panels}; ++panel)
        prefetch_lines(b + (panel * panel_stride) + kAhead, kPanelWidth<T> * int64_t{sizeof(S)});
    }
    add_row_terms(sums, a + k, a_pitch, [&](int64_t v) HWY_ATTR {
      return b + (v / kTileVectors * panel_stride) + (v % kTileVectors * kVectorWidth<T>);
    });
  }
  HWY_UNROLL(32)
  for (int64_t i = 0; i < int64_t{Rows * kVectors}; ++i) {
    const int64_t row = i / int64_t{kVectors};
    const int64_t v = i % int64_t{kVectors};
    T* const place = results + (row * results_pitch) + column + (v / kTileVectors * apart) +
                     (v % kTileVectors * kVectorWidth<T>);
    hn::StoreU(hn::Add(hn::LoadU(d, place), sums[static_cast<size_t>(row)][static_cast<size_t>(v)]),
               d, place);
  }
}

/// The same for a run of panels. So few rows wait for memory, which gives most to several long
/// streams at once. So the run is cut into as many streams as the registers have room for.
template <class S, size_t Rows, class T = WideOf<S>>
HWY_NOINLINE void stream_panels(const T* a, int64_t a_pitch, const PanelRows& b, T* results,
                                int64_t results_pitch) {
  constexpr int64_t kStreams = std::min<int64_t>(4, kTileRows / Rows);
  const auto stream = [&]<size_t Streams>(int64_t first) HWY_ATTR {
    const int64_t apart = (b.panels - first) / int64_t{Streams} * kPanelWidth<T>;
    for (int64_t column = 0; column < apart; column += kPanelWidth<T>) {
      add_panel_products<Rows, Streams, S>(a, a_pitch, b, (first * kPanelWidth<T>)+column, apart,
                                           results, results_pitch);
    }
  };
  if constexpr (kStreams == 4) {
    if (b.panels % 4 != 0 && b.panels % 3 == 0) return stream.template operator()<3>(0);
  }
  stream.template operator()<kStreams>(0);
  stream.template operator()<1>(b.panels - (b.panels % kStreams));
}

/// A strip times one contiguous column, in place of its panels.
template <class T>
void multiply_column(const Strip<T>& strip, const T* column, const Epilogue<T>& epilogue,
                     int64_t rows) {
  std::array<T, kTileRows> sums;
  multiply_dots<T, 1>(column, 0, strip.a, strip.a_pitch, strip.depth, rows, sums.data(), 0);
  for (int64_t i = 0; i < rows; ++i)
    finish_lanes(epilogue.from(i, 0), hn::Set(hn::ScalableTag<T>(), sums[static_cast<size_t>(i)]),
                 1);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
