// The kernel calls of a model, as cases for the suite.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "conformance/runtimes/kernel_log.hpp"

namespace opmux::conformance {

struct ModelCall {
  OpInDType op;
  std::string description;
  /// False if it was recorded on the reference, so that the plugin may lack the op.
  bool was_offered = true;
  /// Reads the encoded case, on any thread. Null if the call is too large to be a case.
  std::function<std::string()> read{};
};

/// The distinct calls that one plugin gets.
struct ModelCalls {
  std::vector<ModelCall> calls;
  /// Why the model did not run to its end on the plugin. The later calls are then the reference's.
  std::string failure;
};

}  // namespace opmux::conformance
