// The dtypes of quantised values, and of the values that they stand for.
#pragma once

#include <cmath>

#include "simd.hpp"

namespace opmux::simd::inline quantized {

inline constexpr DTypeSet kBytes = DType::Int8 | DType::UInt8;
inline constexpr DTypeSet kUnquantized = kHalves | DType::Float32;

/// `dtype` is one of kUnquantized.
inline float rounded_to(DType dtype, float value) {
  if (dtype == DType::BFloat16) return static_cast<float>(BFloat16(value));
  return dtype == DType::Float16 ? static_cast<float>(Half(value)) : value;
}

/// The factor for sums of a quantised input. A row that held an infinity has an infinite scale, and
/// dequantises to NaN. An infinite factor would give infinities, which a relu can turn into 0.
inline float factor_for_sums(float input_scale) {
  return std::isinf(input_scale) ? NAN : input_scale;
}

}  // namespace opmux::simd::inline quantized
