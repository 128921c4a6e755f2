// opmux plugins
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "output.hpp"

namespace opmux::cli {

int list_plugins(const Common& common) {
  Common lenient = common;
  lenient.options.require_named_plugins = false;
  Json described = Json::array();
  std::vector<std::vector<std::string>> rows{{"name", "status", "priority", "path", "reason"}};
  for (const PluginInfo& plugin : lenient.runtime().plugins()) {
    described.push_back({{"name", plugin.name},
                         {"path", plugin.path},
                         {"priority", plugin.priority},
                         {"status", name_of(plugin.status)},
                         {"reason", plugin.reason},
                         {"version", plugin.version},
                         {"device", plugin.device.empty() ? Json() : Json(plugin.device)},
                         {"skipped", plugin.skipped}});
    const bool rejected = plugin.status == PluginStatus::Rejected;
    rows.push_back({plugin.name, text(name_of(plugin.status)),
                    rejected ? "-" : text(plugin.priority), plugin.path, plugin.reason});
  }
  common.json ? print_json({{"plugins", described}}) : print_table(rows);
  return kFine;
}

}  // namespace opmux::cli
