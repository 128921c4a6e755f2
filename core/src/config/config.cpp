#include "config/config.hpp"

#include <algorithm>
#include <filesystem>

#include "base/common.hpp"
#include "base/names.hpp"
#include "base/threads.hpp"
#include "config/migration.hpp"
#include "support/toml_file.hpp"

namespace opmux {
namespace {

constexpr int64_t kFormatVersion = 1;

using Entry = TomlEntry;

std::string read_path(const Entry& entry, bool is_folder) {
  const std::filesystem::path path = entry.path();
  std::error_code error;
  if (!(is_folder ? std::filesystem::is_directory(path, error)
                  : std::filesystem::is_regular_file(path, error)))
    entry.reject(": there is no ", is_folder ? "folder " : "file ", path.string());
  return path.string();
}

/// For a folder that is made when it is first needed.
std::string read_new_folder(const Entry& entry) {
  if (entry.string().empty()) entry.reject(" must name a folder");
  const std::filesystem::path path = entry.path();
  std::error_code error;
  if (std::filesystem::exists(path, error) && !std::filesystem::is_directory(path, error))
    entry.reject(": ", path.string(), " is not a folder");
  return path.string();
}

PluginConfig read_plugin(const Entry& table) {
  PluginConfig plugin;
  plugin.name = table.key();
  plugin.where = table.where();
  for (const Entry& entry : table.entries(text("[plugins.", plugin.name, "]"))) {
    if (entry.key() == "priority") {
      plugin.priority = static_cast<std::int32_t>(entry.integer(INT32_MIN, INT32_MAX));
    } else if (entry.key() == "enabled") {
      plugin.enabled = entry.boolean();
    } else if (entry.key() == "options") {
      plugin.options_where = entry.where();
      for (const Entry& option : entry.entries(text("[plugins.", plugin.name, ".options]"))) {
        plugin.options.emplace_back(option.key(), option.option_text());
      }
    } else {
      entry.reject_key({"priority", "enabled", "options"});
    }
  }
  return plugin;
}

std::vector<PluginConfig> read_plugins(const Entry& tables) {
  std::vector<PluginConfig> plugins;
  for (const Entry& table : tables.entries("[plugins.NAME]")) {
    for (const PluginConfig& earlier : plugins) {
      if (lower_case(earlier.name) == lower_case(table.key()))
        table.reject(" repeats ", earlier.where);
    }
    plugins.push_back(read_plugin(table));
  }
  return plugins;
}

RouteConfig read_route(const Entry& table) {
  RouteConfig route;
  route.where = table.where();
  for (const Entry& entry : table.entries("[[route]]")) {
    if (entry.key() == "op") {
      route.ops = entry.strings();
      route.ops_where = entry.where();
    } else if (entry.key() == "use") {
      route.use = entry.strings();
      route.use_where = entry.where();
    } else if (entry.key() == "dtype") {
      route.dtypes = entry.dtypes(parse_dtype);
    } else if (entry.key() == "device") {
      route.device_type = entry.named(parse_device).type;
    } else if (entry.key() == "min_elements") {
      route.min_elements = entry.integer(0, INT64_MAX);
    } else if (entry.key() == "max_elements") {
      route.max_elements = entry.integer(0, INT64_MAX);
    } else {
      entry.reject_key({"op", "dtype", "device", "min_elements", "max_elements", "use"});
    }
  }
  if (route.use.empty()) table.reject(" lacks 'use', the list of plugins that get the calls");
  if (route.min_elements > route.max_elements) {
    table.reject(" can never match: 'min_elements' is above 'max_elements'");
  }
  return route;
}

/// "strict", or the profiles that are allowed.
Precision read_precision(const Entry& entry) {
  const std::vector<std::string> names = entry.strings();
  if (names == std::vector<std::string>{"strict"}) return {};
  Precision allowed;
  for (const std::string& name : names) {
    try {
      allowed = allowed | profile_named(name);
    } catch (const Error& error) {
      entry.reject(": ", error.what(), ", and \"strict\" alone allows none");
    }
  }
  return allowed;
}

}  // namespace

Config parse_config(const std::string& content, const std::string& file) {
  Config config;
  for (const Entry& entry : Entry::parse(content, file, kFormatVersion)) {
    if (entry.key() == "plugin_dirs") {
      for (const Entry& item : entry.items()) config.plugin_dirs.push_back(read_path(item, true));
    } else if (entry.key() == "plugin_files") {
      for (const Entry& item : entry.items()) config.plugin_files.push_back(read_path(item, false));
    } else if (entry.key() == "threads") {
      config.threads = static_cast<int>(entry.integer(1, kMaxThreads));
    } else if (entry.key() == "plugins") {
      config.plugins = read_plugins(entry);
    } else if (entry.key() == "route") {
      for (const Entry& table : entry.items()) config.routes.push_back(read_route(table));
    } else if (entry.key() == "host_fallback") {
      config.host_fallback = entry.boolean();
    } else if (entry.key() == "device_graphs") {
      config.device_graphs = entry.boolean();
    } else if (entry.key() == "device_cache_mib") {
      config.device_cache_bytes = entry.integer(0, INT32_MAX) << 20;
    } else if (entry.key() == "subgraph_cache") {
      config.subgraph_cache = read_new_folder(entry);
    } else if (entry.key() == "precision") {
      config.allowed_precision = read_precision(entry);
    } else {
      entry.reject_key({"version", "plugin_dirs", "plugin_files", "threads", "host_fallback",
                        "device_graphs", "device_cache_mib", "subgraph_cache", "precision",
                        "plugins", "route"});
    }
  }
  migrate(config);
  return config;
}

}  // namespace opmux
