// Runs a model with every kernel call judged, and then again on the reference.
#pragma once

#include <functional>
#include <string>

#include "conformance/cases/case.hpp"
#include "report.hpp"

namespace opmux::compare {

struct Request {
  detail::ToolOptions options;
  std::string model;
  Device device = kCpu;
  bool optimize = true;
  std::string reference;
  std::string case_folder;
  /// Called with a description of each step.
  std::function<void(const std::string&)> on_progress = [](const std::string&) {};
};

/// Gives the inputs, once the model has loaded and their names are known.
using InputSource = std::function<conformance::Case(const Program&)>;

/// `runtime` has the backends under test. Throws what loading or running the model throws, unless a
/// kernel has diverged before that.
Report compare_model(const Runtime& runtime, const Request& request, const InputSource& inputs);

}  // namespace opmux::compare
