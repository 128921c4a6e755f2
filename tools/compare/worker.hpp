// Runs a comparison in one of the suite's worker processes, so that a crash can be reported.
#pragma once

#include "comparison.hpp"
#include "conformance/run/worker.hpp"

namespace opmux::compare {

/// What the command's own process does for a comparison. It runs no plugin's code.
struct Host {
  /// Called once at most, however many workers there are, since a pipe can be read only once.
  std::function<conformance::Case(const std::vector<std::string>& names)> inputs;
  std::function<void(const std::string&)> on_progress;
  /// Sees the path of each plugin file that was found.
  std::function<void(const std::string&)> on_plugin_file;
};

/// As `compare_model`, on a runtime with the request's options.
Report compare_in_worker(const Request& request, const Host& host);

/// The worker's side, for `conformance::serve`.
conformance::Service comparison_service();

}  // namespace opmux::compare
