// What the op infos of composites with many parts share.
#pragma once

#include <algorithm>
#include <cmath>

#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {

/// As `add_brief`, for an op in which the order of the arithmetic decides where an infinity becomes
/// NaN. Its cases get no special values.
inline OpTestInfo& add_finite(OpDatabase& ops, const std::string& op, Accuracy accuracy,
                              std::vector<std::string> valid,
                              std::vector<std::string> invalid = {}) {
  return add_brief(ops, op, std::move(accuracy), {}, std::move(invalid))
      .samples(written_finite(std::move(valid)));
}

/// Every element may be off by `epsilons` of the largest finite number among the inputs and the
/// results.
inline Accuracy near_largest(double epsilons) {
  return within(1, [epsilons](const WidenedCall& call, size_t output) {
    Tensors tensors = call.results;
    for (const auto& [index, tensor] : tensors_of(call.op, call.call)) tensors.push_back(tensor);
    double largest = 0;
    for (const Tensor& tensor : tensors) {
      if (tensor.defined() && !is_integral(tensor.dtype()))
        largest = std::max(largest, largest_finite_magnitude(tensor));
    }
    return std::vector<double>(static_cast<size_t>(call.results.at(output).numel()),
                               epsilons * largest);
  });
}

}  // namespace opmux::conformance
