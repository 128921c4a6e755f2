// A Reducer for an associative operation. An Op has a kNeutral<T>, combines vectors with `of`
// and one vector's lanes with `of_lanes`, keeps a Partial<T> between tiles, and says if it kRounds.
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

/// A tree, so that few operations wait for the last one, and few roundings follow each other.
template <class Op, class D, class Stored>
HWY_INLINE hn::Vec<D> fold_four(D d, const Stored* x, int64_t step) {
  const auto a = load_widened(d, x);
  const auto b = load_widened(d, x + step);
  const auto c = load_widened(d, x + (2 * step));
  const auto e = load_widened(d, x + (3 * step));
  if constexpr (requires { Op::of(a, b, c, e); }) {
    return Op::of(a, b, c, e);
  } else {
    return Op::of(Op::of(a, b), Op::of(c, e));
  }
}

/// Adds the last few elements of a row, and combines the lanes.
template <class Op, class D, class Stored>
HWY_INLINE auto finish_row(D d, hn::Vec<D> so_far, const Stored* x, int64_t length) {
  const auto neutral = hn::Set(d, Op::template kNeutral<hn::TFromD<D>>);
  for_each_span(d, length, [&](auto span) HWY_ATTR {
    if constexpr (hwy::IsSpecialFloat<Stored>()) {
      const auto wide = hn::PromoteTo(d, span.load(hn::Rebind<Stored, D>(), x));
      so_far = Op::of(so_far, hn::IfThenElse(hn::FirstN(d, span.count), wide, neutral));
    } else {
      so_far = Op::of(so_far, span.load_or(neutral, d, x));
    }
  });
  return Op::of_lanes(d, so_far);
}

/// Reads several rows that are far apart in turns: one stream of addresses draws only two thirds
/// of the bandwidth that a core can get from memory.
template <class Op, class Stored>
HWY_FLATTEN void fold_rows_in_turns(DenseRows x, int64_t count, int64_t length, Partials out) {
  using T = Widened<Stored>;
  constexpr int64_t kStreams = 4;
  const hn::ScalableTag<T> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  const auto neutral = hn::Set(d, Op::template kNeutral<T>);
  auto* const results = static_cast<Op::template Partial<T>*>(out.first);
  const int64_t body = length < 16 * kLanes ? 0 : length - (length % (8 * kLanes));
  const int64_t apart = body == 0 ? count : pieces_in(count, kStreams);
  HWY_ALIGN std::array<T, kStreams * kLanes> room;
  for (int64_t first = 0; first < apart; ++first) {
    for (int64_t at = 0; at < body; at += 8 * kLanes) {
      T* so_far = room.data();
      for (int64_t row = first; row < count; row += apart, so_far += kLanes) {
        const Stored* const from = x.row<Stored>(row) + at;
        const auto fresh =
            Op::of(fold_four<Op>(d, from, kLanes), fold_four<Op>(d, from + (4 * kLanes), kLanes));
        hn::Store(at == 0 ? fresh : Op::of(hn::Load(d, so_far), fresh), d, so_far);
      }
    }
    const T* so_far = room.data();
    for (int64_t row = first; row < count; row += apart, so_far += kLanes) {
      results[row] = finish_row<Op>(d, body == 0 ? neutral : hn::Load(d, so_far),
                                    x.row<Stored>(row) + body, length - body);
    }
  }
}

/// A processor with AVX-512 (Zen 4) prefetches best for one stream, read in short steps.
template <class Op, class Stored>
HWY_FLATTEN void fold_rows_in_order(DenseRows x, int64_t count, int64_t length, Partials out) {
  using T = Widened<Stored>;
  const hn::CappedTag<T, 32 / sizeof(T)> d;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  auto* const results = static_cast<Op::template Partial<T>*>(out.first);
  const int64_t body = length - (length % (4 * kLanes));
  for (int64_t row = 0; row < count; ++row) {
    const Stored* const from = x.row<Stored>(row);
    // They take turns, so that a step need not wait for the one before.
    auto older = hn::Set(d, Op::template kNeutral<T>);
    auto newer = older;
    for (int64_t at = 0; at < body; at += 4 * kLanes) {
      const auto next = Op::of(older, fold_four<Op>(d, from + at, kLanes));
      older = newer;
      newer = next;
    }
    results[row] = finish_row<Op>(d, Op::of(older, newer), from + body, length - body);
  }
}

