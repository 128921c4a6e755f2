// Locks for a process that may fork while other threads hold them.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <utility>

namespace opmux {

/// How many forks lie between this process and the one that loaded opmux.
std::uint32_t fork_depth();

/// Makes `fork` wait until the lock is dropped. There is one such lock, so use it only for short
/// work that runs no plugin's or application's code.
std::unique_lock<std::mutex> hold_off_forks();

/// A mutex that a forked child finds unlocked, whichever thread held it in the parent.
class ForkSafeMutex {
 public:
  void lock() { current().lock(); }
  bool try_lock() { return current().try_lock(); }
  bool try_lock_for(std::chrono::milliseconds time) { return current().try_lock_for(time); }
  void unlock() { mutex_.unlock(); }

  /// Call it with the lock held. True, once, if the mutex was locked at a fork, so that what it
  /// protects may be half written.
  bool take_abandoned() { return std::exchange(abandoned_, false); }

 private:
  std::timed_mutex& current();

  std::timed_mutex mutex_;
  /// Twice the fork depth that `mutex_` was made at, less one while it is being made again.
  std::atomic<std::uint32_t> stamp_{2 * fork_depth()};
  bool abandoned_ = false;
};

}  // namespace opmux
