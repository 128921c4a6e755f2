#include "plugins/router.hpp"

#include <algorithm>

#include "base/names.hpp"

namespace opmux {
namespace {

/// A call tries these one by one, and the table holds a route for each.
constexpr size_t kMostSizeRanges = 256;

void append_once(std::vector<const Plugin*>& plugins, const Plugin* plugin) {
  if (plugin != nullptr && std::ranges::count(plugins, plugin) == 0) plugins.push_back(plugin);
}

Ranking ranking_without_rules(const Plugins& plugins, const Settings& settings) {
  if (settings.backends.empty()) return {by_priority(plugins), "priority"};
  Ranking ranking{{}, "the chosen backends"};
  for (const std::string& name : settings.backends)
    append_once(ranking.plugins, find_plugin(plugins, name));
  for (const std::string& name : settings.references)
    append_once(ranking.plugins, find_plugin(plugins, name));
  return ranking;
}

/// A plugin's own ops are known only while it is loaded.
bool may_name_absent_ops(const std::string& glob, const RouteConfig& rule, const Plugins& plugins) {
  const auto is_absent = [&](const std::string& name) {
    const Plugin* plugin = find_plugin(plugins, name);
    return plugin == nullptr ? any_passed_over(plugins) : !plugin->is_loaded();
  };
  return glob.find("::") != std::string::npos && !glob.starts_with("aten::") &&
         !glob.starts_with("opmux::") && std::ranges::any_of(rule.use, is_absent);
}

/// Whether the rule's globs name each op, by its index.
std::vector<bool> ops_named_by(const RouteConfig& rule, const OpTable& table,
                               const Plugins& plugins, Matches& known) {
  std::vector<bool> named(table.all().size(), rule.ops.empty());
  for (const std::string& glob : rule.ops) {
    std::vector<const OpDef*>& ops = known[glob];
    if (ops.empty()) ops = table.match(glob);
    if (ops.empty() && !may_name_absent_ops(glob, rule, plugins)) {
      raise(ErrorKind::File, rule.ops_where, ": 'op' in [[route]]: '", glob, "' matches no op",
            table.suggest(glob));
    }
    for (const OpDef* op : ops) named[op->index] = true;
  }
  return named;
}

/// A rule that names no device is about those that its plugins have kernels for.
bool is_about(const RouteConfig& rule, const std::vector<const Plugin*>& used,
              std::int32_t device_type) {
  if (rule.device_type) return rule.device_type == device_type;
  std::vector<std::int32_t> types;
  for (const Plugin* plugin : used)
    std::ranges::copy(plugin->info.kernel_devices, std::back_inserter(types));
  return types.empty() ? device_type == OPMUX_DEVICE_CPU
                       : std::ranges::count(types, device_type) > 0;
}

}  // namespace

Route make_route(const Ranking& ranking, const OpDef& op, DType dtype) {
  Route route{&ranking, {}, nullptr};
  for (const Plugin* plugin : ranking.plugins) {
    const auto has = [&](const OpDef* part) {
      return plugin->kernel_for(*part, op.dtype_of(*part, dtype), ranking.device_type) != nullptr;
    };
    if (!plugin->is_last_resort && std::ranges::any_of(op.main_parts, has))
      route.tuned_parts_plugins.push_back(plugin);
  }
  for (const Plugin* plugin : ranking.plugins) {
    if (const Kernel* kernel = plugin->kernel_for(op, dtype, ranking.device_type))
      route.kernels.push_back(kernel);
    for (const OpDef* part : op.main_parts) {
      const Kernel* kernel =
          plugin->kernel_for(*part, op.dtype_of(*part, dtype), ranking.device_type);
      if (kernel == nullptr) continue;
      if (route.parts_plugin == nullptr) route.parts_plugin = plugin;
      if (!kernel->yields_to_fusions) return route;
    }
  }
  return route;
}

std::string describe(const Route& route) {
  std::vector<std::string> names;
  names.reserve(route.kernels.size() + 1);
  for (const Kernel* kernel : route.kernels) names.push_back(kernel->plugin->name());
  if (route.parts_plugin != nullptr) names.push_back("in parts on " + route.parts_plugin->name());
  return text("by ", route.ranking->source, ": ", names.empty() ? "no kernel" : join(names));
}

std::string why_left_out(const Plugin& plugin, const OpDef& op, DType dtype) {
  std::vector<std::pair<const OpDef*, DType>> kernels{{op.kernel_op, dtype}};
  for (const OpDef* part : op.main_parts) kernels.emplace_back(part, op.dtype_of(*part, dtype));
  for (const auto& [one, routed] : kernels) {
    const auto found = plugin.left_out.find(slot_of(*one, routed));
    if (found == plugin.left_out.end()) continue;
    return text("kernel for ", one->name(), " declares ", join(names_of(found->second)),
                ", so the config's 'precision' leaves it out");
  }
  return {};
}

std::string why_no_kernel(const Plugins& plugins, const Route& route, const OpDef& op,
                          DType dtype) {
  const std::int32_t device_type = route.ranking->device_type;
  const std::string device = name_of(Device{device_type, 0});
  std::vector<std::string> allowed;
  for (const Plugin* plugin : route.ranking->plugins) {
    if (plugin->is_loaded()) allowed.push_back(plugin->name());
  }
  std::string message =
      text("no kernel for ", dtype,
           device_type == OPMUX_DEVICE_CPU ? "" : " on " + device.substr(0, device.find(':')),
           " in the plugins that are allowed by ", route.ranking->source, " (",
           allowed.empty() ? "none" : join(allowed), ")");
  for (const Plugin* plugin : by_priority(plugins)) {
    const DTypeSet dtypes = plugin->dtypes_for(op, device_type);
    if (!dtypes.empty()) message += text("; ", plugin->name(), " has ", dtypes);
    if (const std::string cause = why_left_out(*plugin, op, dtype); !cause.empty())
      message += text("; ", plugin->name(), "'s ", cause);
    if (!plugin->is_loaded())
      message += text("; ", plugin->name(), " is ", name_of(plugin->info.status));
  }
  return message;
}

Router::Router(const OpTable& table, const Plugins& plugins, const Settings& settings,
               std::int32_t device_type, const Plugin* provider)
    : table_(table),
      device_type_(device_type),
      provider_(provider),
      slots_(slot_count(table)),
      host_trips_(provider == nullptr ? 0 : slots_.size()) {
  Matches known;
  // Chosen backends beat the file, whose mistakes are still reported.
  for (const RouteConfig& rule : settings.config.routes)
    add_rule(plugins, rule, settings.backends.empty(), known);
  const Ranking& fallback = add_ranking(ranking_without_rules(plugins, settings));
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].otherwise.ranking != nullptr) continue;
    slots_[i].otherwise =
        make_route(fallback, *table.all()[i / kDTypes.size()], kDTypes[i % kDTypes.size()]);
  }
}

