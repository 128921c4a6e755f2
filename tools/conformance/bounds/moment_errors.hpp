// How far a right kernel's mean and variance may be off, for the ops that compute them.
#pragma once

#include <cmath>
#include <vector>

#include "conformance/bounds/accuracy.hpp"
#include "conformance/bounds/precision.hpp"
#include "conformance/database/op_test_info.hpp"

namespace opmux::conformance {

/// The elements that are reduced together.
using ReducedRow = std::vector<double>;

/// Inputs whose mean dwarfs their spread, so that E[x^2] - E[x]^2 is far outside the bounds below.
/// Each is about as far out as the dtype can still tell its elements apart.
inline Domain with_large_mean(DType dtype) {
  return kHalves.contains(dtype) ? Domain{1000, 1004} : Domain{8190, 8194};
}

inline double computing_epsilon(const WidenedCall& call) {
  return epsilon_of(compute_dtype(call.dtype));
}

/// A bound that is not finite comes from an infinity or a NaN, which is then what must be matched.
inline double finite_or_zero(double tolerance) { return std::isfinite(tolerance) ? tolerance : 0; }

/// The errors are in epsilons.
struct Moments {
  double mean = 0;
  double variance = 0;  ///< without a correction
  /// Infinite if an element is: a sum then gives an infinity, and Welford's method may give NaN.
  double mean_error = 0;
  double variance_error = 0;
};

/// The mean is a sum, with a sum's error e. Two passes then add e^2 to the variance. In Welford's
/// method each deviation is off by the running mean's error, which adds up to about e * sigma.
/// Neither comes near the mean^2 epsilons that E[x^2] - E[x]^2 loses.
inline Moments moments_of(const ReducedRow& row, double epsilon) {
  const auto count = static_cast<double>(row.size());
  Moments result;
  bool has_infinity = false;
  for (const double x : row) {
    result.mean += x / count;
    has_infinity = has_infinity || std::isinf(x);
  }
  for (const double x : row) result.variance += (x - result.mean) * (x - result.mean) / count;
  const double growth = sum_growth(std::ssize(row));
  const double sigma = std::sqrt(result.variance);
  const double error = finite_or_zero(growth * std::hypot(result.mean, sigma));
  result.mean_error = has_infinity ? HUGE_VAL : error;
  result.variance_error =
      finite_or_zero((growth * result.variance) + (error * sigma) + (error * error * epsilon));
  return result;
}

}  // namespace opmux::conformance
