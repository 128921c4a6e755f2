// Ops that reduce along dims.
#include <algorithm>
#include <array>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduction.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// Elements are added in their own width only within a block, so errors do not pile up.
constexpr int64_t kBlock = 1024;
constexpr int64_t kRowsPerFlush = 64;
/// A long lane is cut at fixed places, so that its sum does not depend on the number of threads.
constexpr int64_t kChunk = 64 * kBlock;

template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, int64_t, double>;

/// Up to kBlock elements as contiguous T, converted into a buffer only if they are not that
/// already.
template <class T>
class BlockReader {
 public:
  BlockReader(const Call& call, TensorView tensor) : call_(call), tensor_(tensor) {}

  const T* read(int64_t offset, int64_t stride, int64_t count) {
    if (stride == 1 && tensor_.dtype() == kDTypeOf<T>) return tensor_.data<T>() + offset;
    convert(call_, buffer_.data(), kDTypeOf<T>, 1, tensor_.address(offset), tensor_.dtype(), stride,
            count);
    return buffer_.data();
  }

 private:
  const Call& call_;
  TensorView tensor_;
  std::array<T, kBlock> buffer_;
};

template <class T>
T block_sum(const T* x, int64_t count) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  // Four running sums, so that each addition need not wait for the last.
  auto a = hn::Zero(d);
  auto b = a;
  auto c = a;
  auto e = a;
  for (; count >= 4 * lanes; count -= 4 * lanes, x += 4 * lanes) {
    a = hn::Add(a, hn::LoadU(d, x));
    b = hn::Add(b, hn::LoadU(d, x + lanes));
    c = hn::Add(c, hn::LoadU(d, x + (2 * lanes)));
    e = hn::Add(e, hn::LoadU(d, x + (3 * lanes)));
  }
  for_each_span(d, count, [&](auto span) HWY_ATTR { a = hn::Add(a, span.load(d, x)); });
  return hn::ReduceSum(d, hn::Add(hn::Add(a, b), hn::Add(c, e)));
}

template <class T>
void store_totals(const Call& call, int64_t offset, int64_t stride, const Total<T>* totals,
                  int64_t count) {
  const TensorView out = call.output();
  call.convert(out.address(offset), out.dtype(), stride, totals, kDTypeOf<Total<T>>, 1, count);
}

/// Where each lane runs along memory: vectors lie within a lane.
template <class T>
void sum_each_lane(const Call& call, const StridedWalk<2>& lanes, const StridedWalk<1>& lane) {
  const int64_t stride = lane.row_strides()[0];
  const auto sum_part = [&](int64_t base, int64_t begin, int64_t end) HWY_ATTR {
    BlockReader<T> reader(call, call.tensor(0));
    Total<T> total = 0;
    lane.for_each_row(begin, end, [&](const auto& row, int64_t length) HWY_ATTR {
      for (int64_t done = 0; done < length; done += kBlock) {
        const int64_t count = std::min(kBlock, length - done);
        total += block_sum(reader.read(base + row[0] + (done * stride), stride, count), count);
      }
    });
    return total;
  };
  if (lane.count() <= kChunk) {
    return call.parallel_for(lanes.count(), 2 * grain_for(lane.count()),
                             [&](int64_t begin, int64_t end) HWY_ATTR {
                               lanes.for_each(begin, end, [&](const auto& at) HWY_ATTR {
                                 const Total<T> total = sum_part(at[0], 0, lane.count());
                                 store_totals<T>(call, at[1], 1, &total, 1);
                               });
                             });
  }
  const int64_t chunks = (lane.count() + kChunk - 1) / kChunk;
  auto* parts = call.scratch<Total<T>>(lanes.count() * chunks);
  call.parallel_for(lanes.count() * chunks, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = (i % chunks) * kChunk;
      parts[i] =
          sum_part(lanes.offsets_at(i / chunks)[0], first, std::min(first + kChunk, lane.count()));
    }
  });
  for (int64_t i = 0; i < lanes.count(); ++i) {
    const Total<T> total = block_sum(parts + (i * chunks), chunks);
    store_totals<T>(call, lanes.offsets_at(i)[1], 1, &total, 1);
  }
}

/// Sums `count` lanes, of which the first starts at `offsets`.
template <class T>
void sum_strip(const Call& call, const StridedWalk<1>& lane, StridedWalk<2>::Offsets offsets,
               StridedWalk<2>::Offsets strides, int64_t count) {
  const hn::ScalableTag<T> d;
  BlockReader<T> reader(call, call.tensor(0));
  std::array<Total<T>, kBlock> totals;
  std::array<T, kBlock> recent;
  std::fill_n(totals.begin(), count, 0);
  for (int64_t first = 0; first < lane.count(); first += kRowsPerFlush) {
    std::fill_n(recent.begin(), count, 0);
    lane.for_each(
        first, std::min(first + kRowsPerFlush, lane.count()), [&](const auto& step) HWY_ATTR {
          const T* row = reader.read(offsets[0] + step[0], strides[0], count);
          for_each_span(d, count, [&](auto span) HWY_ATTR {
            span.store(hn::Add(span.load(d, recent.data()), span.load(d, row)), d, recent.data());
          });
        });
    for (size_t i = 0; std::cmp_less(i, count); ++i) totals[i] += recent[i];
  }
  store_totals<T>(call, offsets[1], strides[1], totals.data(), count);
}

/// Where neighbouring lanes are neighbours in memory: a vector holds one element of several lanes.
template <class T>
void sum_across_lanes(const Call& call, const StridedWalk<2>& lanes, const StridedWalk<1>& lane) {
  const auto strides = lanes.row_strides();
  const int64_t grain = std::max<int64_t>(2 * grain_for(lane.count()), 16);
  call.parallel_for(lanes.count(), grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    lanes.for_each_row(begin, end, [&](const auto& row, int64_t length) HWY_ATTR {
      for (int64_t done = 0; done < length; done += kBlock) {
        sum_strip<T>(call, lane, {row[0] + (done * strides[0]), row[1] + (done * strides[1])},
                     strides, std::min(kBlock, length - done));
      }
    });
  });
}

template <class T>
void sum_as(const Call& call) {
  const TensorView self = call.tensor(0);
  const TensorView out = call.output();
  if (out.numel() == 1 && self.numel() <= kBlock && self.is_contiguous() &&
      self.dtype() == kDTypeOf<T>) {
    *out.data<T>() = block_sum(self.data<T>(), self.numel());
    return;
  }
  Dims dims = call.ints(1);
  const StridedWalk<2> lanes = walk_across<2>({self, out}, dims);
  std::ranges::sort(dims, std::greater<>(), [&](int64_t dim) { return self.stride(dim); });
  const StridedWalk<1> lane = walk_along(self, dims);
  const bool across = lanes.row_size() > 1 &&
                      (lane.row_size() < 8 || lanes.row_strides()[0] < lane.row_strides()[0]);
  (across ? sum_across_lanes<T> : sum_each_lane<T>)(call, lanes, lane);
}

void sum(const Call& call) {
  if (is_integral(call.dtype())) return sum_as<int64_t>(call);
  (call.dtype() == DType::Float64 ? sum_as<double> : sum_as<float>)(call);
}

void register_reduction(Registry& registry) {
  registry.add("aten::sum.dim_IntList", kReals, kTakesStrides, sum);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(reduction)
#endif
