// The bounds of the ops of quantisation. A rounding step is a jump, so each element gets a range in
// place of a tolerance: it has two integers only where the exact value lies on a step.
#pragma once

#include <string_view>

#include "conformance/bounds/accuracy.hpp"
#include "conformance/bounds/ranges.hpp"

namespace opmux::conformance {

/// Whether the op is judged by `quantized_ranges`.
bool is_quantization(std::string_view op);

/// Worked out in float64 from the arguments, with no kernel. `results` give only the outputs'
/// shapes and dtypes.
Ranges quantized_ranges(const OpInfo& op, const Case& call, const Tensors& results, size_t output);

Accuracy within_quantized_ranges();

}  // namespace opmux::conformance
