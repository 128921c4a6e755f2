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

/// For a tile that is narrower than a vector.
template <class T>
void cumsum_one_by_one(const RowTile& tile, int64_t row_stride, int64_t stride) {
  const T* const x = static_cast<const T*>(tile.x);
  T* const y = static_cast<T*>(tile.y);
  for (int64_t row = 0; row < tile.count; ++row) {
    WideTotal<T> total = 0;
    for (int64_t i = 0, at = row * row_stride; i < tile.size; ++i, at += stride) {
      total += x[at];
      y[at] = static_cast<T>(total);
    }
  }
}

template <class T>
HWY_FLATTEN void cumsum_of_rows(const RowTile& tile) {
  constexpr int64_t kBlock = 512;
  const hn::CappedTag<T, 32 / sizeof(T)> d;
  const int64_t size = tile.size;
  if (std::cmp_less(size, hn::Lanes(d))) return cumsum_one_by_one<T>(tile, size, 1);
  for (int64_t row = 0; row < tile.count * size; row += size) {
    WideTotal<T> total = 0;
    for (int64_t done = 0; done < size; done += kBlock) {
      const T* const x = static_cast<const T*>(tile.x) + row + done;
      T* const y = static_cast<T*>(tile.y) + row + done;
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
HWY_FLATTEN void cumsum_of_columns(const RowTile& tile) {
  const hn::ScalableTag<WideTotal<T>> wide;
  const hn::Rebind<T, decltype(wide)> d;
  const int64_t width = tile.count;
  if (std::cmp_less(width, hn::Lanes(d))) return cumsum_one_by_one<T>(tile, 1, tile.pitch);
  HWY_ALIGN std::array<WideTotal<T>, kMaxStridedRows> storage;
  WideTotal<T>* const totals = storage.data();
  for (size_t i = 0; std::cmp_less(i, width); i += hn::Lanes(wide))
    hn::Store(hn::Zero(wide), wide, totals + i);
  for (int64_t row = 0; row < tile.size; ++row) {
    const T* const x = static_cast<const T*>(tile.x) + (row * tile.pitch);
    T* const y = static_cast<T*>(tile.y) + (row * tile.pitch);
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
  const RowLayout layout = row_layout_along(call, args.dim, kDTypeOf<T>, kElementCost, convert);
  if (layout.inner == 1) return for_contiguous_rows(call, layout, &cumsum_of_rows<T>);
  for_strided_rows(call, layout, &cumsum_of_columns<T>);
}

inline void cumsum(const Call& call) {
  if (is_integral(call.dtype())) return cumsum_as<int64_t>(call);
  (call.dtype() == DType::Float64 ? cumsum_as<double> : cumsum_as<float>)(call);
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
