// The error bounds of the activations, alone or at the end of a fused op.
#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>

#include "conformance/bounds/accuracy.hpp"
#include "conformance/bounds/precision.hpp"

namespace opmux::conformance {

/// For a product with an exponential in it. The exponential's 4 ulps can be 8 of a result that lies
/// differently between powers of two, and up to four roundings follow.
inline constexpr double kExponentialUlps = 12;

inline constexpr double kGeluUlps = 4;

/// Of any activation in a fused op. It is GELU's.
inline constexpr double kSteepestSlope = 1.13;

/// Once exp(-x) overflows, 1 / (1 + exp(-x)) is 0 where it should be subnormal.
inline double sigmoid_underflow(DType dtype) {
  return smallest_normal_of(compute_dtype(dtype)) / epsilon_of(compute_dtype(dtype));
}

/// Below -750 the sigmoid is 0 even in float64.
inline double silu_underflow(double magnitude, DType dtype) {
  return std::min(magnitude, 750.0) * sigmoid_underflow(dtype);
}

/// Until exp(-x) nears overflow, a sigmoid that is subnormal is off by a few units at most.
inline double strict_silu_underflow(double magnitude, DType dtype) {
  const DType computed = compute_dtype(dtype);
  const bool may_overflow = magnitude > std::log(format_of(computed).largest / 2);
  return silu_underflow(magnitude, dtype) * (may_overflow ? 1 : 4 * epsilon_of(computed));
}

/// x / 2 * (1 + erf) cancels in the negative tail, until erf is -1 and the result is 0.
inline double gelu_cancellation(double magnitude) { return 2 * std::min(magnitude, 9.0); }

/// What an activation adds to the error of its argument, as in the bound of its own op. Both are
/// given as magnitudes.
inline double activation_tolerance(std::string_view name, double argument, double result,
                                   DType dtype) {
  const DType computed = compute_dtype(dtype);
  const double ulp = ulp_of(computed, result) / epsilon_of(computed);
  if (name == "silu") return (kExponentialUlps * ulp) + silu_underflow(argument, dtype);
  return name.starts_with("gelu") ? (kGeluUlps * ulp) + gelu_cancellation(argument) : 0;
}

/// The call of a fused op whose results are the activation's arguments.
inline Case without_activation(const WidenedCall& call) {
  return map_arguments(call.op, call.call, [&](size_t arg_index, const Value& value) {
    return call.op.arguments[arg_index].name == "activation" ? Value("none") : value;
  });
}

}  // namespace opmux::conformance
