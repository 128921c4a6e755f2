// The error bounds of attention.
#pragma once

#include <vector>

#include "conformance/bounds/accuracy.hpp"

namespace opmux::conformance {

std::vector<double> attention_tolerance(const WidenedCall& call, size_t output);

// What the precision profiles add to that.
std::vector<double> attention_tf32_tolerance(const WidenedCall& call);
std::vector<double> attention_fast_math_tolerance(const WidenedCall& call);

}  // namespace opmux::conformance
