// A config, up to a running runtime; and the same text as a list of known failures.
#include "conformance/run/known_failures.hpp"
#include "fuzzing.hpp"

void opmux::fuzzing::try_input(std::string_view bytes) {
  const std::string file = as_file(bytes);
  try {
    detail::ToolOptions options{small_options()};
    options.config = file;
    // The text may name any folder, and nothing in one may run.
    options.may_load = [](const PluginInfo& plugin) {
      static const std::vector<PluginInfo> kShipped = small_runtime().plugins();
      return std::ranges::count(kShipped, plugin.path, &PluginInfo::path) > 0;
    };
    Runtime(options).explain("aten::linear", DType::Float32, 100);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  try {
    const conformance::KnownFailures known(file, [](const std::string& glob) {
      return std::vector{small_runtime().ops(glob).front().name};
    });
  } catch (const Error&) {
    return;
  }
}
