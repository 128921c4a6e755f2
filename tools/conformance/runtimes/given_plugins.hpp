// Tells which plugins a check is about.
#pragma once

#include <algorithm>
#include <filesystem>
#include <opmux/detail/python_plugins.hpp>
#include <opmux/detail/tool_options.hpp>

namespace opmux::conformance {

/// A config may name plugins for other work, but --load names the ones to check.
inline bool was_given_to_load(const PluginInfo& plugin, const Options& options) {
  return std::ranges::any_of(options.load, [&](const std::string& file) {
    std::error_code ignored;
    return std::filesystem::equivalent(file, plugin.path, ignored);
  });
}

/// The config's text is only searched, so this may err toward true.
inline bool may_load_python(const detail::ToolOptions& options) {
  const detail::PythonLoader* python = detail::python_loader();
  return python != nullptr && (std::ranges::any_of(options.load, detail::is_python_file) ||
                               options.config_text.value_or("").find(".py") != std::string::npos ||
                               !python->installed().empty());
}

}  // namespace opmux::conformance
