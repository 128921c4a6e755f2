// Turns a model's divergent kernel call into a case that `opmux replay` reproduces.
#pragma once

#include "conformance/cases/saved_case.hpp"
#include "conformance/report/report.hpp"

namespace opmux::compare {

/// Finds a check under which the call fails outside its model too, and shrinks it. The plugin runs
/// in a worker process, on guarded memory. Returns false, and leaves the case alone, if it passes.
/// `seen` is how it failed in the model, and `timeout` the seconds after which it counted as hung.
bool reproduce(conformance::SavedCase& saved, const detail::ToolOptions& options,
               conformance::FailureKind seen, double timeout);

}  // namespace opmux::compare
