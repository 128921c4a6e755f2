#include "conformance/runtimes/backend.hpp"

#include <algorithm>

#include "conformance/database/catalogue.hpp"
#include "support/words.hpp"

namespace opmux::conformance {
namespace {

PluginInfo info_of(const Runtime& runtime, const std::string& plugin) {
  for (const PluginInfo& info : runtime.plugins()) {
    if (lower_case(info.name) != lower_case(trim(plugin))) continue;
    if (info.status == PluginStatus::Loaded) return info;
    throw Error(ErrorKind::Usage,
                text("the plugin ", plugin, " is ", name_of(info.status), ": ", info.reason));
  }
  throw Error(ErrorKind::Usage, text("the plugin ", plugin, " was not found"));
}

bool provides(const PluginInfo& plugin, Device device) {
  return !plugin.device.empty() && parse_device(plugin.device).type == device.type;
}

ToolOptions guarded(ToolOptions options, const GuardedMemory& memory) {
  options.allocator = [memory](int64_t bytes, int64_t alignment) {
    return memory.allocate(bytes, alignment);
  };
  return options;
}

}  // namespace

Runtime runtime_with_only(ToolOptions options, const std::string& plugin, Device device) {
  const ToolOptions all = options;
  options.backends = {plugin};
  Runtime alone(options);
  const PluginInfo own = info_of(alone, plugin);
  if (device.type == OPMUX_DEVICE_CPU || provides(own, device)) return alone;
  const Runtime everything(all);
  everything.require_device(name_of(device));
  const std::vector<PluginInfo> found = everything.plugins();
  options.backends.push_back(std::ranges::find_if(found, [&](const PluginInfo& info) {
                               return provides(info, device);
                             })->name);
  return Runtime(options);
}

ToolOptions with_references(ToolOptions options, const Runtime& tested) {
  for (const OpInfo& op : tested.ops()) {
    if (!op.own || op.plugins.empty()) continue;
    learn_op(op);
    options.references.push_back(op.plugins.front().plugin);
  }
  return options;
}

bool has_op(const Runtime& runtime, const OpInfo& op) try {
  return !op.own || runtime.op(op.name).name == op.name;
} catch (const Error&) {
  return false;
}

Device usual_device(const ToolOptions& options, const std::string& plugin) {
  const PluginInfo info = info_of(runtime_with_only(options, plugin), plugin);
  const std::vector<std::int32_t>& types = info.kernel_devices;
  return types.empty() || types.front() == OPMUX_DEVICE_CPU ? kCpu : Device{types.front(), 0};
}

std::string loaded_name(const Runtime& runtime, const std::string& plugin) {
  return info_of(runtime, plugin).name;
}

Tensor moved_to(const Runtime& runtime, Device device, const Tensor& tensor) {
  if (!tensor.defined() ||
      (tensor.device().type == device.type && tensor.device().index == device.index))
    return tensor;
  const Ints sizes(tensor.sizes().begin(), tensor.sizes().end());
  const Ints strides(tensor.strides().begin(), tensor.strides().end());
  Tensor moved = runtime
                     .call("aten::empty_strided", {sizes, strides},
                           {{"dtype", tensor.dtype()}, {"device", name_of(device)}})[0]
                     .tensor();
  moved.copy_from(tensor);
  return moved;
}

Case with_device(Device device, const OpInfo& op, Case call) {
  if (device.type == OPMUX_DEVICE_CPU) return call;
  const bool takes_device = std::ranges::any_of(op.arguments, [](const OpInfo::Argument& argument) {
    return argument.type.starts_with("Device");
  });
  if (!takes_device) return call;
  if (find_argument(op, call, "device") == nullptr)
    call.keywords.emplace_back("device", name_of(device));
  return map_arguments(op, call, [&](size_t arg_index, const Value& value) {
    return op.arguments[arg_index].name == "device" ? Value(name_of(device)) : value;
  });
}

Tensors evaluate_on(const Runtime& runtime, Device device, const OpInfo& op, const Case& call,
                    Trace* trace) {
  if (!has_op(runtime, op)) throw Error(ErrorKind::NoKernel, op.name + " is another plugin's own");
  const Case there =
      map_tensors(op, with_device(device, op, call),
                  [&](size_t, const Tensor& tensor) { return moved_to(runtime, device, tensor); });
  Tensors results = evaluate(runtime, op, there, trace);
  runtime.synchronize();
  for (Tensor& result : results) result = moved_to(runtime, kCpu, result);
  return results;
}

Backend::Backend(ToolOptions options, const std::string& plugin, Device where)
    : device(where),
      runtime(runtime_with_only(guarded(options, memory), plugin, where)),
      name(loaded_name(runtime, plugin)) {
  if (name == kReference || !is_on_cpu()) return;
  options.backends = {name, kReference};
  options.always_allow_slower = true;
  with_fallback.emplace(guarded(options, memory));
}

}  // namespace opmux::conformance
