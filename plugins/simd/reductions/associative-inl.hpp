// Makes a Reducer of an associative operation. An Op has an identity, `kIdentity<T>`. It combines
// vectors with `combine`, and the lanes of one vector with `combine_lanes`. `Partial<T>` is the
// type of its result between tiles, and `kRounds` says whether it has rounding errors.
#if defined(OPMUX_SIMD_REDUCTIONS_ASSOCIATIVE) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_REDUCTIONS_ASSOCIATIVE
#undef OPMUX_SIMD_REDUCTIONS_ASSOCIATIVE
#else
#define OPMUX_SIMD_REDUCTIONS_ASSOCIATIVE
#endif

#include <algorithm>
#include <array>

#include "common/widening-inl.hpp"
#include "reductions/reducer.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// Combines four vectors as a tree, which shortens the chains of dependent instructions and of
/// roundings.
template <class Op, class D, class Stored>
HWY_INLINE hn::Vec<D> combine_four(D d, const Stored* x, int64_t stride) {
  const auto a = load_widened(d, x);
  const auto b = load_widened(d, x + stride);
  const auto c = load_widened(d, x + (2 * stride));
  const auto e = load_widened(d, x + (3 * stride));
  if constexpr (requires { Op::combine(a, b, c, e); }) {
    return Op::combine(a, b, c, e);
  } else {
    return Op::combine(Op::combine(a, b), Op::combine(c, e));
  }
}

/// Adds the last few elements of a row, and combines the lanes.
template <class Op, class D, class Stored>
HWY_INLINE auto finish_row(D d, hn::Vec<D> so_far, const Stored* x, int64_t length) {
  const auto identity = hn::Set(d, Op::template kIdentity<hn::TFromD<D>>);
  for_each_span(d, length, [&](auto span) HWY_ATTR {
    if constexpr (hwy::IsSpecialFloat<Stored>()) {
      const auto wide = hn::PromoteTo(d, span.load(hn::Rebind<Stored, D>(), x));
      so_far = Op::combine(so_far, hn::IfThenElse(hn::FirstN(d, span.count), wide, identity));
    } else {
      so_far = Op::combine(so_far, span.load_or(identity, d, x));
    }
  });
  return Op::combine_lanes(d, so_far);
}

/// Reads several rows that are far apart in turns: one stream of addresses draws only two thirds
/// of the bandwidth that a core can get from memory.
template <class Op, class Stored>
HWY_FLATTEN void reduce_rows_interleaved(DenseRows x, int64_t count, int64_t length, Partials out) {
  using T = Widened<Stored>;
  constexpr int64_t kStreams = 4;
  const hn::ScalableTag<T> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  const auto identity = hn::Set(d, Op::template kIdentity<T>);
  auto* const results = static_cast<Op::template Partial<T>*>(out.first);
  const int64_t body = length < 16 * kLanes ? 0 : length - (length % (8 * kLanes));
  const int64_t apart = body == 0 ? count : ceil_div(count, kStreams);
  HWY_ALIGN std::array<T, kStreams * kLanes> storage;
  for (int64_t first = 0; first < apart; ++first) {
    for (int64_t at = 0; at < body; at += 8 * kLanes) {
      T* so_far = storage.data();
      for (int64_t row = first; row < count; row += apart, so_far += kLanes) {
        const Stored* const from = x.row<Stored>(row) + at;
        const auto fresh = Op::combine(combine_four<Op>(d, from, kLanes),
                                       combine_four<Op>(d, from + (4 * kLanes), kLanes));
        hn::Store(at == 0 ? fresh : Op::combine(hn::Load(d, so_far), fresh), d, so_far);
      }
    }
    const T* so_far = storage.data();
    for (int64_t row = first; row < count; row += apart, so_far += kLanes) {
      results[row] = finish_row<Op>(d, body == 0 ? identity : hn::Load(d, so_far),
                                    x.row<Stored>(row) + body, length - body);
    }
  }
}

/// A processor with AVX-512 (Zen 4) prefetches best for one stream, read a few vectors at a time.
template <class Op, class Stored>
HWY_FLATTEN void reduce_rows_in_order(DenseRows x, int64_t count, int64_t length, Partials out) {
  using T = Widened<Stored>;
  const hn::CappedTag<T, 32 / sizeof(T)> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  auto* const results = static_cast<Op::template Partial<T>*>(out.first);
  const int64_t body = length - (length % (4 * kLanes));
  for (int64_t row = 0; row < count; ++row) {
    const auto* const from = x.row<Stored>(row);
    // Two accumulators alternate, so that an iteration need not wait for the one before.
    auto older = hn::Set(d, Op::template kIdentity<T>);
    auto newer = older;
    for (int64_t at = 0; at < body; at += 4 * kLanes) {
      const auto next = Op::combine(older, combine_four<Op>(d, from + at, kLanes));
      older = newer;
      newer = next;
    }
    results[row] = finish_row<Op>(d, Op::combine(older, newer), from + body, length - body);
  }
}

