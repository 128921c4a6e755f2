// The extreme of each row with its index: that of the first NaN, or else of the first extreme.
#if defined(OPMUX_SIMD_REDUCTIONS_ARGMAX) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_REDUCTIONS_ARGMAX
#undef OPMUX_SIMD_REDUCTIONS_ARGMAX
#else
#define OPMUX_SIMD_REDUCTIONS_ARGMAX
#endif

#include <algorithm>
#include <array>
#include <cmath>

#include "common/loops-inl.hpp"
#include "reductions/reducer.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

template <bool Largest, class T>
struct ExtremeSearch {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using Index = hwy::MakeSigned<T>;
  using DIndex = hn::RebindToSigned<D>;
  static constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(D()));

  static HWY_INLINE bool beats(T x, T best) {
    return (Largest ? x > best : x < best) || (std::isnan(x) && !std::isnan(best));
  }

  static HWY_INLINE auto beats(V x, V best) {
    if constexpr (hwy::IsFloat<T>()) {
      const auto no_better = Largest ? hn::Le(x, best) : hn::Ge(x, best);
      return hn::AndNot(no_better, hn::Eq(best, best));
    } else {
      return Largest ? hn::Gt(x, best) : hn::Lt(x, best);
    }
  }

  static HWY_INLINE V better(V a, V b) { return Largest ? hn::Max(a, b) : hn::Min(a, b); }

  static int64_t one_by_one(const T* x, int64_t length) {
    int64_t best = 0;
    for (int64_t i = 1; i < length; ++i) best = beats(x[i], x[best]) ? i : best;
    return best;
  }

  /// Finds the first group of four vectors that holds the extreme, and then the place in it. The
  /// vectors start `stride` elements apart, and may overlap, as may the last two groups.
  static HWY_INLINE int64_t in_groups(const T* x, int64_t length, int64_t stride) {
    const D d;
    const DIndex di;
    const int64_t group = (3 * stride) + kLanes;
    const int64_t last = length - group;
    V best = hn::LoadU(d, x);
    auto best_start = hn::Zero(di);
    auto has_nan = hn::MaskFalse(d);
    const auto visit = [&](int64_t start, auto starts) HWY_ATTR {
      const V a = hn::LoadU(d, x + start);
      const V b = hn::LoadU(d, x + start + stride);
      const V c = hn::LoadU(d, x + start + (2 * stride));
      const V e = hn::LoadU(d, x + start + (3 * stride));
      if constexpr (hwy::IsFloat<T>())
        has_nan = hn::Or(has_nan, hn::Or(hn::IsEitherNaN(a, b), hn::IsEitherNaN(c, e)));
      const V own = better(better(a, b), better(c, e));
      const auto wins = hn::RebindMask(di, Largest ? hn::Gt(own, best) : hn::Lt(own, best));
      // Starts only grow, and a maximum is cheaper than a blend.
      best_start = hn::Max(best_start, hn::IfThenElseZero(wins, starts));
      best = better(best, own);
    };
    auto starts = hn::Zero(di);
    for (int64_t start = 0; start < last; start += group) {
      visit(start, starts);
      starts = hn::Add(starts, hn::Set(di, static_cast<Index>(group)));
    }
    visit(last, hn::Set(di, static_cast<Index>(last)));
    if (HWY_UNLIKELY(!hn::AllFalse(d, has_nan))) return one_by_one(x, length);

    const V extreme = Largest ? hn::MaxOfLanes(d, best) : hn::MinOfLanes(d, best);
    auto index = hn::Set(di, hwy::LimitsMax<Index>());
    const int64_t start = hn::ReduceMin(
        di, hn::IfThenElse(hn::RebindMask(di, hn::Eq(best, extreme)), best_start, index));
    for (int64_t i = 3; i >= 0; --i) {
      const auto found =
          hn::RebindMask(di, hn::Eq(hn::LoadU(d, x + start + (i * stride)), extreme));
      index = hn::IfThenElse(found, hn::Iota(di, i * stride), index);
    }
    return start + hn::ReduceMin(di, index);
  }

  static void rows(DenseRows x, int64_t count, int64_t length, Partials out) {
    for (int64_t i = 0; i < count; ++i) {
      const T* row = x.row<T>(i);
      const int64_t index = length < kLanes
                                ? one_by_one(row, length)
                                : in_groups(row, length, std::min(kLanes, (length - kLanes) / 3));
      static_cast<T*>(out.first)[i] = row[index];
      static_cast<int64_t*>(out.second)[i] = index;
    }
  }

  static void columns(const InputTile& tile, Partials out) {
    const D d;
    const DIndex di;
    const int64_t width = tile.width;
    T* const values = static_cast<T*>(out.first);
    HWY_ALIGN std::array<Index, kTileBytes / sizeof(T)> indices;
    const T worst =
        Largest ? hwy::NegativeInfOrLowestValue<T>() : hwy::PositiveInfOrHighestValue<T>();
    for (int64_t i = 0; i < width; i += kLanes) {
      hn::StoreU(hn::Set(d, worst), d, values + i);
      hn::Store(hn::Zero(di), di, indices.data() + i);
    }
    for (int64_t row = 0; row < tile.height; row += kRowsPerRead) {
      const int64_t count = std::min(kRowsPerRead, tile.height - row);
      const DenseRows x = tile.read(row, count);
      const auto first = hn::Set(di, static_cast<Index>(row));
      for_each_span(d, width, [&](auto span) HWY_ATTR {
        V best = hn::LoadU(d, values + span.start);
        auto index = hn::Load(di, indices.data() + span.start);
        auto here = first;
        for (int64_t i = 0; i < count; ++i, here = hn::Add(here, hn::Set(di, 1))) {
          const V v = span.load(d, x.row<T>(i));
          const auto wins = beats(v, best);
          best = hn::IfThenElse(wins, v, best);
          index = hn::IfThenElse(hn::RebindMask(di, wins), here, index);
        }
        hn::StoreU(best, d, values + span.start);
        hn::Store(index, di, indices.data() + span.start);
      });
    }
    std::copy_n(indices.begin(), width, static_cast<int64_t*>(out.second));
  }

  static void merge(Partials into, Partials other, int64_t count, double /*share*/,
                    double /*length*/) {
    auto* const values = static_cast<T*>(into.first);
    auto* const indices = static_cast<int64_t*>(into.second);
    for (int64_t i = 0; i < count; ++i) {
      const T value = static_cast<const T*>(other.first)[i];
      const int64_t index = static_cast<const int64_t*>(other.second)[i];
      if (index < indices[i] ? beats(values[i], value) : !beats(value, values[i])) continue;
      values[i] = value;
      indices[i] = index;
    }
  }

  static constexpr Reducer kReducer{
      kDTypeOf<T>, kDTypeOf<T>, Reducer::Second::Index, 1 << 20, rows, columns, merge, convert};
};

template <bool Largest>
const Reducer& search_for(DType dtype) {
  if (dtype == DType::Int64) return ExtremeSearch<Largest, int64_t>::kReducer;
  if (dtype == DType::Float64) return ExtremeSearch<Largest, double>::kReducer;
  return is_float(dtype) ? ExtremeSearch<Largest, float>::kReducer
                         : ExtremeSearch<Largest, std::int32_t>::kReducer;
}

template <bool Largest>
void extreme_with_index(const Call& call) {
  const schema::max_dim args{call};
  reduce_dims(call, search_for<Largest>(call.dtype()), {args.dim}, call.output(0), call.output(1));
}

template <bool Largest>
void index_of_extreme(const Call& call) {
  const schema::argmax args{call};
  const Dims dims = args.dim ? Dims{*args.dim} : every_dim(args.self);
  reduce_dims(call, search_for<Largest>(call.dtype()), dims, {}, call.output());
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
