// RMS norm, with a thread group for each row.
#pragma once

#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "thread_groups/thread_group.hpp"
#include "thread_groups/vec4.hpp"

namespace opmux::cuda::thread_groups {

/// A row that fits in the group's registers is read once, and a longer one twice.
template <class W>
struct RmsNorm {
  static constexpr int kVec4s = sizeof(W) == 4 ? 4 : 1;
  static constexpr int kItems = kVec4s * kVec4Size;

  Accessor<W> input;
  Accessor<W> weight;
  Accessor<W> output;
  int64_t length;
  W eps;

  OPMUX_DEVICE void operator()(const ThreadGroup& group) const {
    const int64_t start = group.index() * length;
    const int64_t stride = int64_t{group.size()} * kVec4Size;
    const int64_t chunk = stride * kVec4s;
    const auto locator = [&](int64_t row, int64_t first) {
      return [this, row, first, stride](int vec4) {
        return vec4_at(row + first + (vec4 * stride), length - first - (vec4 * stride));
      };
    };
    PerThread<Fragment<W, kItems>> registers(group);
    const W squares = group.all_reduce(
        [&](int thread) {
          W total = 0;
          for (int64_t first = int64_t{thread} * kVec4Size; first < length; first += chunk) {
            registers[thread] = input.template load<kVec4s>(1, 0, locator(start, first));
            W partial = 0;
#pragma unroll
            for (int item = 0; item < kItems; ++item)
              partial += registers[thread][item] * registers[thread][item];
            total += partial;
          }
          return total;
        },
        [](W a, W b) { return a + b; });
    const W scale = 1 / std::sqrt((squares / static_cast<W>(length)) + eps);
    group.for_each_thread([&](int thread) {
      Fragment<W, kItems>& values = registers[thread];
#pragma unroll 1
      for (int64_t first = int64_t{thread} * kVec4Size; first < length; first += chunk) {
        if (length > chunk) values = input.template load<kVec4s>(1, 0, locator(start, first));
#pragma unroll
        for (int item = 0; item < kItems; ++item) values[item] *= scale;
        if (weight.exists()) {
          const auto factors = weight.template load<kVec4s>(1, 0, locator(0, first));
#pragma unroll
          for (int item = 0; item < kItems; ++item) values[item] *= factors[item];
        }
        output.store(values, 1, locator(start, first));
      }
    });
  }
};

inline void rms_norm(const Call& call, const Queue& queue) {
  const schema::opmux_rms_norm args{call};
  const int64_t length = args.input.size(-1);
  dispatch_compute_type<kFloats>(call.dtype(), [&]<class W>() {
    const int threads = group_size_for(ceil_div(length, RmsNorm<W>::kItems), kMaxGroupSize);
    launch_groups(queue, {args.input.numel() / length, threads},
                  RmsNorm<W>{Accessor<W>(args.input), Accessor<W>(args.weight),
                             Accessor<W>(call.output()), length, static_cast<W>(args.eps)});
  });
}

inline void register_rms_norm(Kernels& kernels) {
  kernels.add("opmux::rms_norm", kFloats, kTakesMixedDTypes, rms_norm);
}

}  // namespace opmux::cuda::thread_groups