template <class Op, class Stored>
constexpr auto rows_folder() {
  if constexpr (HWY_MAX_BYTES >= 64) {
    return fold_rows_in_order<Op, Stored>;
  } else {
    return fold_rows_in_turns<Op, Stored>;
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
struct FoldBand {
  int64_t rows;
  int64_t pitch;
  bool is_first;
  bool is_last;
  T* so_far;  ///< what the bands before left, in whole vectors
  Partial* results;
};

/// Does `Count` vectors of columns from `column` on, whose running values are at `slot`.
template <class Op, size_t Count, class D, class Stored, class Band>
HWY_INLINE void fold_band(D d, const Stored* x, const Band& band, int64_t column, int64_t slot) {
  constexpr size_t kLanes = hn::MaxLanes(D());
  const auto neutral = hn::Set(d, Op::template kNeutral<hn::TFromD<D>>);
  std::array<hn::Vec<D>, Count> values;
  const auto for_each_vector = [&](const auto& body) HWY_ATTR {
    HWY_UNROLL(4)
    for (size_t i = 0; i < Count; ++i) body(values[i], i * kLanes);
  };
  for_each_vector([&](auto& value, size_t i) HWY_ATTR {
    value = band.is_first ? neutral : hn::Load(d, band.so_far + slot + i);
  });
  x += column;
  int64_t left = band.rows;
  for (; left >= 4; left -= 4, x += 4 * band.pitch) {
    for_each_vector([&](auto& value, size_t i)
                        HWY_ATTR { value = Op::of(value, fold_four<Op>(d, x + i, band.pitch)); });
  }
  for (; left > 0; --left, x += band.pitch) {
    for_each_vector([&](auto& value, size_t i)
                        HWY_ATTR { value = Op::of(value, load_widened(d, x + i)); });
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
HWY_FLATTEN void fold_columns(const InputTile& tile, Partials out) {
  using T = Widened<Stored>;
  using Partial = Op::template Partial<T>;
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t width = tile.width;
  const int64_t height = tile.height;
  HWY_ALIGN std::array<T, std::min<size_t>(kTileLanes, kTileBytes / sizeof(Stored))> room;
  // A small tile is done in one go, and a large one in the order of its memory.
  const bool small = height * width * int64_t{sizeof(Stored)} <= kTileBytes;
  const int64_t step = small ? height : kRowsPerRead;
  for (int64_t row = 0; row < height; row += step) {
    const int64_t count = std::min(step, height - row);
    const DenseRows rows = tile.read(row, count);
    const auto* const x = rows.row<Stored>(0);
    const FoldBand<T, Partial> band{count,       rows.pitch,
                                    row == 0,    row + count == height,
                                    room.data(), static_cast<Partial*>(out.first)};
    int64_t i = 0;
    for (; width < lanes && i < width; ++i) fold_band<Op, 1>(hn::CappedTag<T, 1>(), x, band, i, i);
    for (; i + (4 * lanes) <= width; i += 4 * lanes) fold_band<Op, 4>(d, x, band, i, i);
    // The last vector overlaps the one before.
    for (; i < width; i += lanes) fold_band<Op, 1>(d, x, band, std::min(i, width - lanes), i);
  }
}

template <class Op, class T>
void merge_folds(Partials into, Partials other, int64_t count, double /*share*/,
                 double /*length*/) {
  T* const a = static_cast<T*>(into.first);
  const T* const b = static_cast<const T*>(other.first);
  write_run(a, count, [=](auto d, int64_t i) HWY_ATTR {
    return Op::of(hn::LoadU(d, a + i), hn::LoadU(d, b + i));
  });
}

template <class Op, class Stored>
constexpr Reducer fold_of(DType reads = kDTypeOf<Stored>) {
  using Partial = Op::template Partial<Widened<Stored>>;
  return {reads,
          kDTypeOf<Partial>,
          Reducer::Second::None,
          Op::kRounds && is_float(reads) ? 256 : 1 << 20,
          rows_folder<Op, Stored>(),
          fold_columns<Op, Stored>,
          merge_folds<Op, Partial>,
          convert};
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
