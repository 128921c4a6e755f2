// The precision and range of each floating dtype.
#pragma once

#include <algorithm>
#include <cmath>
#include <opmux/dtype.hpp>

namespace opmux::conformance {

struct FloatFormat {
  int fraction_bits;
  int max_exponent;

  double epsilon() const { return std::ldexp(1.0, -fraction_bits); }
  double largest() const { return std::ldexp(2 - epsilon(), max_exponent); }
  double smallest_normal() const { return std::ldexp(1.0, 1 - max_exponent); }
  double smallest() const { return smallest_normal() * epsilon(); }

  /// The distance between neighbouring numbers near `value`.
  double ulp(double value) const {
    const double magnitude = std::clamp(std::abs(value), smallest_normal(), largest());
    return std::ldexp(epsilon(), std::ilogb(magnitude));
  }
};

/// Of a complex dtype, its parts'.
inline FloatFormat format_of(DType dtype) {
  if (dtype == DType::Float16) return {10, 15};
  if (dtype == DType::BFloat16) return {7, 127};
  return real_dtype(dtype) == DType::Float32 ? FloatFormat{23, 127} : FloatFormat{52, 1023};
}

}  // namespace opmux::conformance
