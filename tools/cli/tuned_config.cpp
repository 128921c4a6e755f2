#include "tuned_config.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "conformance/runtimes/backend.hpp"
#include "output.hpp"
#include "support/toml_file.hpp"

namespace opmux::cli {
namespace {

using conformance::kReference;
using Names = std::vector<std::string>;

/// JSON's escapes are TOML's too.
std::string toml_string(const std::string& value) {
  return Json(value).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string toml_list(Names values) {
  std::ranges::transform(values, values.begin(), toml_string);
  return "[" + join(values) + "]";
}

/// A name without an overload would match all of them.
std::string exact_glob(const std::string& op) {
  return op.find('.') == std::string::npos ? op + ".default" : op;
}

/// A plugin may define its own ops in any namespace but the first two, so the built-in ops of the
/// others are named one by one.
Names globs_of_builtin_ops() {
  Names globs{"aten::*", "opmux::*"};
  for (const OpInfo& op : builtin_ops()) {
    if (!op.name.starts_with("aten::") && !op.name.starts_with("opmux::"))
      globs.push_back(exact_glob(op.name));
  }
  return globs;
}

/// The plugins were tested and timed with these, so the routes hold only with them.
std::string kept_settings(const ToolOptions& options) {
  std::string tables;
  for (const TomlEntry& top :
       TomlEntry::parse(options.config_text.value_or(""), options.config.value_or(""), INT64_MAX)) {
    // In TOML, these keys must come before the first table.
    if (top.key() == "host_fallback" || top.key() == "device_graphs")
      tables.insert(0, text(top.key(), " = ", top.boolean(), "\n"));
    if (top.key() == "device_cache_mib")
      tables.insert(0, text(top.key(), " = ", top.integer(0, INT32_MAX), "\n"));
    if (top.key() == "subgraph_cache")
      tables.insert(0, text(top.key(), " = ", toml_string(top.path()), "\n"));
    if (top.key() == "precision")
      tables.insert(0, text("precision = ", toml_list(top.strings()), "\n"));
    for (const TomlEntry& plugin :
         top.key() == "plugins" ? top.entries("") : std::vector<TomlEntry>()) {
      tables += text("\n[plugins.", toml_string(plugin.key()), "]\n");
      for (const TomlEntry& field : plugin.entries("")) {
        if (field.key() != "options") tables += text(field.key(), " = ", field.option_text(), "\n");
        for (const TomlEntry& option :
             field.key() == "options" ? field.entries("") : std::vector<TomlEntry>())
          tables += text("options.", toml_string(option.key()), " = ",
                         toml_string(option.option_text()), "\n");
      }
    }
  }
  return tables;
}

}  // namespace

std::string tuned_config(const Common& common, const Runtime& runtime,
                         const std::vector<TunedRoute>& routes) {
  const auto folder_of = [](const PluginInfo& plugin) {
    return std::filesystem::path(plugin.path).parent_path().string();
  };
  const std::vector<PluginInfo> plugins = runtime.plugins();
  // The shipped plugins' folder is always searched. Of another, only what was found is named.
  const std::string shipped_folder =
      folder_of(*std::ranges::find(plugins, kReference, &PluginInfo::name));
  Names files;
  Names shipped;
  for (const PluginInfo& plugin : plugins) {
    if (plugin.status == PluginStatus::Rejected) continue;
    if (folder_of(plugin) == shipped_folder) {
      shipped.push_back(plugin.name);
    } else if (plugin.status != PluginStatus::Unavailable) {
      files.push_back(plugin.path);
    }
  }
  std::string config = text(
      "# Written by opmux tune. Each route lists the plugins that pass the suite, the fastest "
      "first,\n"
      "# as timed on one machine with ",
      runtime.threads(), " threads.\nversion = 1\nthreads = ", runtime.threads(), "\n");
  if (!files.empty()) config += text("plugin_files = ", toml_list(files), "\n");
  config += kept_settings(common.options);
  const std::string device = name_of(common.chosen_device());
  for (const TunedRoute& route : routes) {
    config += '\n';
    for (const std::string& note : route.notes) config += "# " + printable(note) + "\n";
    config += text("[[route]]\nop = ", toml_string(exact_glob(route.op)), "\ndtype = \"",
                   route.dtype, "\"\ndevice = \"", device.substr(0, device.find(':')), "\"\n");
    if (route.max_elements > 0) config += text("max_elements = ", route.max_elements, "\n");
    config += text("use = ", toml_list(route.use), "\n");
  }
  if (files.empty() || common.chosen_device().type != OPMUX_DEVICE_CPU) return config;
  return text(config, "\n# What was not tested stays with the plugins that came with opmux.\n",
              "[[route]]\nop = ", toml_list(globs_of_builtin_ops()),
              "\ndevice = \"cpu\"\nuse = ", toml_list(shipped), "\n");
}

}  // namespace opmux::cli
