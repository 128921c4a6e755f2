// Lets a program see all that core does to tensors' memory on behalf of one of its nodes.
#pragma once

#include <opmux/tensor.hpp>
#include <utility>

#include "base/common.hpp"

namespace opmux {

class MemoryObserver {
 public:
  MemoryObserver() = default;
  MemoryObserver(const MemoryObserver&) = delete;
  MemoryObserver& operator=(const MemoryObserver&) = delete;
  virtual ~MemoryObserver() = default;

  virtual void on_allocate(const Tensor& tensor) = 0;
  virtual void on_copy(TensorView to, TensorView from) = 0;
  /// Core has looked at elements that are not constant, so what it does next may depend on them.
  virtual void on_read() = 0;
};

/// It belongs to the thread rather than to a call's context, so that no op's body can allocate,
/// copy or read unseen.
extern constinit thread_local MemoryObserver* memory_observer
    __attribute__((tls_model("initial-exec")));

/// Sets this thread's observer, or with null suspends it, until the end of the scope.
class ObserverScope {
 public:
  explicit ObserverScope(MemoryObserver* observer)
      : outer_(std::exchange(memory_observer, observer)) {}
  ObserverScope(const ObserverScope&) = delete;
  ObserverScope& operator=(const ObserverScope&) = delete;
  ~ObserverScope() { memory_observer = outer_; }

 private:
  MemoryObserver* outer_;
};

}  // namespace opmux
