// What the subcommands' shared options mean.
#include <algorithm>
#include <cstdlib>

#include "commands.hpp"
#include "files.hpp"
#include "support/text_file.hpp"

namespace opmux::cli {

void Common::read_config() {
  const char* variable = std::getenv("OPMUX_CONFIG");
  const std::string file = options.config.value_or(variable == nullptr ? "" : variable);
  options.config = file.empty() ? file : claim_input(file);
  if (!file.empty()) options.config_text = read_text_file(*options.config, "the config");
}

Runtime Common::runtime() const {
  Runtime made(options);
  for (const PluginInfo& plugin : made.plugins()) claim_input(plugin.path);
  if (!device.empty()) made.require_device(device);
  return made;
}

DTypeSet Selection::dtype_set(DTypeSet otherwise) const {
  DTypeSet set;
  for (const std::string& name : dtypes) set = set | parse_dtype(name);
  return dtypes.empty() ? otherwise : set;
}

std::vector<std::string> Selection::plugin_names(const Runtime& runtime) const {
  std::vector<std::string> names;
  for (const std::string& name : plugins) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  for (const PluginInfo& plugin : runtime.plugins()) {
    if (plugins.empty() && plugin.status == PluginStatus::Loaded) names.push_back(plugin.name);
  }
  return names;
}

std::vector<std::string> Selection::plugins_on(const Runtime& runtime, Device device) const {
  std::vector<std::string> names = plugin_names(runtime);
  for (const PluginInfo& plugin : runtime.plugins()) {
    if (plugins.empty() && plugin.status == PluginStatus::Loaded &&
        std::ranges::count(plugin.kernel_devices, device.type) == 0)
      std::erase(names, plugin.name);
  }
  return names;
}

std::vector<OpInfo> Selection::op_infos(const Runtime& runtime) const {
  if (ops.empty()) return runtime.ops();
  std::vector<OpInfo> infos;
  for (const std::string& glob : ops) {
    for (const OpInfo& op : runtime.ops(glob)) {
      if (std::ranges::count(infos, op.name, &OpInfo::name) == 0) infos.push_back(op);
    }
  }
  return infos;
}

}  // namespace opmux::cli
