// The bounds of a layer whose epilogue is an expression: the layer's own, carried through the
// steps as those of opmux::elementwise are.
#pragma once

#include <vector>

#include "conformance/bounds/accuracy.hpp"

namespace opmux::conformance {

bool has_expression_epilogue(const OpInfo& op);

Accuracy with_expression_epilogue();

/// What the profiles add to that bound. They widen the layer's, and let steps flush subnormals.
std::vector<double> epilogue_profile_tolerance(const WidenedCall& call, Precision precision);

}  // namespace opmux::conformance
