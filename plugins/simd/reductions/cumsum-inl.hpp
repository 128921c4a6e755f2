// Running sums along one dim.
#if defined(OPMUX_SIMD_REDUCTIONS_CUMSUM) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_REDUCTIONS_CUMSUM
#undef OPMUX_SIMD_REDUCTIONS_CUMSUM
#else
#define OPMUX_SIMD_REDUCTIONS_CUMSUM
#endif

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "common/widening-inl.hpp"
#include "common/workspace.hpp"
#include "reductions/long_rows.hpp"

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
using ScanTag = hn::CappedTag<T, 32 / sizeof(T)>;

/// The running sums of `size` elements, which go on from `total`.
template <class T>
HWY_INLINE void scan_run(const T* x, T* y, int64_t size, WideTotal<T> total) {
  constexpr int64_t kBlock = 512;
  const ScanTag<T> d;
  for (int64_t done = 0; done < size; done += kBlock) {
    const auto before_block = hn::Set(d, static_cast<T>(total));
    auto in_block = hn::Zero(d);
    for_each_span(d, std::min(kBlock, size - done), [&](auto span) HWY_ATTR {
      auto sums = span.load(d, x + done);
      const auto last = scan_vector(d, sums);
      span.store(hn::Add(hn::Add(sums, in_block), before_block), d, y + done);
      in_block = hn::Add(in_block, last);
    });
    total += hn::GetLane(in_block);
  }
}

template <class T>
HWY_FLATTEN void cumsum_of_rows(const RowTile& tile) {
  const int64_t size = tile.size;
  if (std::cmp_less(size, hn::Lanes(ScanTag<T>()))) return cumsum_one_by_one<T>(tile, size, 1);
  for (int64_t row = 0; row < tile.count * size; row += size)
    scan_run(static_cast<const T*>(tile.x) + row, static_cast<T*>(tile.y) + row, size, 0);
}

/// Floats are added in double, since a lane's sum might overflow where the running sums do not.
template <class T>
HWY_INLINE WideTotal<T> total_of(const T* x, int64_t size) {
  const hn::ScalableTag<WideTotal<T>> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  auto sum = hn::Zero(d);
  for (; size >= 4 * lanes; size -= 4 * lanes, x += 4 * lanes) {
    const auto first = hn::Add(load_widened(d, x), load_widened(d, x + lanes));
    const auto second = hn::Add(load_widened(d, x + (2 * lanes)), load_widened(d, x + (3 * lanes)));
    sum = hn::Add(sum, hn::Add(first, second));
  }
  return std::accumulate(x, x + size, hn::ReduceSum(d, sum));
}

/// Finds each piece's total first, so that every piece knows where its sums start.
template <class T>
void cumsum_of_long_rows(const Call& call, const RowLayout& layout) {
  const LongRows rows(call, layout);
  Workspace workspace(call);
  auto* const totals = workspace.take<WideTotal<T>>(rows.pieces());
  rows.first_pass([&](const RowTile& piece) HWY_ATTR {
    totals[piece.first] = total_of(static_cast<const T*>(piece.x), piece.size);
  });
  for (auto* row = totals; row < totals + rows.pieces(); row += rows.pieces_per_row())
    std::exclusive_scan(row, row + rows.pieces_per_row(), row, WideTotal<T>{0});
  rows.last_pass([&](const RowTile& piece) HWY_ATTR {
    scan_run(static_cast<const T*>(piece.x), static_cast<T*>(piece.y), piece.size,
             totals[piece.first]);
  });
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
  if (layout.inner == 1 && LongRows::pay_off(call, layout))
    return cumsum_of_long_rows<T>(call, layout);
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
