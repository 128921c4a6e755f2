#include "plugins/plugin.hpp"

#include <opmux/host_threads.h>

#include <algorithm>
#include <opmux/detail/python_plugins.hpp>
#include <tuple>

#include "base/names.hpp"
#include "plugins/graphs/graph_backend.hpp"
#include "plugins/host.hpp"
#include "plugins/host_threads.hpp"
#include "plugins/own_op.hpp"
#include "support/fork.hpp"

namespace opmux {
namespace {

/// The op that `entry` can serve. Throws the reason if there is none.
const OpDef& op_served_by(const opmux_kernel& entry, const OpTable& table) {
  const OpForm* form = table.find(entry.op);
  if (form == nullptr) fail("unknown op", table.suggest(entry.op));
  const OpDef& op = *form->op;
  require(form->form == Form::Functional && op.kernel_op == &op, "register ", op.kernel_op->name(),
          ", which serves this form too");
  require(op.kind == OpKind::Kernel || !op.out_arguments.empty(),
          "it may return a view, so core answers it");
  require(op.may_run_whole, "it needs more than a kernel can see; register its parts");
  require(entry.run != nullptr, "its function is null");
  require(entry.device_type > 0, "its device type is ", entry.device_type);
  require(!(DTypeSet(entry.dtypes) & op.dtypes).empty(),
          "it has none of the op's dtypes: ", op.dtypes);
  return op;
}

/// Null if the plugin's device cannot capture. Throws the reason if its table cannot be used.
const opmux_capture_api* capture_of(const Plugin& plugin) {
  const auto* api = static_cast<const opmux_capture_api*>(
      plugin.descriptor->find_extension(plugin.instance.get(), OPMUX_EXTENSION_DEVICE_CAPTURE));
  if (api == nullptr) return nullptr;
  require(api->struct_size >= sizeof(opmux_capture_api), "its capture's struct_size is too small");
  require(api->begin != nullptr && api->end != nullptr && api->replay != nullptr &&
              api->release != nullptr && api->capture_id != nullptr,
          "one of its capture's functions is null");
  return api;
}

/// Marks the kernels of a plugin that has no threads of its own.
void admit_to_team(const Plugin& plugin, std::unordered_map<size_t, Kernel>& kernels) {
  const auto find = plugin.descriptor->find_extension;
  if (find == nullptr || find(plugin.instance.get(), OPMUX_EXTENSION_HOST_THREADS) == nullptr)
    return;
  for (auto& [slot, kernel] : kernels) kernel.takes |= kTakesTeam;
  if (plugin.graphs) plugin.graphs->uses_only_host_threads = true;
}

}  // namespace

std::uint64_t next_kernel_serial() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

void Plugin::start(const PluginOptions& options, const Log& log, OpTable& table) {
  const size_t op_count = table.all().size();
  std::vector<opmux_option> entries;
  for (const auto& [key, value] : options) entries.push_back({key.c_str(), value.c_str()});
  opmux_context context(name(), log);
  context.registering = this;
  context.table = &table;
  opmux_status status = OPMUX_FAILED;
  try {
    void* made = nullptr;
    status = python
                 ? python->create(kHost, &context, entries)
                 : descriptor->create(&kHost, &context, entries.data(), std::ssize(entries), &made);
    if (status == OPMUX_OK) {
      // In a forked child, `destroy` could wait for threads and locks that only the parent has.
      instance = {made, [destroy = descriptor->destroy, made_at = fork_depth()](void* done) {
                    if (destroy != nullptr && fork_depth() == made_at) destroy(done);
                  }};
      require(!context.lacked_memory, "out of memory");
      // A library may be newer than this host, but a Python plugin's skipped op is a mistake.
      require(!python || info.skipped.empty(), join(info.skipped, "; "));
      if (!only_references) find_device();
      if (!only_references) find_graphs(options, log, table);
      for (auto& [type, kernels] : kernels_) {
        info.kernel_devices.push_back(type);
        if (type == OPMUX_DEVICE_CPU) admit_to_team(*this, kernels);
      }
      info.status = PluginStatus::Loaded;
      return;
    }
  } catch (...) {
    status = report_escaped_exception(context);
  }
  graphs = nullptr;
  instance = nullptr;
  device = nullptr;
  capture = nullptr;
  info.device.clear();
  info.kernel_devices.clear();
  kernels_.clear();
  left_out.clear();
  own_ops_.clear();
  table.truncate(op_count);
  info.status = status == OPMUX_UNSUPPORTED ? PluginStatus::Unavailable : PluginStatus::Rejected;
  info.reason = context.reason();
}

void Plugin::find_device() {
  constexpr std::int32_t kMostDevices = 1024;
  if (descriptor->find_extension == nullptr) return;
  const auto* api = static_cast<const opmux_device_api*>(
      descriptor->find_extension(instance.get(), OPMUX_EXTENSION_DEVICE));
  if (api == nullptr) return;
  require(api->struct_size >= sizeof(opmux_device_api), "its device's struct_size is too small");
  const std::string kind = name_of(Device{api->type, 0});
  require(kind.ends_with(":0"), "it cannot provide the device ", kind);
  require(api->count >= 1 && api->count <= kMostDevices, "it claims ", api->count, " devices");
  require(api->allocate != nullptr && api->release != nullptr && api->create_stream != nullptr &&
              api->destroy_stream != nullptr && api->wait != nullptr &&
              api->synchronize != nullptr && api->upload != nullptr && api->download != nullptr &&
              api->copy != nullptr,
          "one of its device's functions is null");
  capture = capture_of(*this);
  device = api;
  info.device = kind.substr(0, kind.find(':'));
}

void Plugin::find_graphs(const PluginOptions& options, const Log& log, const OpTable& table) {
  if (descriptor->find_extension == nullptr) return;
  const auto* api = static_cast<const opmux_graph_api*>(
      descriptor->find_extension(instance.get(), OPMUX_EXTENSION_GRAPHS));
  if (api == nullptr) return;
  graphs = std::make_shared<GraphBackend>(*this, *api, options, log);
  for (const auto& [name, bits] : List<opmux_graph_op>(api->ops, api->op_count)) {
    require(name != nullptr, "one of its graphs' ops has no name");
    try {
      opmux_kernel entry{sizeof(opmux_kernel),
                         OPMUX_TAKES_STRIDES | graphs->precision().bits,
                         name,
                         bits,
                         run_as_graph,
                         nullptr,
                         api->device_type,
                         0};
      const OpDef& op = op_served_by(entry, table);
      require(!op.own || own_ops_.contains(&op), "unknown op; define it in this plugin too");
      entry.data = &graphs->declare(op, DTypeSet(bits) & op.dtypes);
      entry.dtypes &= ~dtypes_for(op, api->device_type).bits;
      // A quantise or dequantise op stays with the op beside it, so it must not keep another plugin
      // from fusing the two.
      if (quantizes(op) || dequantizes(op)) entry.takes |= OPMUX_YIELDS_TO_FUSIONS;
      keep_kernel(op, entry);
    } catch (const std::invalid_argument& reason) {
      info.skipped.push_back(text(name, ": ", reason.what()));
    }
  }
}

void Plugin::add_kernel(const opmux_kernel* entry, const OpTable& table) {
  if (entry == nullptr || entry->struct_size < sizeof(opmux_kernel) || entry->op == nullptr) {
    info.skipped.emplace_back("a registration lacks its struct_size or its op");
    return;
  }
  try {
    const OpDef& op = op_served_by(*entry, table);
    // Otherwise the registration would succeed or fail by the order in which plugins start.
    require(!op.own || own_ops_.contains(&op), "unknown op; define it in this plugin too");
    if (!only_references || (op.own && !op.own->runs_on_reference)) keep_kernel(op, *entry);
  } catch (const std::invalid_argument& reason) {
    info.skipped.push_back(text(entry->op, ": ", reason.what()));
  }
}

void Plugin::define_op(const opmux_op* entry, const Log& log, OpTable& table) {
  if (entry == nullptr || entry->struct_size < sizeof(opmux_op) || entry->schema == nullptr) {
    info.skipped.emplace_back("an op's definition lacks its struct_size or its schema");
    return;
  }
  const auto skip = [&](const std::exception& reason) {
    const std::string_view schema = entry->schema;
    info.skipped.push_back(
        text(schema.substr(0, std::min<size_t>(schema.find('('), 100)), ": ", reason.what()));
  };
  try {
    const OpDef& op = define_own_op(table, *this, log, *entry);
    if (own_ops_.insert(&op).second && op.own && op.own->runs_on_reference) {
      keep_kernel(op, {sizeof(opmux_kernel), 0, nullptr, op.dtypes.bits, entry->reference,
                       entry->data, OPMUX_DEVICE_CPU, 0});
    }
  } catch (const std::invalid_argument& reason) {
    skip(reason);
  } catch (const Error& reason) {
    skip(reason);
  }
}

void Plugin::keep_kernel(const OpDef& op, const opmux_kernel& entry) {
  // A plugin may have set every bit, meaning only the dtypes that its header had.
  const DTypeSet known = descriptor->abi_minor == 0 ? kAllTypes : kEveryDType;
  const DTypeSet dtypes = DTypeSet(entry.dtypes) & op.dtypes & known;
  const DTypeSet repeated = dtypes & dtypes_for(op, entry.device_type);
  require(repeated.empty(), "it is already registered for ", repeated);
  const Precision precision{entry.takes & kEveryProfile.bits};
  for (const DType dtype : kDTypes) {
    if (!dtypes.contains(dtype)) continue;
    if (!allowed_precision.contains(precision)) {
      left_out[slot_of(op, dtype)] = precision;
      continue;
    }
    Kernel& kernel = kernels_[entry.device_type][slot_of(op, dtype)];
    // These include any that the op is not routed by, as a float8 weight's.
    kernel.registered_dtypes = DTypeSet(entry.dtypes) & known;
    kernel.serial = next_kernel_serial();
    kernel.run = entry.run;
    kernel.data = entry.data;
    kernel.takes = entry.takes & (OPMUX_TAKES_STRIDES | OPMUX_TAKES_MIXED_DTYPES |
                                  OPMUX_TAKES_ALIASING | OPMUX_TAKES_HOST_NUMBERS);
    kernel.precision = precision;
    kernel.yields_to_fusions = (entry.takes & OPMUX_YIELDS_TO_FUSIONS) != 0;
    kernel.is_last_resort = is_last_resort;
    kernel.dtype = dtype;
    kernel.plugin = this;
  }
}

const Kernel* Plugin::kernel_for(const OpDef& op, DType dtype, std::int32_t device_type) const {
  const auto there = kernels_.find(device_type);
  if (there == kernels_.end()) return nullptr;
  const auto found = there->second.find(slot_of(*op.kernel_op, dtype));
  return found == there->second.end() ? nullptr : &found->second;
}

DTypeSet Plugin::dtypes_for(const OpDef& op, std::int32_t device_type) const {
  DTypeSet dtypes;
  for (const DType dtype : kDTypes) {
    if (kernel_for(op, dtype, device_type) != nullptr) dtypes = dtypes | dtype;
  }
  return dtypes;
}

bool any_passed_over(const Plugins& plugins) {
  return std::ranges::any_of(plugins, &Plugin::passed_over);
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
