// The Runtime's answers about its plugins, its ops and its routing.
#include <algorithm>
#include <opmux/runtime.hpp>

#include "base/names.hpp"
#include "call/runtime_state.hpp"
#include "memory/stream.hpp"
#include "plugins/own_op.hpp"

namespace opmux {
namespace {

/// What the plugin's kernel for the op declares, or else its kernels for the main parts.
Precision precision_of(const Plugin& plugin, const OpDef& op, DType dtype,
                       std::int32_t device_type) {
  if (const Kernel* whole = plugin.kernel_for(op, dtype, device_type)) return whole->precision;
  Precision all;
  for (const OpDef* part : op.main_parts) {
    if (const Kernel* kernel = plugin.kernel_for(*part, op.dtype_of(*part, dtype), device_type))
      all = all | kernel->precision;
  }
  return all;
}

OpInfo::Support support_of(const Plugin& plugin, const OpDef& op) {
  using Relaxed = OpInfo::Support::Relaxed;
  OpInfo::Support support{plugin.name(), {}};
  for (const DType dtype : kDTypes) {
    Precision precision;
    for (const std::int32_t type : plugin.info.kernel_devices) {
      const Kernel* kernel = plugin.kernel_for(op, dtype, type);
      if (kernel == nullptr) continue;
      support.dtypes = support.dtypes | dtype;
      precision = precision | kernel->precision;
    }
    if (precision.is_strict()) continue;
    const auto same = std::ranges::find(support.relaxed, precision, &Relaxed::precision);
    if (same == support.relaxed.end()) {
      support.relaxed.push_back({dtype, precision});
    } else {
      same->dtypes = same->dtypes | dtype;
    }
  }
  return support;
}

OpInfo info_of(const OpDef& op, const Plugins& plugins) {
  OpInfo info;
  info.name = op.name();
  info.schema = op.schema.text;
  info.kind = op.kind;
  for (const Parameter& parameter : op.schema.parameters) {
    info.arguments.push_back({parameter.name, parameter.type_name, parameter.default_text,
                              parameter.keyword_only, parameter.mutated});
  }
  for (const Parameter& result : op.schema.returns) info.returns.push_back(result.type_name);
  if (!op.out_name.empty()) {
    info.out_form = {op.out_name, out_schema(op.schema, op.out_name, op.out_arguments)};
  }
  if (!op.in_place_name.empty()) {
    info.in_place_form = {op.in_place_name, in_place_schema(op.schema, op.in_place_name)};
  }
  info.outputs = op.out_arguments;
  info.registered_as = op.kernel_op->name();
  for (const OpDef* part : op.main_parts) info.main_parts.push_back(part->name());
  info.dtypes = op.dtypes;
  info.elementwise = op.is_elementwise;
  info.random = op.is_random;
  const Contract& contract = op.kernel_op->kernel_contract;
  info.contract = {std::string(contract.given), std::string(contract.must_check)};
  if (op.own) info.own = op.own->info;
  for (const Plugin* plugin : by_priority(plugins)) {
    if (OpInfo::Support support = support_of(*plugin, op); !support.dtypes.empty())
      info.plugins.push_back(std::move(support));
  }
  return info;
}

std::string main_parts_of(const OpDef& op, const Plugin& plugin, DType dtype,
                          std::int32_t device_type) {
  std::vector<std::string> names;
  for (const OpDef* part : op.main_parts) {
    if (plugin.kernel_for(*part, op.dtype_of(*part, dtype), device_type) != nullptr)
      names.push_back(part->name());
  }
  return join(names);
}

std::string reason_for(const Plugin& plugin, const Route& route, const OpDef& op, DType dtype,
                       const std::string& chosen) {
  const Ranking& ranking = *route.ranking;
  if (!plugin.is_loaded()) return text(name_of(plugin.info.status), ": ", plugin.info.reason);
  const bool whole = plugin.kernel_for(op, dtype, ranking.device_type) != nullptr;
  const std::string parts = main_parts_of(op, plugin, dtype, ranking.device_type);
  if (!whole && parts.empty()) {
    if (const std::string cause = why_left_out(plugin, op, dtype); !cause.empty())
      return "its " + cause;
    const DTypeSet others = plugin.dtypes_for(op, ranking.device_type);
    if (std::ranges::count(plugin.info.kernel_devices, ranking.device_type) == 0)
      return "it has no kernels for this device";
    if (others.empty()) return "it did not register this op";
    return text("it has no kernel for ", dtype, ", only for ", others);
  }
  if (std::ranges::count(ranking.plugins, &plugin) == 0)
    return "it is left out by " + ranking.source;
  const std::string rank = text(
      "by ", ranking.source, ranking.source == "priority" ? text(" ", plugin.info.priority) : "");
  const std::string work = whole ? "" : "; it has the main part " + parts;
  if (plugin.name() == chosen) return text("chosen: it is first ", rank, work);
  return text("it ranks below ", chosen, " ", rank, ", and is tried if those above decline",
              plugin.is_last_resort ? " as unsupported" : "", work);
}

int64_t declines_of(const Plugin& plugin, const OpDef& op, DType dtype) {
  int64_t count = 0;
  for (const std::int32_t type : plugin.info.kernel_devices) {
    if (const Kernel* kernel = plugin.kernel_for(op, dtype, type)) count += kernel->declines;
  }
  return count;
}

}  // namespace

std::vector<OpInfo> builtin_ops() {
  std::vector<OpInfo> infos;
  for (const OpDef* op : OpTable::builtin().all()) infos.push_back(info_of(*op, {}));
  return infos;
}

std::vector<PluginInfo> Runtime::plugins() const {
  std::vector<PluginInfo> infos;
  for (const Plugin* plugin : by_priority(state_->plugins)) infos.push_back(plugin->info);
  return infos;
}

std::vector<OpInfo> Runtime::ops(std::string_view glob) const {
  std::vector<OpInfo> infos;
  for (const OpDef* op : state_->ops.match(glob)) infos.push_back(info_of(*op, state_->plugins));
  if (infos.empty())
    raise(ErrorKind::Usage, "'", glob, "' matches no op", state_->ops.suggest(glob));
  return infos;
}

OpInfo Runtime::op(std::string_view name) const {
  return info_of(*state_->ops.resolve(name).front().op, state_->plugins);
}

Explanation Runtime::explain(std::string_view name, DType dtype, int64_t elements,
                             Device device) const {
  const OpDef& op = *state_->ops.resolve(name).front().op;
  if (op.promotes_to_float && is_integral(dtype)) dtype = DType::Float32;
  const Route& route = state_->router_for(device).route(op, dtype, [&] { return elements; });
  Explanation explanation{op.name(), dtype, {}, describe(route), {}};
  if (!route.kernels.empty()) {
    explanation.chosen = route.kernels.front()->plugin->name();
  } else if (route.parts_plugin != nullptr) {
    explanation.chosen = route.parts_plugin->name();
  } else if (!op.dtypes.contains(dtype)) {
    explanation.summary = text("the op does not take ", dtype, "; it takes ", op.dtypes);
  } else if (op.kind != OpKind::Kernel && op.main_parts.empty()) {
    explanation.chosen = "core";
    explanation.summary = "core answers it, with no kernel of its own";
  } else {
    explanation.summary = why_no_kernel(state_->plugins, route, op, dtype);
  }
  std::vector<const Plugin*> order = route.ranking->plugins;
  for (const Plugin* plugin : by_priority(state_->plugins)) {
    if (std::ranges::count(order, plugin) == 0) order.push_back(plugin);
  }
  std::ranges::stable_partition(order, [&](const Plugin* plugin) {
    return plugin == route.parts_plugin ||
           std::ranges::count(route.kernels, plugin, &Kernel::plugin) > 0;
  });
  for (const Plugin* plugin : order) {
    std::string reason = reason_for(*plugin, route, op, dtype, explanation.chosen);
    Precision precision = precision_of(*plugin, op, dtype, route.ranking->device_type);
    if (!precision.is_strict()) reason += "; it declares " + join(names_of(precision));
    const auto left_out = plugin->left_out.find(slot_of(*op.kernel_op, dtype));
    if (precision.is_strict() && left_out != plugin->left_out.end()) precision = left_out->second;
    explanation.candidates.push_back({plugin->name(), std::move(reason), precision});
  }
  return explanation;
}

std::vector<Fallback> Runtime::fallbacks() const {
  std::vector<Fallback> fallbacks;
  const std::vector<const Plugin*> plugins = by_priority(state_->plugins);
  for (const OpDef* defined : state_->ops.all()) {
    const OpDef& op = *defined;
    if (op.kernel_op != &op) continue;
    for (const DType dtype : kDTypes) {
      for (const Plugin* plugin : plugins) {
        if (const int64_t count = declines_of(*plugin, op, dtype); count > 0)
          fallbacks.push_back({op.name(), dtype, plugin->name(), count});
      }
      for (const Router& router : state_->routers) {
        const int64_t count =
            router.provider() == nullptr ? 0 : router.host_trips(op, dtype).load();
        if (count > 0)
          fallbacks.push_back({op.name(), dtype, router.provider()->name(), count, true});
      }
    }
  }
  return fallbacks;
}

}  // namespace opmux
