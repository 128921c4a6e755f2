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

/// The same for a layer's epilogue in `dtype`, whose x0 lies in `layer`. A 16-bit value may stay in
/// float32, and with `may_flush` a subnormal one may become 0.
Ranges epilogue_ranges(const OpInfo& op, const Case& call, const Tensor& result,
                       const Ranges& layer, DType dtype, bool may_flush);

}  // namespace opmux::conformance
