// What TF32 and Winograd's method add to the bounds of matrix products and convolutions.
#pragma once

#include <vector>

#include "conformance/bounds/accuracy.hpp"

namespace opmux::conformance {

/// TF32 has 10 bits after the point. Cutting an operand to them loses less than this share of it.
inline constexpr double kTf32Epsilon = 0x1p-10;

std::vector<double> tf32_tolerance(const WidenedCall& call, size_t output);

/// `in_tf32` says that the transformed operands are multiplied in TF32.
std::vector<double> winograd_tolerance(const WidenedCall& call, size_t output, bool in_tf32);

}  // namespace opmux::conformance
