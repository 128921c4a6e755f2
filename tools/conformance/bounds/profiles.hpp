// What each precision profile adds to an op's bound.
#pragma once

#include <string_view>
#include <vector>

#include "conformance/bounds/accuracy.hpp"

namespace opmux::conformance {

/// All that the kernels which ran declare.
Precision precision_of(const Trace& trace);

/// The name of the op's kernel without namespace and overload, such as "pow".
std::string_view stem_of(const OpInfo& op);

/// Whether it is a convolution, forward or backward.
bool is_convolution(const OpInfo& op);

/// Whether a kernel of this precision may read subnormal inputs of the op as zeros.
bool may_flush_inputs(const OpInfo& op, Precision precision);

/// The call with a zero of the same sign for each subnormal input, and whether there was any.
Case with_inputs_flushed(const OpInfo& op, const Case& call, bool& found_any);

/// What the profiles add to the `Tolerance` of one output. Empty if none concerns the op.
std::vector<double> profile_tolerance(const WidenedCall& call, size_t output, Precision precision);

/// Whether the op ran in parts, and a part's profile moves its results by an amount for which no
/// bound is derived. The parts are judged by their own cases. `assumed` counts as declared by all.
bool inherits_unknown_error(const OpInfo& op, const Case& call, const Tensors& expected,
                            const Trace& trace, Precision assumed);

}  // namespace opmux::conformance
