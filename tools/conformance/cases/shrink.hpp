// Makes a failing case as small and plain as it can be while it still fails.
#pragma once

#include <functional>

#include "conformance/cases/saved_case.hpp"

namespace opmux::conformance {

/// Runs a candidate, and tells whether it fails in the same way.
using StillFails = std::function<bool(const SavedCase&)>;

/// Offers ever simpler cases, so the last one that still fails is the result.
void shrink(SavedCase failing, const StillFails& still_fails,
            const std::function<bool()>& has_time);

}  // namespace opmux::conformance
