// The values in a large case's tensors.
#pragma once

#include "conformance/large/large_case.hpp"

namespace opmux::conformance {

/// `call` has random values, and contiguous tensors. Offsets are put in order whatever the filling.
Case filled(const OpInfo& op, const Case& call, Filling filling, Samples& samples);

}  // namespace opmux::conformance
