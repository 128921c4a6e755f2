// The error bounds of a product that a residual and an activation follow.
#pragma once

#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "conformance/bounds/activation_tolerance.hpp"

namespace opmux::conformance {

using TermCount = std::function<int64_t(const WidenedCall&)>;

/// The residual is one more term of the product's sum. Run in parts, the product and then that sum
/// are rounded to the dtype, and may overflow it. The activation's slope carries these errors on.
inline std::vector<double> residual_and_activation_tolerance(const WidenedCall& call,
                                                             const TermCount& terms) {
  const std::string activation = call.word("activation", "none");
  const Case plain = without_activation(call);
  const Tensors sums =
      activation == "none" ? call.results : evaluate(call.reference, call.op, plain);
  const Value residual = call.argument("residual");
  const bool adds = !residual.is_none();
  std::vector<double> tolerance = sum_of_terms([&](const WidenedCall& own) {
    return terms(own) + (adds ? 1 : 0);
  })({call.reference, call.op, plain, sums, call.dtype}, 0);
  const std::vector<double> sum = elements_of(sums[0]);
  const std::vector<double> result = magnitudes_of(call.results[0]);
  const std::vector<double> added = adds ? elements_of(residual.tensor()) : Floats(sum.size());
  const double largest = format_of(call.dtype).largest;
  const double epsilon = epsilon_of(compute_dtype(call.dtype));
  const auto rounding = [&](double value) {
    return std::abs(value) > largest ? HUGE_VAL : ulp_of(call.dtype, value) / 2 / epsilon;
  };
  for (size_t i = 0; i < tolerance.size(); ++i) {
    if (!std::isfinite(sum[i])) continue;
    if (adds) tolerance[i] += rounding(sum[i] - added[i]);
    if (activation == "none") continue;
    tolerance[i] = ((tolerance[i] + rounding(sum[i])) *
                    (activation.starts_with("relu") ? 1 : kSteepestSlope)) +
                   activation_tolerance(activation, std::abs(sum[i]), result[i], call.dtype);
  }
  return tolerance;
}

/// For a fused op whose product sums `terms` terms.
inline Accuracy with_epilogue(TermCount terms) {
  return within(1, [terms = std::move(terms)](const WidenedCall& call, size_t) {
    return residual_and_activation_tolerance(call, terms);
  });
}

}  // namespace opmux::conformance
