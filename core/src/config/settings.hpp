// The caller's options, the environment and the config file, merged in that order of strength.
#pragma once

#include <opmux/detail/tool_options.hpp>
#include <string>
#include <vector>

#include "config/config.hpp"

namespace opmux {

struct Settings {
  Config config;
  std::vector<std::string> load;
  std::vector<std::string> plugin_dirs;
  std::vector<std::string> backends;
  std::vector<std::string> references;
  int threads = 1;
  bool require_named_plugins = true;
  bool always_allow_slower = false;
  std::function<bool(const PluginInfo&)> may_load;
};

Settings resolve_settings(const detail::ToolOptions& options);

}  // namespace opmux
