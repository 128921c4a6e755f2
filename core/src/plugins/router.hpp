// The routing table: for each op and dtype, the kernels that may get a call, in order.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "plugins/plugin.hpp"

namespace opmux {

/// An order of plugins, and where it came from.
struct Ranking {
  std::vector<const Plugin*> plugins;
  std::string source;  ///< "priority", "the chosen backends" or "the route at opmux.toml:7"
  std::int32_t device_type = OPMUX_DEVICE_CPU;
  int64_t min_elements = 0;
  int64_t max_elements = INT64_MAX;
};

/// The ops that each glob names. A tuned config repeats a glob for each dtype.
using Matches = std::map<std::string, std::vector<const OpDef*>>;

struct Route {
  const Ranking* ranking = nullptr;
  /// For a composite, only the whole kernels that rank above `parts_plugin`, or are its own.
  std::vector<const Kernel*> kernels;
  /// For a composite: the best plugin that registered a main part.
  const Plugin* parts_plugin = nullptr;
  /// For a composite that a rule names: the rule routes its main parts too.
  bool binds_parts = false;
  /// For a composite: the plugins that have a main part, and are no last resort.
  std::vector<const Plugin*> tuned_parts_plugins{};

  /// Whether the parts may be faster than this whole kernel, since another plugin would get some.
  bool has_other_tuned_parts(const Kernel& kernel) const {
    return tuned_parts_plugins.size() > 1 ||
           (!tuned_parts_plugins.empty() && tuned_parts_plugins[0] != kernel.plugin);
  }
};

Route make_route(const Ranking& ranking, const OpDef& op, DType dtype);

/// Such as "by priority: simd, portable".
std::string describe(const Route& route);

/// Empty unless the config's `precision` leaves out the plugin's kernel for the op or a main part.
std::string why_left_out(const Plugin& plugin, const OpDef& op, DType dtype);

/// For a route without kernels: who has the op, and in which dtypes.
std::string why_no_kernel(const Plugins& plugins, const Route& route, const OpDef& op, DType dtype);

/// For one type of device. Built with the runtime, and read-only from then on.
class Router {
 public:
  /// Throws for a config rule that matches no op or names an unknown plugin.
  Router(const OpTable& table, const Plugins& plugins, const Settings& settings,
         std::int32_t device_type, const Plugin* provider = nullptr);

  /// `largest()` gives the number of elements of the largest tensor argument. It is only called
  /// where a rule asks.
  template <class Largest>
  const Route& route(const OpDef& op, DType dtype, const Largest& largest) const {
    const Slot& slot = slots_[slot_of(op, dtype)];
    if (!slot.by_size.empty()) [[unlikely]] {
      const int64_t elements = largest();
      for (const Route& route : slot.by_size) {
        if (elements >= route.ranking->min_elements && elements <= route.ranking->max_elements)
          return route;
      }
    }
    return slot.otherwise;
  }

  /// The order of the plugins where no rule of the config gives one.
  const Ranking& default_ranking() const { return rankings_.back(); }
  std::int32_t device_type() const { return device_type_; }
  /// The plugin that provides the device; null for the CPU.
  const Plugin* provider() const { return provider_; }
  /// On a device: how many of its calls of this op and dtype the CPU has run instead.
  std::atomic<int64_t>& host_trips(const OpDef& op, DType dtype) const {
    return host_trips_[slot_of(op, dtype)];
  }

 private:
  struct Slot {
    Route otherwise;
    std::vector<Route> by_size;
  };

  void add_rule(const Plugins& plugins, const RouteConfig& rule, bool applies, Matches& known);

  /// Leaves out the plugins whose kernels expect another vendor's memory.
  Ranking& add_ranking(Ranking ranking);

  const OpTable& table_;
  std::int32_t device_type_;
  const Plugin* provider_;
  std::deque<Ranking> rankings_;
  std::vector<Slot> slots_;
  mutable std::vector<std::atomic<int64_t>> host_trips_;
};

}  // namespace opmux
