// One plugin file, and one runtime's instance of it.
#pragma once

#include <opmux/device_capture.h>

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <opmux/reports.hpp>
#include <set>
#include <string>
#include <unordered_map>

#include "base/common.hpp"
#include "base/log.hpp"
#include "config/config.hpp"
#include "schema/op_table.hpp"

namespace opmux {

namespace detail {
class PythonPlugin;
}
class GraphBackend;
struct Plugin;

/// The place of an op and dtype in a table of all of them.
inline size_t slot_of(const OpDef& op, DType dtype) {
  return (op.index * kDTypes.size()) + static_cast<size_t>(dtype);
}
inline size_t slot_count(const OpTable& table) { return table.all().size() * kDTypes.size(); }

/// A number that no kernel of this process has had.
std::uint64_t next_kernel_serial();

/// One registration, for one dtype.
struct Kernel {
  opmux_kernel_fn run = nullptr;
  const void* data = nullptr;
  std::uint32_t takes = 0;
  Precision precision;
  bool yields_to_fusions = false;
  bool is_last_resort = false;  ///< as its plugin is
  DType dtype = DType::Float32;
  DTypeSet registered_dtypes;  ///< all those of its registration
  const Plugin* plugin = nullptr;
  std::uint64_t serial = 0;  ///< no other kernel of this process has had it
  mutable std::atomic<int64_t> declines{0};
};

struct Plugin {
  PluginInfo info;
  const opmux_plugin* descriptor = nullptr;  ///< null if the file was rejected
  std::shared_ptr<void> instance;            ///< shared with the memory of its device
  /// Null for a shared library. It owns the descriptor.
  std::shared_ptr<const detail::PythonPlugin> python;
  const opmux_device_api* device = nullptr;
  const opmux_capture_api* capture = nullptr;  ///< of its device
  /// Null unless it takes subgraphs. It comes after the instance, which must outlive its graphs.
  std::shared_ptr<GraphBackend> graphs;
  bool passed_over = false;      ///< the application would not have the file opened
  bool only_references = false;  ///< see ToolOptions::references
  /// Its priority is 0 or less, so no call that is declined as slower goes to it.
  bool is_last_resort = false;
  /// Its kernels that declare any other profile are left out.
  Precision allowed_precision = kEveryProfile;
  /// The profiles of those kernels, by `slot_of`.
  std::map<size_t, Precision> left_out;

  Plugin() = default;
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin() = default;

  const std::string& name() const { return info.name; }
  bool is_loaded() const { return info.status == PluginStatus::Loaded; }

  /// Makes the instance, and sets the status to loaded, unavailable or rejected.
  void start(const PluginOptions& options, const Log& log, OpTable& table);
  // These keep a registration, or note why it cannot be used.
  void add_kernel(const opmux_kernel* entry, const OpTable& table);
  void define_op(const opmux_op* entry, const Log& log, OpTable& table);

  /// Null if it registered none. A Scalar form finds its kernel op's.
  const Kernel* kernel_for(const OpDef& op, DType dtype, std::int32_t device_type) const;
  DTypeSet dtypes_for(const OpDef& op, std::int32_t device_type) const;

 private:
  /// Throws the reason if the plugin offers a device that cannot be used.
  void find_device();
  /// The same for its graphs. Each of their ops that has no kernel gets one that stands for them.
  void find_graphs(const PluginOptions& options, const Log& log, const OpTable& table);
  void keep_kernel(const OpDef& op, const opmux_kernel& entry);

  std::set<const OpDef*> own_ops_;
  std::map<std::int32_t, std::unordered_map<size_t, Kernel>>
      kernels_;  ///< by device type, then slot
};

/// A deque, since kernels and routes point into it.
using Plugins = std::deque<Plugin>;

/// Among those that gave a name, in any case. Null if there is none.
const Plugin* find_plugin(const Plugins& plugins, std::string_view name);

/// If so, a name that `find_plugin` does not find may still be right.
bool any_passed_over(const Plugins& plugins);

/// The message for a name that `find_plugin` does not find.
std::string unknown_plugin(const Plugins& plugins, std::string_view name);

/// Loaded ones first, then by priority, then by name.
std::vector<const Plugin*> by_priority(const Plugins& plugins);

}  // namespace opmux
