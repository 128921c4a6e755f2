// Lets a program see the kernels that one of its nodes calls, so that it can call them again.
#pragma once

#include "memory/observer.hpp"
#include "plugins/graphs/graph_cache.hpp"
#include "plugins/plugin.hpp"
#include "rules/check.hpp"

namespace opmux {

class CallObserver : public MemoryObserver {
 public:
  /// A rule has passed a call, which is about to be offered to kernels.
  virtual void on_checked(const Check& check) = 0;
  /// A kernel has declined that call, so the copies that core made for it were in vain.
  virtual void on_declined() = 0;
  virtual void on_kernel(const OpDef& op, const Kernel& kernel, const opmux_call& call,
                         int64_t scratch_bytes) = 0;
  virtual void on_graph(const GraphCache::Held& compiled, const opmux_call& call,
                        int64_t scratch_bytes) = 0;
};

}  // namespace opmux
