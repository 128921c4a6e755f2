// Finds the plugin files, and starts those that are wanted.
#pragma once

#include "config/settings.hpp"
#include "plugins/plugin.hpp"

namespace opmux {

/// A bad file in a folder is listed as rejected, and the others still load. One that the user named
/// is an error.
void load_plugins(const Settings& settings, const Log& log, OpTable& table, Plugins& plugins);

}  // namespace opmux
