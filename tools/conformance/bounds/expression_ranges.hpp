// The bounds of opmux::elementwise. A step may round, overflow or compare, all of which are jumps,
// so each element gets a range: every step's own bound, carried through the later ones.
#pragma once

#include "conformance/bounds/quantization.hpp"

namespace opmux::conformance {

inline constexpr std::string_view kExpressionOp = "opmux::elementwise";

/// These ops have a range for each element, in place of a tolerance.
inline bool has_ranges(std::string_view op) { return is_quantization(op) || op == kExpressionOp; }

/// Worked out in float64 from the arguments, with no kernel. `result` gives only the shape.
Ranges expression_ranges(const OpInfo& op, const Case& call, const Tensor& result);

Accuracy within_expression_ranges();

}  // namespace opmux::conformance
