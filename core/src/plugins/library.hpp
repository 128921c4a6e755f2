// Opens a shared library as a plugin.
#pragma once

#include <opmux/abi.h>

#include <filesystem>
#include <stdexcept>

namespace opmux {

/// The reason for a library without the entry point, such as one that a plugin beside it needs.
struct NotAPlugin : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// Runs the library's code, once it is known to be a whole library with the entry point. Throws
/// the reason if it is not a usable plugin. The library stays mapped for good. A File error means
/// that the file has changed, and that this process cannot run its new code.
const opmux_plugin& open_plugin(const std::filesystem::path& file);

/// Where the plugins that came with this library are.
std::filesystem::path installed_plugin_folder();

}  // namespace opmux
