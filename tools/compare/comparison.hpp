// Runs a model with every kernel call judged, and then again on the reference.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "conformance/cases/case.hpp"
#include "report.hpp"

namespace opmux::compare {

/// A call as one plugin is offered it.
struct Offer {
  std::int64_t number = 0;  ///< among all offers since loading began
  Divergence place;
};

struct Request {
  detail::ToolOptions options;
  std::string model;
  std::string program;  ///< empty for the archive's default
  std::string device;   ///< empty for the CPU
  bool optimize = true;
  std::string reference;
  /// Every kernel is judged as if it had declared these profiles too.
  Precision precision;
  std::string case_folder;
  /// The seconds after which a kernel call counts as hung.
  double timeout = 0;
  /// Where an earlier process ended, and how. The model stops short of that call, which is saved.
  std::optional<Offer> crash{};
};

/// How a comparison keeps in touch with whoever asked for it.
struct Callbacks {
  /// Gives the inputs, once the model has loaded and their names are known.
  std::function<conformance::Case(const std::vector<std::string>& names)> inputs;
  /// Gets a description of each step.
  std::function<void(const std::string&)> on_progress;
  /// A plugin's kernel runs from this call until the next call of any of these.
  std::function<void(const Offer&)> on_offer;
};

/// `runtime` has the backends under test. Throws what loading or running the model throws, unless a
/// kernel has diverged before that.
Report compare_model(const Runtime& runtime, const Request& request, const Callbacks& callbacks);

}  // namespace opmux::compare
