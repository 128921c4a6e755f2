// Lets opmux's own tools see what kernels are handed. Not for direct use.
#pragma once

#include <opmux/abi.h>

#include <opmux/error.hpp>
#include <string_view>

namespace opmux::detail {

class KernelListener {
 public:
  virtual ~KernelListener() = default;

  /// Called on the caller's thread, after core's checks, casts and copies. `op` may be a Scalar
  /// form or a synonym of the op that the plugin registered.
  virtual void before_kernel(std::string_view plugin, std::string_view op,
                             const opmux_call& call) = 0;
};

/// Sets the one listener of this process, or with null removes it. Not while any call runs. It does
/// not hear the kernels that a program has bound.
OPMUX_API void listen_to_kernels(KernelListener* listener);

}  // namespace opmux::detail
