#include "plugins/loader.hpp"

#include <dirent.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <opmux/detail/python_plugins.hpp>
#include <set>

#include "base/names.hpp"
#include "plugins/graphs/graph_backend.hpp"
#include "plugins/library.hpp"

namespace opmux {
namespace {

namespace fs = std::filesystem;

/// In the order of their names, so that nothing depends on the file system's.
std::vector<fs::path> libraries_in(const fs::path& folder, const Log& log) {
  std::vector<fs::path> files;
  // libstdc++'s directory_iterator ends the process when memory runs out.
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) {
    const std::string cause = std::generic_category().message(errno);
    log.write(OPMUX_LOG_WARNING, text("cannot look for plugins in ", folder.string(), ": ", cause));
    return files;
  }
  while (const dirent* entry = readdir(listing.get())) {
    if (fs::path(entry->d_name).extension() == ".so") files.push_back(folder / entry->d_name);
  }
  std::ranges::sort(files);
  return files;
}

bool is_passed_over(Plugin& plugin, const Settings& settings) {
  plugin.passed_over = settings.may_load && !settings.may_load(plugin.info);
  if (plugin.passed_over) plugin.info.reason = "it was passed over";
  return plugin.passed_over;
}

/// Leaves the plugin disabled, with its descriptor, unless its name is taken.
void name_after(const opmux_plugin& descriptor, const Plugins& plugins, Plugin& plugin) {
  plugin.info.name = descriptor.name;
  plugin.info.version = descriptor.version == nullptr ? "" : descriptor.version;
  plugin.info.priority = descriptor.priority;
  if (const Plugin* first = find_plugin(plugins, descriptor.name)) {
    plugin.info.reason = text("a plugin of the same name, '", first->name(),
                              "', was already found in ", first->info.path);
    return;
  }
  plugin.descriptor = &descriptor;
  plugin.info.status = PluginStatus::Disabled;
}

/// A Python plugin that is given as an object has such a name in place of a path.
bool is_python_object(std::string_view path) {
  return path.starts_with('<') && path.ends_with('>') && detail::python_loader() != nullptr;
}

/// The last of `plugins` stands for the file. Any further plugin in that file is added.
void identify_python(Plugins& plugins) {
  const PluginInfo file = plugins.back().info;
  require(detail::python_loader() != nullptr,
          "a Python file needs opmux's Python package: run `python -m opmux` in place of `opmux`");
  for (const auto& found : detail::python_loader()->open(file.path)) {
    if (plugins.back().python) plugins.emplace_back().info = file;
    plugins.back().python = found;
    name_after(found->descriptor(), plugins, plugins.back());
  }
}

/// Leaves the last of `plugins` disabled, with its descriptor, or else rejected.
void identify(Plugins& plugins) {
  Plugin& plugin = plugins.back();
  const std::string& path = plugin.info.path;
  try {
    if (detail::is_python_file(path) || is_python_object(path)) return identify_python(plugins);
    name_after(open_plugin(path), plugins, plugin);
  } catch (const NotAPlugin& reason) {
    plugin.info.reason = reason.what();
  } catch (const std::invalid_argument& reason) {
    plugin.info.reason = reason.what();
    plugin.info.is_broken = true;
  }
}

bool is_among(const std::vector<std::string>& names, const Plugins& plugins, const Plugin& plugin) {
  return std::ranges::any_of(
      names, [&](const std::string& name) { return find_plugin(plugins, name) == &plugin; });
}

/// Why the plugin is not to be started, or nothing.
std::string why_disabled(const Plugins& plugins, const Plugin& plugin, const Settings& settings,
                         const PluginConfig* config) {
  if (plugin.only_references) return {};
  if (!settings.backends.empty()) {
    if (is_among(settings.backends, plugins, plugin)) return {};
    return "it is not among the chosen backends (" + join(settings.backends) + ")";
  }
  if (config == nullptr || config->enabled) return {};
  return text(config->where, " sets enabled = false");
}

void start_if_wanted(const Plugins& plugins, Plugin& plugin, const Settings& settings,
                     const Log& log, OpTable& table) {
  plugin.only_references = is_among(settings.references, plugins, plugin);
  const PluginConfig* config = nullptr;
  for (const PluginConfig& entry : settings.config.plugins) {
    if (find_plugin(plugins, entry.name) == &plugin) config = &entry;
  }
  if (config != nullptr && config->priority) plugin.info.priority = *config->priority;
  plugin.info.reason = why_disabled(plugins, plugin, settings, config);
  if (!plugin.info.reason.empty() || is_passed_over(plugin, settings)) return;
  plugin.is_last_resort = plugin.info.priority <= 0 && !settings.always_allow_slower;
  plugin.allowed_precision = settings.config.allowed_precision;
  plugin.start(config == nullptr ? PluginOptions() : config->options, log, table);
  if (plugin.graphs && plugin.graphs->api.priority != 0 && (config == nullptr || !config->priority))
    plugin.info.priority = plugin.graphs->api.priority;
  plugin.info.is_broken = plugin.info.status == PluginStatus::Rejected;
  if (plugin.info.is_broken && config != nullptr && !config->options.empty()) {
    raise(ErrorKind::File, config->options_where, ": 'options' in [plugins.", config->name,
          "]: ", plugin.info.reason);
  }
}

/// Whether the backends, or a route that applies, ask for the plugin by its name.
bool is_chosen(const Plugins& plugins, const Plugin& plugin, const Settings& settings) {
  if (!settings.backends.empty()) return is_among(settings.backends, plugins, plugin);
  return std::ranges::any_of(settings.config.routes, [&](const RouteConfig& route) {
    return is_among(route.use, plugins, plugin);
  });
}

/// Other backends never stand in, unnoticed, for a plugin that the user asked for.
void report_failure(const Plugins& plugins, const Plugin& plugin, const Settings& settings,
                    const Log& log) {
  const PluginInfo& info = plugin.info;
  if (info.status == PluginStatus::Unavailable && info.is_named && settings.require_named_plugins)
    raise(ErrorKind::File, "the plugin ", info.path, " is unavailable: ", info.reason);
  if (info.status != PluginStatus::Rejected) return;
  const std::string message = text("the plugin ", info.path, " was rejected: ", info.reason);
  if (settings.require_named_plugins && (info.is_named || is_chosen(plugins, plugin, settings)))
    raise(ErrorKind::File, message);
  log.write(OPMUX_LOG_WARNING, message);
}

void check_names(const Settings& settings, const Plugins& plugins) {
  for (const std::string& name : settings.backends) {
    if (find_plugin(plugins, name) == nullptr && !any_passed_over(plugins))
      raise(ErrorKind::Usage, unknown_plugin(plugins, name));
  }
  for (const PluginConfig& entry : settings.config.plugins) {
    if (find_plugin(plugins, entry.name) != nullptr || any_passed_over(plugins)) continue;
    raise(ErrorKind::File, entry.where, ": [plugins.", entry.name,
          "]: ", unknown_plugin(plugins, entry.name));
  }
}

}  // namespace

