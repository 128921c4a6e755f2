// One plugin, alone in a runtime so that nothing can fall back, on guarded memory.
#pragma once

#include <optional>
#include <string>

#include "conformance/cases/case.hpp"
#include "conformance/runtimes/guarded_memory.hpp"

namespace opmux::conformance {

inline constexpr const char* kReference = "portable";

/// A runtime with just this plugin, and the one that provides `device`. Throws if it is not loaded.
Runtime runtime_with_only(ToolOptions options, const std::string& plugin, Device device = kCpu);

/// Adds to `options` the plugins that hold the reference kernels of the own ops in `tested`, and
/// adds those ops to the catalogue.
ToolOptions with_references(ToolOptions options, const Runtime& tested);

/// False for another plugin's own op.
bool has_op(const Runtime& runtime, const OpInfo& op);

/// The CPU, unless all the plugin's kernels are for another device.
Device usual_device(const ToolOptions& options, const std::string& plugin);

/// The plugin's name as the plugin itself spells it. Throws if it is not loaded.
std::string loaded_name(const Runtime& runtime, const std::string& plugin);

/// The tensor itself, if it is on `device`, or else a copy there with the same strides.
Tensor moved_to(const Runtime& runtime, Device device, const Tensor& tensor);

/// As `evaluate`, with the case's tensors, and any that it makes, on `device`. The results are
/// returned on the CPU.
Tensors evaluate_on(const Runtime& runtime, Device device, const OpInfo& op, const Case& call,
                    Trace* trace = nullptr);

/// `call` with its `device` argument set, if the op has one and `device` is not the CPU.
Case with_device(Device device, const OpInfo& op, Case call);

struct Backend {
  Backend(ToolOptions options, const std::string& plugin, Device where);

  bool is_on_cpu() const { return device.type == OPMUX_DEVICE_CPU; }

  GuardedMemory memory;
  Device device;
  Runtime runtime;
  std::string name;
  /// The plugin with the reference behind it, so that it may decline as slower.
  std::optional<Runtime> with_fallback;
};

}  // namespace opmux::conformance
