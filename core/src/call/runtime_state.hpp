// What a Runtime holds. Calls only read it, apart from the counters.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <vector>

#include "base/log.hpp"
#include "memory/device_context.hpp"
#include "plugins/plugin.hpp"
#include "plugins/router.hpp"

namespace opmux {

struct RuntimeState {
  Log log;
  OpTable ops{&OpTable::builtin()};
  Plugins plugins;
  std::deque<Router> routers;  ///< one for each type of device, the CPU's first
  DeviceContext cpu;
  std::deque<DeviceContext> devices;
  bool host_fallback = false;
  std::string subgraph_cache;  ///< a folder; empty for none
  std::atomic<std::uint64_t> seed{0};
  mutable std::atomic<std::uint64_t> random_offset{0};

  RuntimeState() = default;
  RuntimeState(const RuntimeState&) = delete;
  RuntimeState& operator=(const RuntimeState&) = delete;
  ~RuntimeState();

  /// Once the plugins are loaded.
  void set_up_devices(const Settings& settings, const Allocator& allocator);
  /// Throws if no plugin provides the device.
  const DeviceContext& context_for(Device device) const;
  const Router& cpu_router() const { return routers.front(); }
  /// Throws if no plugin provides the device.
  const Router& router_for(Device device) const;
};

}  // namespace opmux
