// What opmux's own tools ask of a runtime, beyond what applications can. Not for direct use.
#pragma once

#include <functional>
#include <opmux/runtime.hpp>
#include <optional>
#include <string>
#include <vector>

namespace opmux::detail {

struct ToolOptions : Options {
  /// The content of `config`, if it has been read already. A tool starts many runtimes, in several
  /// processes, and all must see the same config.
  std::optional<std::string> config_text{};
  /// If false, a named plugin file that does not load is only listed, as those in folders are.
  bool require_named_plugins = true;
  /// Asked before a plugin file is opened, and again, with the plugin's own name, before that is
  /// started. A plugin that it refuses is passed over.
  std::function<bool(const PluginInfo&)> may_load{};
  /// Plugins that supply only their own ops, on those ops' references where they have them. They
  /// come after `backends`.
  std::vector<std::string> references{};
  /// Lets a kernel decline as slower even if only a plugin of priority 0 follows, so that the suite
  /// can test its declines.
  bool always_allow_slower = false;
};

}  // namespace opmux::detail
