// Opens a shared library as a plugin.
#pragma once

#include <opmux/abi.h>

#include <filesystem>

namespace opmux {

/// Runs the library's code, once it is known to be a whole library with the entry point. Throws
/// the reason if it is not a usable plugin. The library stays mapped for good.
const opmux_plugin& open_plugin(const std::filesystem::path& file);

/// Where the plugins that came with this library are.
std::filesystem::path installed_plugin_folder();

}  // namespace opmux
