// How a model and its inputs get from the command to the worker that runs them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "conformance/run/channel.hpp"
#include "support/input_file.hpp"

namespace opmux::compare {

inline constexpr std::string_view kWorkersInput = "/dev/stdin";

/// In the command. A pipe, or a file that only this process has open, is held, and given to each
/// worker as `kWorkersInput`. Any other file is not.
std::optional<InputFile> held_model(const std::string& path);

/// In the worker: sends the command a reply.
void tell(const conformance::Message& message);

/// In the worker: sends the reply "inputs" with these names, and waits for the answer.
conformance::Case ask_for_inputs(const std::vector<std::string>& names);

}  // namespace opmux::compare
