#include "model_channel.hpp"

#include "messages.hpp"

namespace opmux::compare {

using conformance::Case;
using conformance::kWorkerSocket;
using sdk::text;

std::optional<InputFile> held_model(const std::string& path) try {
  std::error_code ignored;
  const bool is_special = std::filesystem::is_other(path, ignored);
  if (!is_special && !descriptor_named(path)) return std::nullopt;
  return InputFile(path, [](std::string_view start) {
    sdk::require(start.starts_with("PK"), "it is not a zip archive, as a .pt2 file is");
  });
} catch (const std::invalid_argument& reason) {
  throw Error(ErrorKind::File, text(path, ": ", reason.what()));
}

void tell(const Message& message) { conformance::send_message(kWorkerSocket, message); }

Case ask_for_inputs(const std::vector<std::string>& names) {
  Message question{"ok", "inputs"};
  question.insert(question.end(), names.begin(), names.end());
  tell(question);
  const std::optional<Message> answer = conformance::receive_message(kWorkerSocket);
  if (!answer) throw Error(ErrorKind::Interrupted, "the command has ended");
  return decode<Case>(*answer);
}

}  // namespace opmux::compare
