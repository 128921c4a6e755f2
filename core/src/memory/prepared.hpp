// What kernels have prepared from one constant.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <opmux/tensor.hpp>

#include "base/common.hpp"

namespace opmux {

/// Entries are only ever added, so a call finds one without a lock.
class PreparedStates {
 public:
  /// All that tells one state from another.
  struct Key {
    std::uint64_t kernel;  ///< unique in the process, which an address would not be
    TensorView view;
    IntList own;  ///< the kernel's
  };
  using Release = void (*)(void*);

  PreparedStates() = default;
  PreparedStates(const PreparedStates&) = delete;
  PreparedStates& operator=(const PreparedStates&) = delete;
  ~PreparedStates();

  bool empty() const { return entries_[0] == nullptr; }
  const void* find(const Key& key) const;
  /// How many states one kernel has kept.
  int64_t count(std::uint64_t kernel) const;
  /// False if there is no more room, or another thread was first.
  bool keep(const Key& key, void* state, Release release);

  /// Core's own states are contiguous or cast copies of the constant. It keeps this many for each
  /// use, which bounds the memory if calls keep bringing new views of the constant.
  static constexpr int64_t kMostCopies = 8;
  /// Null if no copy has been kept under this key.
  const Tensor* find_copy(const Key& key) const { return static_cast<const Tensor*>(find(key)); }
  void keep_copy(const Key& key, const Tensor& copy);

  /// Called after a state is kept, on the kernel's thread. Set it before the constant is used.
  std::function<void()> on_keep;

 private:
  struct Entry;

  /// Bounds the memory where a key holds a shape that keeps changing.
  static constexpr size_t kMostStates = 64;

  std::array<std::atomic<const Entry*>, kMostStates> entries_{};
};

}  // namespace opmux
