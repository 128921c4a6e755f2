#include "config/settings.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/common.hpp"
#include "base/names.hpp"
#include "base/threads.hpp"
#include "support/text_file.hpp"

namespace opmux {
namespace {

/// Empty if it is not set.
std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int resolve_threads(int asked, int configured) {
  if (asked < 0 || asked > kMaxThreads) {
    raise(ErrorKind::Usage, "threads must be from 1 to ", kMaxThreads, ", not ", asked);
  }
  if (asked > 0) return asked;
  const std::string variable(trim(environment("OPMUX_THREADS")));
  if (variable.empty()) return configured > 0 ? configured : default_thread_count();
  int threads = 0;
  const char* end = variable.data() + variable.size();
  if (std::from_chars(variable.data(), end, threads).ptr != end || threads < 1 ||
      threads > kMaxThreads) {
    raise(ErrorKind::Usage, "OPMUX_THREADS must be from 1 to ", kMaxThreads, ", not '", variable,
          "'");
  }
  return threads;
}

}  // namespace

Settings resolve_settings(const detail::ToolOptions& options) {
  Settings settings;
  const std::string file = options.config.value_or(environment("OPMUX_CONFIG"));
  if (!file.empty()) {
    settings.config = parse_config(
        options.config_text ? *options.config_text : read_text_file(file, "the config"), file);
  }
  settings.load = options.load;
  settings.require_named_plugins = options.require_named_plugins;
  settings.always_allow_slower = options.always_allow_slower;
  settings.may_load = options.may_load;
  settings.plugin_dirs = settings.config.plugin_dirs;
  // Unlike in PATH, an empty entry does not mean the current folder.
  for (const std::string& folder : split(environment("OPMUX_PLUGIN_PATH"), ':')) {
    settings.plugin_dirs.push_back(folder);
  }
  std::ranges::copy(options.plugin_dirs, std::back_inserter(settings.plugin_dirs));
  settings.references = options.references;
  settings.backends =
      options.backends.empty() ? split(environment("OPMUX_BACKENDS"), ',') : options.backends;
  settings.threads = resolve_threads(options.threads, settings.config.threads);
  return settings;
}

}  // namespace opmux
