// How a transform's length is factored, and the roots of unity that join the factors.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>
#include <vector>

#include "simd.hpp"

namespace opmux::simd::inline fourier {

/// A butterfly's cost grows with the square of its radix. Past this prime, a convolution is faster.
inline constexpr int64_t kLargestRadix = 127;

/// exp(-2 pi i k / n), for k >= 0. Only the angle from the nearest quarter turn is rounded.
inline std::complex<double> unit_root(int64_t k, int64_t n) {
  const int64_t quarters = ((8 * (k % n)) + n) / (2 * n);
  const double angle =
      std::numbers::pi / 2 *
      (static_cast<double>((quarters * n) - (4 * (k % n))) / static_cast<double>(n));
  const std::complex<double> near(std::cos(angle), std::sin(angle));
  const std::complex<double> root =
      quarters % 2 == 0 ? near : std::complex(near.imag(), -near.real());
  return quarters % 4 < 2 ? root : -root;
}

/// The radix of each stage. The first stage needs no twiddles, so it gets the largest. A last item
/// above kLargestRadix is what is left of a length that is not smooth.
inline std::vector<int64_t> radices_of(int64_t length) {
  std::vector<int64_t> radices;
  const auto take = [&](int64_t radix) {
    radices.push_back(radix);
    length /= radix;
  };
  if (std::countr_zero(static_cast<std::uint64_t>(length)) % 2 == 1) take(length % 8 == 0 ? 8 : 2);
  while (length % 4 == 0) take(4);
  for (int64_t odd = 3; odd <= std::min(length, kLargestRadix); odd += 2) {
    while (length % odd == 0) take(odd);
  }
  std::ranges::sort(radices, std::greater{});
  if (length > 1) radices.push_back(length);
  return radices;
}

inline bool is_smooth(int64_t length) {
  return length == 1 || radices_of(length).back() <= kLargestRadix;
}

/// The height of a matrix that holds `length` points: nearly square, with sides that waste few of
/// `lanes` lanes.
inline int64_t matrix_height(int64_t length, int64_t lanes) {
  const auto cost = [&](int64_t height) {
    const int64_t width = length / height;
    return static_cast<double>(round_up(height, lanes) * round_up(width, lanes)) *
           (16 + std::log2(static_cast<double>(width) / static_cast<double>(height)));
  };
  int64_t best = 1;
  for (int64_t height = 2; height * height <= length; ++height) {
    if (length % height == 0 && cost(height) < cost(best)) best = height;
  }
  return best;
}

/// The shortest length, from `least` on, that has only the fastest radices and wastes no lanes.
inline int64_t convolution_length(int64_t least) {
  int64_t best = 64 * least;
  for (int64_t fives = 64; fives < best; fives *= 5) {
    for (int64_t threes = fives; threes < best; threes *= 3) {
      int64_t length = threes;
      while (length < least) length *= 2;
      best = std::min(best, length);
    }
  }
  return best;
}

}  // namespace opmux::simd::inline fourier