/// For an input that no cache holds. Four streams, each read one narrow vector at a time, are the
/// fastest way to read memory on processors both with and without AVX-512.
template <class Op, class T>
HWY_FLATTEN void reduce_rows_from_memory(DenseRows x, int64_t count, int64_t length, Partials out) {
  constexpr size_t kStreams = 4;
  const hn::CappedTag<T, 32 / sizeof(T)> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  // Running values start anew after this many elements, which bounds their rounding errors.
  constexpr int64_t kBlock = 32 * kLanes;
  using Vectors = std::array<hn::Vec<decltype(d)>, kStreams>;
  const auto identity = hn::Set(d, Op::template kIdentity<T>);
  const int64_t body = length - (length % kLanes);
  const int64_t apart = ceil_div(count, kStreams);
  for (int64_t first = 0; first < apart; ++first) {
    // A stream that has no row left repeats the last.
    const auto for_each_stream = [&](const auto& visit) HWY_ATTR {
      HWY_UNROLL(4)
      for (size_t i = 0; i < kStreams; ++i)
        visit(i, std::min(first + (static_cast<int64_t>(i) * apart), count - 1));
    };
    Vectors totals{identity, identity, identity, identity};
    for (int64_t at = 0; at < body;) {
      Vectors in_block{identity, identity, identity, identity};
      for (const int64_t end = std::min(at + kBlock, body); at < end; at += kLanes) {
        for_each_stream([&](size_t i, int64_t row) HWY_ATTR {
          in_block[i] = Op::combine(in_block[i], hn::LoadU(d, x.row<T>(row) + at));
        });
      }
      for_each_stream([&](size_t i, int64_t /*row*/)
                          HWY_ATTR { totals[i] = Op::combine(totals[i], in_block[i]); });
    }
    for_each_stream([&](size_t i, int64_t row) HWY_ATTR {
      static_cast<Op::template Partial<T>*>(out.first)[row] =
          finish_row<Op>(d, totals[i], x.row<T>(row) + body, length - body);
    });
  }
}

template <class Op, class Stored>
constexpr auto choose_row_reduction() {
  if constexpr (HWY_MAX_BYTES >= 64) {
    return reduce_rows_in_order<Op, Stored>;
  } else {
    return reduce_rows_interleaved<Op, Stored>;
  }
}

template <class D, class Partial>
HWY_INLINE void store_partials(D d, hn::Vec<D> v, Partial* to) {
  if constexpr (std::is_same_v<Partial, hn::TFromD<D>>) {
    hn::StoreU(v, d, to);
  } else if constexpr (hn::MaxLanes(D()) == 1) {
    *to = hn::GetLane(v);
  } else {
    const hn::Repartition<Partial, D> wide;
    hn::StoreU(hn::PromoteLowerTo(wide, v), wide, to);
    hn::StoreU(hn::PromoteUpperTo(wide, v), wide, to + hn::Lanes(wide));
  }
}

/// Some of a tile's rows.
template <class T, class Partial>
struct TileBand {
  int64_t rows;
  int64_t pitch;
  bool is_first;
  bool is_last;
  T* so_far;  ///< what the bands before left, in whole vectors
  Partial* results;
};

/// Does `Count` vectors of columns from `column` on, whose running values are at `slot`.
template <class Op, size_t Count, class D, class Stored, class Band>
HWY_INLINE void reduce_band(D d, const Stored* x, const Band& band, int64_t column, int64_t slot) {
  constexpr size_t kLanes = hn::MaxLanes(D());
  const auto identity = hn::Set(d, Op::template kIdentity<hn::TFromD<D>>);
  std::array<hn::Vec<D>, Count> values;
  const auto for_each_vector = [&](const auto& body) HWY_ATTR {
    HWY_UNROLL(4)
    for (size_t i = 0; i < Count; ++i) body(values[i], i * kLanes);
  };
  for_each_vector([&](auto& value, size_t i) HWY_ATTR {
    value = band.is_first ? identity : hn::Load(d, band.so_far + slot + i);
  });
  x += column;
  int64_t left = band.rows;
  for (; left >= 4; left -= 4, x += 4 * band.pitch) {
    for_each_vector([&](auto& value, size_t i) HWY_ATTR {
      value = Op::combine(value, combine_four<Op>(d, x + i, band.pitch));
    });
  }
  for (; left > 0; --left, x += band.pitch) {
    for_each_vector([&](auto& value, size_t i)
                        HWY_ATTR { value = Op::combine(value, load_widened(d, x + i)); });
  }
  if (band.is_last) {
    for_each_vector([&](auto& value, size_t i)
                        HWY_ATTR { store_partials(d, value, band.results + column + i); });
  } else {
    for_each_vector([&](auto& value, size_t i)
                        HWY_ATTR { hn::Store(value, d, band.so_far + slot + i); });
  }
}

