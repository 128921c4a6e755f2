// Makes a failing case as small and plain as it can be while it still fails.
#pragma once

#include <chrono>
#include <functional>

#include "conformance/cases/saved_case.hpp"

namespace opmux::conformance {

/// `still_fails` runs a candidate, and sets its message if it fails in the same way.
SavedCase shrink(SavedCase failing, const std::function<bool(SavedCase&)>& still_fails,
                 std::chrono::milliseconds budget);

}  // namespace opmux::conformance
