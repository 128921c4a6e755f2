// The bounds of the ops of quantisation. A rounding step is a jump, so each element gets a range in
// place of a tolerance: it has two integers only where the exact value lies on a step.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "conformance/bounds/accuracy.hpp"

namespace opmux::conformance {

/// What one element may be. If `low` is NaN it must be NaN, and the whole line allows NaN too.
struct Range {
  double low;
  double high;
};

/// For each element of an output, in row-major order.
using Ranges = std::vector<Range>;

/// Names the first element that is out of its range. Empty if there is none.
std::string fault_in(const Tensor& result, const Ranges& ranges);

/// Whether the op is judged by `quantized_ranges`.
bool is_quantization(std::string_view op);

/// Worked out in float64 from the arguments, with no kernel. `results` give only the outputs'
/// shapes and dtypes.
Ranges quantized_ranges(const OpInfo& op, const Case& call, const Tensors& results, size_t output);

Accuracy within_quantized_ranges();

}  // namespace opmux::conformance
