// The dtypes of quantised values, and of the values that they stand for.
#pragma once

#include "simd.hpp"

namespace opmux::simd::inline quantized {

inline constexpr DTypeSet kBytes = DType::Int8 | DType::UInt8;
inline constexpr DTypeSet kUnquantized = kHalves | DType::Float32;

/// `dtype` is one of kUnquantized.
inline float rounded_to(DType dtype, float value) {
  if (dtype == DType::BFloat16) return static_cast<float>(BFloat16(value));
  return dtype == DType::Float16 ? static_cast<float>(Half(value)) : value;
}

}  // namespace opmux::simd::inline quantized