Ranking& Router::add_ranking(Ranking ranking) {
  ranking.device_type = device_type_;
  std::erase_if(ranking.plugins, [&](const Plugin* plugin) {
    return device_type_ == OPMUX_DEVICE_EXT && plugin != provider_ && plugin->device != nullptr;
  });
  return rankings_.emplace_back(std::move(ranking));
}

void Router::add_rule(const Plugins& plugins, const RouteConfig& rule, bool applies,
                      Matches& known) {
  const std::vector<bool> named = ops_named_by(rule, table_, plugins, known);
  std::vector<const Plugin*> used;
  for (const std::string& name : rule.use) {
    if (const Plugin* plugin = find_plugin(plugins, name)) {
      append_once(used, plugin);
    } else if (!any_passed_over(plugins)) {
      raise(ErrorKind::File, rule.use_where,
            ": 'use' in [[route]]: ", unknown_plugin(plugins, name));
    }
  }
  if (!applies || !is_about(rule, used, device_type_)) return;
  const Ranking& ranking = add_ranking(
      {used, "the route at " + rule.where, device_type_, rule.min_elements, rule.max_elements});
  const bool any_size = rule.min_elements == 0 && rule.max_elements == INT64_MAX;
  const auto is_named = [&](const OpDef* op) {
    return named[op->index] || named[op->kernel_op->index];
  };
  for (const OpDef* defined : table_.all()) {
    const OpDef& op = *defined;
    // A rule for a main part also decides whether the composite runs whole.
    if (!is_named(&op) && std::ranges::none_of(op.main_parts, is_named)) continue;
    for (const DType dtype : kDTypes) {
      Slot& slot = slots_[slot_of(op, dtype)];
      if (!rule.dtypes.contains(dtype) || slot.otherwise.ranking != nullptr) continue;
      if (!any_size && slot.by_size.size() == kMostSizeRanges) {
        raise(ErrorKind::File, rule.where, ": [[route]]: the limit is ", kMostSizeRanges,
              " routes with min_elements or max_elements for one op and dtype, and ", op.name(),
              " ", dtype, " has more");
      }
      Route route = make_route(ranking, op, dtype);
      route.binds_parts = is_named(&op);
      (any_size ? slot.otherwise : slot.by_size.emplace_back()) = std::move(route);
    }
  }
}

}  // namespace opmux
