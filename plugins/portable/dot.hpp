// The inner loop of matrix products and convolutions.
#pragma once

#include <array>

#include "wide.hpp"

namespace opmux::portable {

template <class W>
W dot(const W* a, const W* b, int64_t count) {
  // Several running sums, so that each addition need not wait for the last.
  constexpr int64_t kSums = 4;
  std::array<W, kSums> sums{};
  int64_t i = 0;
  for (; i + kSums <= count; i += kSums) {
    for (int64_t k = 0; k < kSums; ++k) sums.data()[k] += a[i + k] * b[i + k];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace opmux::portable
