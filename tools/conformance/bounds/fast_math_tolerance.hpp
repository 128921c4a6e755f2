// What a GPU's math intrinsics add to the bounds of the ops that are built on them.
#pragma once

#include <vector>

#include "conformance/bounds/accuracy.hpp"

namespace opmux::conformance {

/// The relative error of a fast exp(x), in epsilons: it rounds x * log2(e) before it takes the
/// power of two. Beyond 104 the result is 0 or infinite.
double fast_exp_error(double magnitude);

bool has_fast_math_bound(const OpInfo& op);

/// For such an op's first output.
std::vector<double> fast_math_tolerance(const WidenedCall& call);

}  // namespace opmux::conformance
