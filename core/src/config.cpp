#include "config.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "common.hpp"
#include "names.hpp"
#include "text_file.hpp"
#include "threads.hpp"

namespace opmux {
namespace {

constexpr int64_t kFormatVersion = 1;
constexpr int64_t kMaxBytes = 1 << 20;
/// toml++ recurses once per part of a dotted key, so one endless line could exhaust the stack.
constexpr int64_t kMaxDotsInALine = 1000;

/// One key of the file and its value.
class Entry {
 public:
  Entry(const std::string& file, std::string_view key, const toml::node& node, std::string section)
      : file_(file), key_(key), node_(node), section_(std::move(section)) {}

  const std::string& key() const { return key_; }
  std::string where() const { return text(file_, ":", node_.source().begin.line); }

  template <class... Pieces>
  [[noreturn]] void reject(const Pieces&... pieces) const {
    raise(ErrorKind::File, where(), ": '", key_, "'", section_, pieces...);
  }

  [[noreturn]] void reject_key(const std::vector<std::string>& known) const {
    raise(ErrorKind::File, where(), ": unknown key '", key_, "'", section_,
          suggestion_or_choices(key_, known));
  }

  int64_t integer(int64_t lowest, int64_t highest) const {
    // A float that is whole, such as 1e6, is taken too.
    const std::optional<int64_t> value = node_.is_number() ? node_.value<int64_t>() : std::nullopt;
    if (!value) reject(" must be a whole number, without quotes");
    if (*value < lowest || *value > highest)
      reject(" must be from ", lowest, " to ", highest, ", not ", *value);
    return *value;
  }

  bool boolean() const {
    if (!node_.is_boolean()) reject(" must be true or false, without quotes");
    return node_.as_boolean()->get();
  }

  std::string string() const {
    if (!node_.is_string()) reject(" must be text in quotes");
    return node_.as_string()->get();
  }

  /// A single value counts as a list of one.
  std::vector<Entry> items() const {
    if (!node_.is_array()) return {*this};
    std::vector<Entry> items;
    for (const toml::node& item : *node_.as_array())
      items.emplace_back(file_, key_, item, section_);
    return items;
  }

  std::vector<std::string> strings() const {
    std::vector<std::string> strings;
    for (const Entry& item : items()) strings.push_back(item.string());
    if (strings.empty()) reject(" must not be an empty list");
    return strings;
  }

  /// The text as a name that `parse` knows.
  template <class Parse>
  auto named(Parse parse) const {
    const std::string name = string();
    try {
      return parse(name);
    } catch (const Error& error) {
      reject(": ", error.what());
    }
  }

  std::string option_text() const {
    if (node_.is_boolean()) return text(boolean());
    if (node_.is_integer()) return text(node_.as_integer()->get());
    if (node_.is_floating_point()) return text(node_.as_floating_point()->get());
    if (!node_.is_string()) reject(" must be text, a number, true or false");
    return string();
  }

  /// In the file's order, so that the first mistake is the one reported.
  std::vector<Entry> entries(const std::string& section) const {
    if (!node_.is_table()) reject(" must be a table, as in ", section);
    std::vector<std::pair<std::string_view, const toml::node*>> sorted;
    for (const auto& [key, node] : *node_.as_table()) sorted.emplace_back(key.str(), &node);
    std::ranges::stable_sort(sorted, {},
                             [](const auto& pair) { return pair.second->source().begin.line; });
    std::vector<Entry> entries;
    entries.reserve(sorted.size());
    for (const auto& [key, node] : sorted)
      entries.emplace_back(file_, key, *node, section.empty() ? "" : " in " + section);
    return entries;
  }

 private:
  const std::string& file_;
  std::string key_;
  const toml::node& node_;
  std::string section_;
};

std::string read_folder(const Entry& entry, const std::string& file) {
  std::string written = entry.string();
  const char* home = std::getenv("HOME");
  if (home != nullptr && written.starts_with("~/")) written.replace(0, 1, home);
  std::error_code error;
  const std::filesystem::path folder =
      std::filesystem::absolute(file, error).parent_path() / written;
  if (!std::filesystem::is_directory(folder, error))
    entry.reject(": there is no folder ", folder.string());
  return folder.string();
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
      route.dtypes = {};
      for (const Entry& item : entry.items()) route.dtypes = route.dtypes | item.named(parse_dtype);
      if (route.dtypes.empty()) entry.reject(" must not be an empty list");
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

toml::table parse_file(const std::string& file) {
  std::string content;
  try {
    content = read_text_file(file, kMaxBytes);
  } catch (const std::invalid_argument& reason) {
    raise(ErrorKind::File, "cannot read the config ", file, ": ", reason.what());
  }
  std::vector<std::string_view> lines;
  for (std::string_view rest = content; !rest.empty();) {
    lines.push_back(rest.substr(0, rest.find('\n')));
    rest.remove_prefix(std::min(rest.size(), lines.back().size() + 1));
    if (std::ranges::count(lines.back(), '.') > kMaxDotsInALine) {
      raise(ErrorKind::File, file, ":", lines.size(), ": a line may have at most ", kMaxDotsInALine,
            " dots");
    }
  }
  try {
    return toml::parse(content, file);
  } catch (const toml::parse_error& error) {
    constexpr size_t kLongestQuote = 120;
    const size_t line = error.source().begin.line;
    const std::string_view quote = line >= 1 && line <= lines.size() ? trim(lines[line - 1]) : "";
    raise(ErrorKind::File, file, ":", line, ": ", error.description(),
          ", in: ", quote.substr(0, kLongestQuote));
  }
}

}  // namespace

Config read_config(const std::string& file) {
  const toml::table root = parse_file(file);
  const std::vector<Entry> entries = Entry(file, "", root, "").entries("");
  for (const Entry& entry : entries) {
    if (entry.key() == "version" && entry.integer(1, INT64_MAX) > kFormatVersion) {
      entry.reject(": the file needs a newer opmux; this one reads version ", kFormatVersion);
    }
  }
  Config config;
  for (const Entry& entry : entries) {
    if (entry.key() == "plugin_dirs") {
      for (const Entry& item : entry.items()) config.plugin_dirs.push_back(read_folder(item, file));
    } else if (entry.key() == "threads") {
      config.threads = static_cast<int>(entry.integer(1, kMaxThreads));
    } else if (entry.key() == "plugins") {
      config.plugins = read_plugins(entry);
    } else if (entry.key() == "route") {
      for (const Entry& table : entry.items()) config.routes.push_back(read_route(table));
    } else if (entry.key() != "version") {
      entry.reject_key({"version", "plugin_dirs", "threads", "plugins", "route"});
    }
  }
  return config;
}

}  // namespace opmux
