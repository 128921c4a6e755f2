// A buffer that one thread reuses from block to block.
#pragma once

#include <algorithm>
#include <array>

#include "simd.hpp"

namespace opmux::simd {

/// It is on the stack while it is small, and otherwise in the call's scratch memory.
class ThreadScratch {
 public:
  explicit ThreadScratch(const Call& call) : call_(call) {}
  ThreadScratch(const ThreadScratch&) = delete;
  ThreadScratch& operator=(const ThreadScratch&) = delete;
  ~ThreadScratch() = default;

  /// The memory is aligned to a cache line. It replaces what an earlier call returned.
  template <class T>
  T* reserve(int64_t count) {
    const int64_t bytes = count * int64_t{sizeof(T)};
    if (bytes > capacity_) {
      capacity_ = std::max(bytes, 2 * capacity_);
      data_ = call_.scratch<std::byte>(capacity_);
    }
    return static_cast<T*>(data_);
  }

 private:
  static constexpr int64_t kStackBytes = 32 << 10;

  alignas(kCacheLine) std::array<std::byte, kStackBytes> stack_;
  const Call& call_;
  void* data_ = stack_.data();
  int64_t capacity_ = kStackBytes;
};

}  // namespace opmux::simd
