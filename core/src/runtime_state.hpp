// What a Runtime holds. Calls only read it, apart from the counters.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <vector>

#include "log.hpp"
#include "memory/place.hpp"
#include "plugins/plugin.hpp"
#include "plugins/router.hpp"

namespace opmux {

/// The CPU or one device, and the routes there.
struct Site {
  Place place;
  const Router* router = nullptr;
  /// By `slot_of`: how many of a device's calls the CPU ran instead.
  mutable std::vector<std::atomic<int64_t>> host_trips{};
};

struct RuntimeState {
  Log log;
  OpTable ops{&OpTable::builtin()};
  Plugins plugins;
  std::deque<Router> routers;
  Site cpu;
  std::deque<Site> devices;
  bool host_fallback = false;
  std::atomic<std::uint64_t> seed{0};
  mutable std::atomic<std::uint64_t> random_offset{0};

  RuntimeState() = default;
  RuntimeState(const RuntimeState&) = delete;
  RuntimeState& operator=(const RuntimeState&) = delete;
  ~RuntimeState();

  /// Once the plugins are loaded.
  void build_sites(const Settings& settings, const Allocator& allocator);
  /// Throws if no plugin provides the device.
  const Site& site_on(Device device) const;
};

}  // namespace opmux
