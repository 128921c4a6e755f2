// Keeps freed blocks of memory for reuse: fresh ones cost page faults, or a device's time.
#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "base/common.hpp"
#include "support/fork.hpp"

namespace opmux {

class BlockCache {
 public:
  struct Source {
    std::function<void*(int64_t bytes)> allocate;  ///< null if there is no more
    std::function<void(void*)> release;
    int64_t most_idle_bytes;
    /// Whether going to the source is cheaper than waiting for another thread.
    bool is_cheap;
  };

  explicit BlockCache(Source source) : source_(std::move(source)) {}
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache() { release_idle(); }

  /// Null if there is none, even once the idle blocks are released.
  void* take(int64_t bytes);
  /// `bytes` is what it was taken with.
  void give_back(void* block, int64_t bytes) noexcept;
  void release_idle() noexcept;

 private:
  struct Idle {
    void* block;
    int64_t bytes;
  };

  std::unique_lock<ForkSafeMutex> lock(bool may_wait);

  Source source_;
  ForkSafeMutex mutex_;
  std::vector<Idle> idle_;  ///< the oldest first
  int64_t idle_bytes_ = 0;
};

}  // namespace opmux
