// The precision and range of a floating dtype, or of a complex dtype's parts.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <opmux/dtype.hpp>

namespace opmux::conformance {

/// Integers are judged as float64 values, so they have its format.
inline const FloatFormat& format_of(DType dtype) {
  return dtype_info(is_integral(dtype) ? DType::Float64 : dtype).format;
}

// These two run for every element that is judged, where ldexp and ilogb would be too slow.

inline double power_of_two(int exponent) {
  constexpr int kLowestNormal = -1022;
  if (exponent < kLowestNormal) return std::ldexp(1.0, exponent);
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52U);
}

inline int exponent_of(double value) {
  return static_cast<int>((std::bit_cast<std::uint64_t>(value) >> 52U) & 0x7FFU) - 1023;
}

/// The exponent of the smallest normal number.
inline int min_exponent_of(const FloatFormat& format) {
  return 2 - static_cast<int>(1U << static_cast<unsigned>(format.exponent_bits - 1));
}

/// Minus infinity, or the lowest finite number if the dtype has no infinity.
inline double lowest_of(DType dtype) {
  const FloatFormat& format = format_of(dtype);
  return format.has_infinity ? -HUGE_VAL : -format.largest;
}

inline double epsilon_of(DType dtype) { return power_of_two(-format_of(dtype).fraction_bits); }

inline double smallest_normal_of(DType dtype) {
  return power_of_two(min_exponent_of(format_of(dtype)));
}

inline double smallest_subnormal_of(DType dtype) {
  return smallest_normal_of(dtype) * epsilon_of(dtype);
}

/// The distance between the dtype's neighbouring numbers near `value`.
inline double ulp_of(DType dtype, double value) {
  const FloatFormat& format = format_of(dtype);
  const int exponent =
      std::clamp(exponent_of(value), min_exponent_of(format), exponent_of(format.largest));
  return power_of_two(exponent - format.fraction_bits);
}

}  // namespace opmux::conformance
