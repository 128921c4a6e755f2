// Means and variances in one pass, without the cancellation in E[x^2] - E[x]^2.
#pragma once

#include "thread_groups/vec4.hpp"

namespace opmux::cuda::thread_groups {

template <class W>
struct Moments {
  W count;
  W mean;
  W m2;  ///< the sum of the squared deviations from the mean

  /// The first value must be valid, unless none is.
  template <int Count>
  static OPMUX_DEVICE Moments of(const Fragment<W, Count>& values) {
    // Distances are measured from the first value, so that equal values have an exact mean, however
    // large they are.
    const W origin = values[0];
    W count = 0;
    W distance = 0;
#pragma unroll
    for (int item = 0; item < Count; ++item) {
      if (!values.has(item)) continue;
      count += 1;
      distance += values[item] - origin;
    }
    if (count == 0) return {0, 0, 0};
    const W shift = distance / count;
    W m2 = 0;
#pragma unroll
    for (int item = 0; item < Count; ++item) {
      const W deviation = (values[item] - origin) - shift;
      if (values.has(item)) m2 += deviation * deviation;
    }
    return {count, origin + shift, m2};
  }

  /// Merges the moments of two sets, by Chan's parallel form of Welford's algorithm.
  friend OPMUX_DEVICE Moments operator+(const Moments& a, const Moments& b) {
    if (b.count == 0) return a;
    const W count = a.count + b.count;
    const W distance = b.mean - a.mean;
    const W shift = distance * (b.count / count);
    return {count, a.mean + shift, a.m2 + b.m2 + (distance * (shift * a.count))};
  }
};

}  // namespace opmux::cuda::thread_groups
