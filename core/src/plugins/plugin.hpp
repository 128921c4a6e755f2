// One plugin file, and one runtime's instance of it.
#pragma once

#include <atomic>
#include <deque>
#include <opmux/reports.hpp>
#include <string>
#include <unordered_map>

#include "common.hpp"
#include "config.hpp"
#include "log.hpp"
#include "schema/op_table.hpp"

namespace opmux {

struct Plugin;

/// One registration, for one dtype.
struct Kernel {
  opmux_kernel_fn run = nullptr;
  const void* data = nullptr;
  std::uint32_t takes = 0;
  DType dtype = DType::Float32;
  const Plugin* plugin = nullptr;
  mutable std::atomic<int64_t> declines{0};
};

struct Plugin {
  PluginInfo info;
  const opmux_plugin* descriptor = nullptr;  ///< null if the file was rejected
  void* instance = nullptr;

  Plugin() = default;
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin();

  const std::string& name() const { return info.name; }
  bool is_loaded() const { return info.status == PluginStatus::Loaded; }

  /// Makes the instance, and sets the status to loaded, unavailable or rejected.
  void start(const PluginOptions& options, const Log& log);
  /// Keeps a registration, or notes why it cannot be used.
  void add_kernel(const opmux_kernel* entry);

  /// Null if it registered none. A Scalar form finds its kernel op's.
  const Kernel* kernel_for(const OpDef& op, DType dtype) const;
  DTypeSet dtypes_for(const OpDef& op) const;

 private:
  bool started_ = false;
  std::unordered_map<size_t, Kernel> kernels_;
};

/// A deque, since kernels and routes point into it.
using Plugins = std::deque<Plugin>;

/// Among those that gave a name, in any case. Null if there is none.
const Plugin* find_plugin(const Plugins& plugins, std::string_view name);

/// The message for a name that `find_plugin` does not find.
std::string unknown_plugin(const Plugins& plugins, std::string_view name);

/// Loaded ones first, then by priority, then by name.
std::vector<const Plugin*> by_priority(const Plugins& plugins);

}  // namespace opmux
