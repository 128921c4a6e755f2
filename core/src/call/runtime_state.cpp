#include "call/runtime_state.hpp"

#include <algorithm>

#include "memory/stream.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {

RuntimeState::~RuntimeState() {
  // Tensors may outlive the runtime, and the caller's stream need not.
  for (const DeviceContext& device_context : devices) {
    Stream& stream = *device_context.stream;
    stream.deferring_errors([&] { stream.switch_to(std::nullopt); });
    stream.deferring_errors([&] { stream.synchronize(); });
  }
}

void RuntimeState::set_up_devices(const Settings& settings, const Allocator& allocator) {
  cpu = DeviceContext::cpu(settings.threads, allocator);
  routers.emplace_back(ops, plugins, settings, OPMUX_DEVICE_CPU);
  for (const Plugin* plugin : by_priority(plugins)) {
    const opmux_device_api* api = plugin->device;
    if (api == nullptr || std::ranges::count(routers, api->type, &Router::device_type) > 0)
      continue;
    routers.emplace_back(ops, plugins, settings, api->type, plugin);
    const StreamOptions options{plugin->capture, settings.config.device_graphs,
                                settings.config.device_cache_bytes};
    for (std::int32_t index = 0; index < api->count; ++index) {
      auto stream =
          std::make_shared<Stream>(*api, plugin->instance, plugin->name(), log, index, options);
      devices.push_back({stream->device(), settings.threads, stream, {}, {}});
    }
  }
}

const Router& RuntimeState::router_for(Device device) const {
  return *std::ranges::find(routers, context_for(device).device.type, &Router::device_type);
}

const DeviceContext& RuntimeState::context_for(Device device) const {
  if (device.type == OPMUX_DEVICE_CPU) return cpu;
  int64_t count = 0;
  for (const DeviceContext& device_context : devices) {
    if (is_same_device(device_context.device, device)) return device_context;
    count += device_context.device.type == device.type ? 1 : 0;
  }
  if (count > 0)
    raise(ErrorKind::Usage, "there is no device ", name_of(device), ": there are only ", count);
  std::string causes;
  for (const Plugin& plugin : plugins) {
    if (plugin.info.status == PluginStatus::Unavailable)
      causes += text("; ", plugin.name(), " is unavailable: ", plugin.info.reason);
  }
  raise(ErrorKind::Usage, "no plugin in use provides the device ", name_of(device), causes);
}

}  // namespace opmux
