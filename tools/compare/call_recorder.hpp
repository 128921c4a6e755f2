// Records the distinct kernel calls of a model, for the suite to check them. The model runs in a
// worker, so that a kernel that crashes still leaves the call that it crashed on.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "comparison.hpp"
#include "conformance/run/channel.hpp"
#include "conformance/run/model_calls.hpp"
#include "support/input_file.hpp"

namespace opmux::compare {

class CallRecorder {
 public:
  using Inputs = std::function<conformance::Case(const std::vector<std::string>& names)>;

  /// Of the request it takes the options, the model, how that is loaded, and the timeout. `inputs`
  /// is called once at most.
  CallRecorder(Request request, Inputs inputs);

  /// The calls that the plugin is offered when it ranks first, and the reference takes the rest.
  /// Throws if the model does not even run on the reference.
  conformance::ModelCalls record(const std::string& plugin, const std::string& device);

 private:
  struct Recording;

  void run_model(const std::string& plugin, const std::string& device, Recording& recording);

  Request request_;
  Inputs inputs_;
  std::optional<InputFile> model_;
  conformance::Message encoded_inputs_;
};

/// The worker's side: answers the request "record".
conformance::Message send_model_calls(const conformance::Message& message);

/// A call's arguments with their layouts, such as "(self=float32[2, 3] constant, dim=1)". Calls of
/// one op are the same if they differ only in their tensors' values, which this leaves out.
std::string describe_call(const KernelRun& run);

}  // namespace opmux::compare
