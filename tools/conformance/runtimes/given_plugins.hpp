// Tells which plugins a check is about.
#pragma once

#include <algorithm>
#include <filesystem>
#include <opmux/runtime.hpp>

namespace opmux::conformance {

/// A config may name plugins for other work, but --load names the ones to check.
inline bool was_given_to_load(const PluginInfo& plugin, const Options& options) {
  return std::ranges::any_of(options.load, [&](const std::string& file) {
    std::error_code ignored;
    return std::filesystem::equivalent(file, plugin.path, ignored);
  });
}

}  // namespace opmux::conformance
