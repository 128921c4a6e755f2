// For a plugin that has no threads of its own.
#pragma once

#include <opmux/host_threads.h>

#include <memory>
#include <opmux/sdk/registry.hpp>

namespace opmux::sdk {

/// Says that the plugin's kernels share work only through `Call::parallel_for`. See
/// opmux_host_threads.
inline void use_only_host_threads(Registry& registry) {
  registry.provide(
      OPMUX_EXTENSION_HOST_THREADS,
      std::make_shared<opmux_host_threads>(opmux_host_threads{sizeof(opmux_host_threads), 0}));
}

}  // namespace opmux::sdk
