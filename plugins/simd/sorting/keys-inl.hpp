// Turns elements into integer keys whose ascending order is the wanted one.
#if defined(OPMUX_SIMD_SORTING_KEYS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_SORTING_KEYS
#undef OPMUX_SIMD_SORTING_KEYS
#else
#define OPMUX_SIMD_SORTING_KEYS
#endif

#include <algorithm>
#include <array>
#include <numeric>

#include "common/loops-inl.hpp"
#include "sorting/argsort.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// A call of sort or topk. A row is the elements along the sorted dim, and the results are the
/// first `wanted` of each sorted row.
struct SortJob {
  const Call& call;
  TensorView input;
  TensorView values;
  TensorView indices;
  int64_t size;
  int64_t wanted;
  StridedWalk<3>::Offsets strides;  ///< within a row, in each of the three tensors
  bool descending;
  StridedWalk<3> rows;
};

/// The keys of `count` elements from `offset` on. All NaNs share the largest, and the zeros share
/// 0.
template <class Key>
HWY_NOINLINE void make_keys(const SortJob& job, int64_t offset, int64_t count, Key* keys) {
  using Float = hwy::MakeFloat<Key>;
  const hn::ScalableTag<Key> d;
  const bool floating = is_float(job.input.dtype());
  const DType wide = floating ? kDTypeOf<Float> : kDTypeOf<Key>;
  const void* from = job.input.address(offset);
  if (job.input.dtype() != wide || job.strides[0] != 1) {
    convert(job.call, keys, wide, 1, from, job.input.dtype(), job.strides[0], count);
    from = keys;
  }
  const auto flip = hn::Set(d, job.descending ? -1 : 0);
  const auto largest = hn::Set(d, hwy::LimitsMax<Key>());
  const auto infinity = hn::Set(d, static_cast<Key>(hwy::ExponentMask<Float>()));
  for_each_span(d, count, [&](auto span) HWY_ATTR {
    auto key = span.load(d, static_cast<const Key*>(from));
    if (floating) {
      const auto magnitude = hn::And(key, largest);
      key = hn::IfThenElse(hn::Gt(magnitude, infinity), largest,
                           hn::IfNegativeThenNegOrUndefIfZero(key, magnitude));
    }
    hn::Store(hn::Xor(key, flip), d, keys + span.start);
  });
}

template <class Key>
HWY_INLINE std::array<Key, 2> range_of(const Key* keys, int64_t count) {
  const hn::ScalableTag<Key> d;
  const auto first = hn::Set(d, keys[0]);
  auto least = first;
  auto most = first;
  for_each_span(d, count, [&](auto span) HWY_ATTR {
    const auto key =
        hn::IfThenElse(hn::FirstN(d, span.count), hn::Load(d, keys + span.start), first);
    least = hn::Min(least, key);
    most = hn::Max(most, key);
  });
  return {hn::ReduceMin(d, least), hn::ReduceMax(d, most)};
}

/// Fills `order` with the indices of the keys, from the smallest's on.
template <class Key>
HWY_NOINLINE void argsort(const Key* keys, int64_t count, int64_t* order) {
  const hn::ScalableTag<Key> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  if (count > 8 * lanes) {
    std::iota(order, order + count, 0);
    return argsort_by_keys(keys, order, count, bits_of_indices(count));
  }
  // Among so few, it is fastest to count how many keys come before each.
  HWY_ALIGN std::array<Key, hn::MaxLanes(d)> ranks;
  for (int64_t first = 0; first < count; first += lanes) {
    const auto own = hn::Load(d, keys + first);
    const auto indices = hn::Iota(d, first);
    auto rank = hn::Zero(d);
    auto index = hn::Zero(d);
    for (int64_t i = 0; i < count; ++i, index = hn::Add(index, hn::Set(d, 1))) {
      const auto other = hn::Set(d, keys[i]);
      const auto before =
          hn::Or(hn::Lt(other, own), hn::And(hn::Eq(other, own), hn::Lt(index, indices)));
      rank = hn::Sub(rank, hn::VecFromMask(d, before));
    }
    hn::Store(rank, d, ranks.data());
    for (int64_t i = first; i < std::min(first + lanes, count); ++i)
      order[ranks[static_cast<size_t>(i - first)]] = i;
  }
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
