// The config file. Each `where` is "FILE:LINE", for the mistakes that show only once plugins are
// loaded.
#pragma once

#include <cstdint>
#include <opmux/dtype.hpp>
#include <opmux/precision.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace opmux {

using PluginOptions = std::vector<std::pair<std::string, std::string>>;

struct PluginConfig {
  std::string name;
  std::optional<std::int32_t> priority;
  bool enabled = true;
  PluginOptions options;
  std::string where;
  std::string options_where;
};

struct RouteConfig {
  std::vector<std::string> ops;  ///< globs; none means every op
  DTypeSet dtypes = kEveryDType;
  std::optional<std::int32_t> device_type;
  std::int64_t min_elements = 0;
  std::int64_t max_elements = INT64_MAX;
  std::vector<std::string> use;
  std::string where;
  std::string ops_where;
  std::string use_where;
};

struct Config {
  std::vector<std::string> plugin_dirs;
  std::vector<std::string> plugin_files;
  int threads = 0;
  bool host_fallback = false;
  bool device_graphs = true;
  std::int64_t device_cache_bytes = std::int64_t{4} << 30;  ///< for each device
  std::string subgraph_cache;  ///< a folder, which need not exist; empty for none
  /// Kernels that declare any other profile are left out.
  Precision allowed_precision = kEveryProfile;
  std::vector<PluginConfig> plugins;
  std::vector<RouteConfig> routes;
};

/// `content` is the text of `file`. Throws a File error that gives the file, the line and the key.
Config parse_config(const std::string& content, const std::string& file);

}  // namespace opmux
