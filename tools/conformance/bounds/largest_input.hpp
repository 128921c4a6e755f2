// A bound for ops whose terms cancel in ways that no formula of one result's own inputs follows.
#pragma once

#include <algorithm>
#include <cmath>

#include "conformance/bounds/accuracy.hpp"

namespace opmux::conformance {

/// For sums whose terms are products of `degree` inputs, each scaled by at most `factor`: the
/// growth of a sum of all the first input's elements, times the largest such term.
inline Tolerance of_largest_input(double factor, double degree) {
  return [=](const WidenedCall& call, size_t output) {
    double largest = 1;
    for (const auto& [index, tensor] : tensors_of(call.op, call.call))
      largest = std::max(largest, largest_finite_magnitude(tensor));
    const double allowed =
        sum_growth(call.first_input().numel()) * factor * std::pow(largest, degree);
    return std::vector<double>(static_cast<size_t>(call.results.at(output).numel()), allowed);
  };
}

}  // namespace opmux::conformance