/// Every column is combined in the same order, however wide the tile is.
template <class Op, class Stored>
HWY_FLATTEN void reduce_columns(const InputTile& tile, Partials out) {
  using T = Widened<Stored>;
  using Partial = Op::template Partial<T>;
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t width = tile.width;
  const int64_t height = tile.height;
  HWY_ALIGN std::array<T, std::min<size_t>(kMaxTileRows, kTileBytes / sizeof(Stored))> storage;
  // A small tile is done in one go, and a large one in the order of its memory.
  const bool small = height * width * int64_t{sizeof(Stored)} <= kTileBytes;
  const int64_t band_height = small ? height : kRowsPerRead;
  for (int64_t row = 0; row < height; row += band_height) {
    const int64_t count = std::min(band_height, height - row);
    const DenseRows rows = tile.read(row, count);
    const auto* const x = rows.row<Stored>(0);
    const TileBand<T, Partial> band{count,          rows.pitch,
                                    row == 0,       row + count == height,
                                    storage.data(), static_cast<Partial*>(out.first)};
    int64_t i = 0;
    for (; width < lanes && i < width; ++i)
      reduce_band<Op, 1>(hn::CappedTag<T, 1>(), x, band, i, i);
    for (; i + (4 * lanes) <= width; i += 4 * lanes) reduce_band<Op, 4>(d, x, band, i, i);
    // The last vector overlaps the one before.
    for (; i < width; i += lanes) reduce_band<Op, 1>(d, x, band, std::min(i, width - lanes), i);
  }
}

/// A slab that is narrower than a vector is still read by whole vectors, as long as those end
/// within a later slab. The next slab's results overwrite the spare lanes.
template <class Op, class Stored>
HWY_FLATTEN void reduce_slabs(const InputTile& first, int64_t count, int64_t apart, Partials out) {
  using T = Widened<Stored>;
  using Partial = Op::template Partial<T>;
  const hn::CappedTag<T, 32 / sizeof(T)> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  const int64_t width = first.width;
  const int64_t last = std::max<int64_t>(width - kLanes, 0);
  const auto* x = reinterpret_cast<const Stored*>(first.data);
  TileBand<T, Partial> band{first.height, first.pitch, true,
                            true,         nullptr,     static_cast<Partial*>(out.first)};
  for (; count-- > 0; x += apart, band.results += width) {
    if (HWY_LIKELY(width + (count * apart) >= kLanes)) {
      for (int64_t i = 0; i < width; i += kLanes)
        reduce_band<Op, 1>(d, x, band, std::min(i, last), 0);
    } else {
      for (int64_t i = 0; i < width; ++i) reduce_band<Op, 1>(hn::CappedTag<T, 1>(), x, band, i, 0);
    }
  }
}

template <class Op, class T>
void merge_partials(Partials into, Partials other, int64_t count, double /*share*/,
                    double /*length*/) {
  T* const a = static_cast<T*>(into.first);
  const T* const b = static_cast<const T*>(other.first);
  write_run(a, count, [=](auto d, int64_t i) HWY_ATTR {
    return Op::combine(hn::LoadU(d, a + i), hn::LoadU(d, b + i));
  });
}

template <class Op, class Stored>
constexpr Reducer reducer_of(DType reads = kDTypeOf<Stored>) {
  using Partial = Op::template Partial<Widened<Stored>>;
  return {reads,
          kDTypeOf<Partial>,
          Reducer::Second::None,
          Op::kRounds && is_float(reads) ? 256 : 1 << 20,
          choose_row_reduction<Op, Stored>(),
          reduce_columns<Op, Stored>,
          merge_partials<Op, Partial>,
          convert,
          reduce_slabs<Op, Stored>};
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