void load_plugins(const Settings& settings, const Log& log, OpTable& table, Plugins& plugins) {
  std::set<fs::path> seen;
  const auto add = [&](const fs::path& file, bool is_named) {
    // Absolute, or dlopen would search the system's folders for a bare name.
    std::error_code error;
    fs::path path = fs::weakly_canonical(fs::absolute(file, error), error);
    if (error || is_python_object(file.native())) path = file;
    if (!seen.insert(path).second) return;
    Plugin& plugin = plugins.emplace_back();
    plugin.info.path = path.string();
    plugin.info.name = path.filename().string();
    plugin.info.is_named = is_named;
    if (is_passed_over(plugin, settings)) return;
    const size_t first = plugins.size() - 1;
    identify(plugins);
    for (size_t i = first; i < plugins.size(); ++i)
      report_failure(plugins, plugins[i], settings, log);
  };
  for (const std::string& file : settings.load) add(file, true);
  for (const std::string& file : settings.config.plugin_files) add(file, true);
  if (const detail::PythonLoader* python = detail::python_loader()) {
    for (const std::string& file : python->installed()) add(file, false);
  }
  std::vector<fs::path> folders(settings.plugin_dirs.begin(), settings.plugin_dirs.end());
  folders.push_back(installed_plugin_folder());
  for (const fs::path& folder : folders) {
    for (const fs::path& file : libraries_in(folder, log)) add(file, false);
  }
  check_names(settings, plugins);

  for (Plugin& plugin : plugins) {
    if (plugin.descriptor == nullptr) continue;
    start_if_wanted(plugins, plugin, settings, log, table);
    report_failure(plugins, plugin, settings, log);
    log.write(OPMUX_LOG_INFO, text(plugin.name(), " is ", name_of(plugin.info.status), ": ",
                                   plugin.is_loaded() ? plugin.info.path : plugin.info.reason));
    for (const std::string& skipped : plugin.info.skipped) {
      log.write(OPMUX_LOG_WARNING, text(plugin.name(), ": skipped ", skipped));
    }
  }
}

}  // namespace opmux
