// The test info of a plugin's own op, from the bounds and the cases that the plugin gave.
#pragma once

#include "conformance/database/op_test_info.hpp"

namespace opmux::conformance {

/// Throws a Usage error for a case that cannot be read.
OpTestInfo own_test_info(const OpInfo& op);

}  // namespace opmux::conformance
