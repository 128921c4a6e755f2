#include "plugins/plugin.hpp"

#include <algorithm>
#include <tuple>

#include "names.hpp"
#include "plugins/host.hpp"

namespace opmux {
namespace {

size_t key_of(const OpDef& op, DType dtype) {
  return (op.kernel_op->index * kDTypes.size()) + static_cast<size_t>(dtype);
}

/// The op that `entry` can serve. Throws the reason if there is none.
const OpDef& op_served_by(const opmux_kernel& entry) {
  const OpTable& table = OpTable::builtin();
  const OpForm* form = table.find(entry.op);
  if (form == nullptr) fail("unknown op", table.suggest(entry.op));
  const OpDef& op = *form->op;
  require(form->form == Form::Functional && op.kernel_op == &op, "register ", op.kernel_op->name(),
          ", which serves this form too");
  require(op.kind == OpKind::Kernel || !op.out_arguments.empty(),
          "it may return a view, so core answers it");
  require(op.may_run_whole, "it needs more than a kernel can see; register its parts");
  require(entry.run != nullptr, "its function is null");
  require(entry.device_type == OPMUX_DEVICE_CPU, "no plugin provides device type ",
          entry.device_type);
  require(!(DTypeSet(entry.dtypes) & op.dtypes).empty(),
          "it has none of the op's dtypes: ", op.dtypes);
  return op;
}

}  // namespace

Plugin::~Plugin() {
  if (started_ && descriptor->destroy != nullptr) descriptor->destroy(instance);
}

void Plugin::start(const PluginOptions& options, const Log& log) {
  std::vector<opmux_option> entries;
  for (const auto& [key, value] : options) entries.push_back({key.c_str(), value.c_str()});
  opmux_context context(*this, log);
  context.registering = this;
  opmux_status status = OPMUX_FAILED;
  try {
    status = descriptor->create(&kHost, &context, entries.data(), std::ssize(entries), &instance);
  } catch (...) {
    report_escaped_exception(context);
  }
  started_ = status == OPMUX_OK;
  if (started_) {
    info.status = PluginStatus::Loaded;
    return;
  }
  kernels_.clear();
  info.status = status == OPMUX_UNSUPPORTED ? PluginStatus::Unavailable : PluginStatus::Rejected;
  info.reason = context.reason();
}

void Plugin::add_kernel(const opmux_kernel* entry) {
  if (entry == nullptr || entry->struct_size < sizeof(opmux_kernel) || entry->op == nullptr) {
    info.skipped.emplace_back("a registration lacks its struct_size or its op");
    return;
  }
  try {
    const OpDef& op = op_served_by(*entry);
    const DTypeSet repeated = DTypeSet(entry->dtypes) & dtypes_for(op);
    require(repeated.empty(), "it is already registered for ", repeated);
    for (const DType dtype : kDTypes) {
      if (!(DTypeSet(entry->dtypes) & op.dtypes).contains(dtype)) continue;
      Kernel& kernel = kernels_[key_of(op, dtype)];
      kernel.run = entry->run;
      kernel.data = entry->data;
      kernel.takes =
          entry->takes & (OPMUX_TAKES_STRIDES | OPMUX_TAKES_MIXED_DTYPES | OPMUX_TAKES_ALIASING);
      kernel.dtype = dtype;
      kernel.plugin = this;
    }
  } catch (const std::invalid_argument& reason) {
    info.skipped.push_back(text(entry->op, ": ", reason.what()));
  }
}

const Kernel* Plugin::kernel_for(const OpDef& op, DType dtype) const {
  const auto found = kernels_.find(key_of(op, dtype));
  return found == kernels_.end() ? nullptr : &found->second;
}

DTypeSet Plugin::dtypes_for(const OpDef& op) const {
  DTypeSet dtypes;
  for (const DType dtype : kDTypes) {
    if (kernel_for(op, dtype) != nullptr) dtypes = dtypes | dtype;
  }
  return dtypes;
}

const Plugin* find_plugin(const Plugins& plugins, std::string_view name) {
  const std::string wanted = lower_case(trim(name));
  const auto found = std::ranges::find_if(plugins, [&](const Plugin& plugin) {
    return plugin.descriptor != nullptr && lower_case(plugin.name()) == wanted;
  });
  return found == plugins.end() ? nullptr : &*found;
}

std::string unknown_plugin(const Plugins& plugins, std::string_view name) {
  std::vector<std::string> known;
  for (const Plugin& plugin : plugins) {
    if (plugin.descriptor != nullptr) known.push_back(plugin.name());
  }
  return text("unknown plugin '", name, "'", suggestion_or_choices(name, known));
}

std::vector<const Plugin*> by_priority(const Plugins& plugins) {
  std::vector<const Plugin*> sorted;
  for (const Plugin& plugin : plugins) sorted.push_back(&plugin);
  std::ranges::stable_sort(sorted, {}, [](const Plugin* plugin) {
    return std::tuple(plugin->info.status, -int64_t{plugin->info.priority},
                      std::string_view(plugin->name()));
  });
  return sorted;
}

}  // namespace opmux
