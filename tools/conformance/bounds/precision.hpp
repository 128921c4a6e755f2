// The precision and range of each floating dtype.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <opmux/dtype.hpp>

namespace opmux::conformance {

struct FloatFormat {
  int fraction_bits;
  int max_exponent;

  static double power_of_two(int exponent) {
    constexpr int kLowestNormal = -1022;
    if (exponent < kLowestNormal) return std::ldexp(1.0, exponent);
    return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52U);
  }

  double epsilon() const { return power_of_two(-fraction_bits); }
  double largest() const { return (2 - epsilon()) * power_of_two(max_exponent); }
  double smallest_normal() const { return power_of_two(1 - max_exponent); }
  double smallest() const { return smallest_normal() * epsilon(); }

  /// The distance between neighbouring numbers near `value`.
  double ulp(double value) const {
    const int exponent =
        static_cast<int>((std::bit_cast<std::uint64_t>(value) >> 52U) & 0x7FFU) - 1023;
    return power_of_two(std::clamp(exponent, 1 - max_exponent, max_exponent) - fraction_bits);
  }
};

/// Of a complex dtype, its parts'.
inline FloatFormat format_of(DType dtype) {
  if (dtype == DType::Float16) return {10, 15};
  if (dtype == DType::BFloat16) return {7, 127};
  return real_dtype(dtype) == DType::Float32 ? FloatFormat{23, 127} : FloatFormat{52, 1023};
}

}  // namespace opmux::conformance
