// Reasons for which a run does not pass, although no check failed.
#pragma once

#include "conformance/run/suite.hpp"

namespace opmux::conformance {

/// Objects to each plugin that should have run a case and did not. `given_plugins` are those whose
/// files were given with --load. `with_cases` are those that have a case in some shard.
void object_to_empty_runs(const SuiteRequest& request,
                          const std::vector<std::string>& given_plugins,
                          const std::set<std::string>& with_cases, Report& report);

/// A model that fails on a plugin is a fault, even if each of its calls passes alone. If one of the
/// plugin's checks has failed too, this only warns.
void object_to_failed_model(const std::string& plugin, const std::string& how, Report& report);

}  // namespace opmux::conformance
