// Running sums along one dim.
#if defined(OPMUX_SIMD_REDUCTIONS_CUMSUM) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_REDUCTIONS_CUMSUM
#undef OPMUX_SIMD_REDUCTIONS_CUMSUM
#else
#define OPMUX_SIMD_REDUCTIONS_CUMSUM
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "common/loops-inl.hpp"
#include "reductions/row_tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// Turns `x` into its running sums, and returns the last of them in every lane.
template <class D, class V>
HWY_INLINE V scan_vector(D d, V& x) {
  constexpr int kBlockLanes = 16 / sizeof(hn::TFromD<D>);
  // These shift and broadcast within each block of 16 bytes.
  x = hn::Add(x, hn::ShiftLeftLanes<1>(d, x));
  if constexpr (kBlockLanes == 4) x = hn::Add(x, hn::ShiftLeftLanes<2>(d, x));
  const V own = hn::Broadcast<kBlockLanes - 1>(x);
  if constexpr (hn::MaxLanes(D()) == kBlockLanes) {
    return own;
  } else {
    const V other = hn::SwapAdjacentBlocks(own);
    x = hn::Add(x, hn::IfThenZeroElse(hn::FirstN(d, kBlockLanes), other));
    return hn::Add(own, other);
  }
}

/// For a slab that is narrower than a vector.
template <class T>
void cumsum_one_by_one(const Slab& slab, int64_t between_lanes, int64_t step) {
  const T* const x = static_cast<const T*>(slab.x);
  T* const y = static_cast<T*>(slab.y);
  for (int64_t lane = 0; lane < slab.count; ++lane) {
    WideTotal<T> total = 0;
    for (int64_t i = 0, at = lane * between_lanes; i < slab.size; ++i, at += step) {
      total += x[at];
      y[at] = static_cast<T>(total);
    }
  }
}

template <class T>
HWY_FLATTEN void cumsum_of_rows(const Slab& slab) {
  constexpr int64_t kBlock = 512;
  const hn::CappedTag<T, 32 / sizeof(T)> d;
  const int64_t size = slab.size;
  if (std::cmp_less(size, hn::Lanes(d))) return cumsum_one_by_one<T>(slab, size, 1);
  for (int64_t row = 0; row < slab.count * size; row += size) {
    WideTotal<T> total = 0;
    for (int64_t done = 0; done < size; done += kBlock) {
      const T* const x = static_cast<const T*>(slab.x) + row + done;
      T* const y = static_cast<T*>(slab.y) + row + done;
      const auto before_block = hn::Set(d, static_cast<T>(total));
      auto in_block = hn::Zero(d);
      for_each_span(d, std::min(kBlock, size - done), [&](auto span) HWY_ATTR {
        auto sums = span.load(d, x);
        const auto last = scan_vector(d, sums);
        span.store(hn::Add(hn::Add(sums, in_block), before_block), d, y);
        in_block = hn::Add(in_block, last);
      });
      total += hn::GetLane(in_block);
    }
  }
}

template <class T>
HWY_FLATTEN void cumsum_of_columns(const Slab& slab) {
  const hn::ScalableTag<WideTotal<T>> wide;
  const hn::Rebind<T, decltype(wide)> d;
  const int64_t width = slab.count;
  if (std::cmp_less(width, hn::Lanes(d))) return cumsum_one_by_one<T>(slab, 1, slab.pitch);
  HWY_ALIGN std::array<WideTotal<T>, kSlabColumns> room;
  WideTotal<T>* const totals = room.data();
  for (size_t i = 0; std::cmp_less(i, width); i += hn::Lanes(wide))
    hn::Store(hn::Zero(wide), wide, totals + i);
  for (int64_t row = 0; row < slab.size; ++row) {
    const T* const x = static_cast<const T*>(slab.x) + (row * slab.pitch);
    T* const y = static_cast<T*>(slab.y) + (row * slab.pitch);
    for_each_span(d, width, [&](auto span) HWY_ATTR {
      auto total = hn::Load(wide, totals + span.start);
      if constexpr (sizeof(T) == 4) {
        total = hn::Add(total, hn::PromoteTo(wide, span.load(d, x)));
        span.store(hn::DemoteTo(d, total), d, y);
      } else {
        total = hn::Add(total, span.load(d, x));
        span.store(total, d, y);
      }
      hn::Store(total, wide, totals + span.start);
    });
  }
}

template <class T>
void cumsum_as(const Call& call) {
  constexpr int64_t kElementCost = 3;
  const schema::cumsum args{call};
  const Slabs slabs = slabs_along(call, args.dim, kDTypeOf<T>, kElementCost, convert);
  if (slabs.inner == 1) return for_slabs_of_rows(call, slabs, &cumsum_of_rows<T>);
  for_slabs_of_columns(call, slabs, &cumsum_of_columns<T>);
}

inline void cumsum(const Call& call) {
  if (is_integral(call.dtype())) return cumsum_as<int64_t>(call);
  (call.dtype() == DType::Float64 ? cumsum_as<double> : cumsum_as<float>)(call);
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
