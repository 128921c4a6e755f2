// Lends portable's kernels to a test plugin, which must define OPMUX_PORTABLE_FILE.
#pragma once

#include <dlfcn.h>

#include <list>
#include <opmux/sdk.hpp>
#include <string>
#include <vector>

namespace opmux {

/// They, and their instance, are kept for good, since queued work may outlive a runtime.
inline const std::vector<opmux_kernel>& portable_kernels(const opmux_host& host) {
  static const auto* const kKernels = [&] {
    void* library = dlopen(OPMUX_PORTABLE_FILE, RTLD_NOW | RTLD_LOCAL);
    sdk::require(library != nullptr, "cannot load portable");
    static std::list<std::string> names;
    static void* instance = nullptr;
    static opmux_host collector = host;
    collector.add_kernel = [](opmux_context* found, const opmux_kernel* kernel) {
      reinterpret_cast<std::vector<opmux_kernel>*>(found)->emplace_back(*kernel).op =
          names.emplace_back(kernel->op).c_str();
    };
    auto* kernels = new std::vector<opmux_kernel>;
    const auto entry =
        reinterpret_cast<decltype(&opmux_plugin_entry)>(dlsym(library, "opmux_plugin_entry"));
    entry(&collector)
        ->create(&collector, reinterpret_cast<opmux_context*>(kernels), nullptr, 0, &instance);
    return kernels;
  }();
  return *kKernels;
}

}  // namespace opmux
