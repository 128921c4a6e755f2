// The config file that opmux tune writes.
#pragma once

#include "commands.hpp"

namespace opmux::cli {

struct TunedRoute {
  std::string op;
  DType dtype;
  std::vector<std::string> use;
  std::vector<std::string> notes{};
  std::int64_t timed_up_to = 0;
  std::int64_t max_elements = 0;  ///< 0 for no limit
};

/// The routes as TOML, after the settings and the plugin files that they were timed with.
std::string tuned_config(const Common& common, const Runtime& runtime,
                         const std::vector<TunedRoute>& routes);

}  // namespace opmux::cli
