// A run that checked nothing has not passed.
#pragma once

#include "conformance/run/suite.hpp"

namespace opmux::conformance {

/// Objects to each plugin that should have run a case and did not. `given_plugins` are those whose
/// files were given with --load.
void object_to_empty_runs(const SuiteRequest& request,
                          const std::vector<std::string>& given_plugins, Report& report);

}  // namespace opmux::conformance
