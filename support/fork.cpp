#include "support/fork.hpp"

#include <pthread.h>

#include <memory>
#include <thread>

namespace opmux {
namespace {

std::mutex fork_mutex;
std::atomic<std::uint32_t> depth{0};

[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { fork_mutex.lock(); }, [] { fork_mutex.unlock(); },
                 [] {
                   ++depth;
                   fork_mutex.unlock();
                 });
}

}  // namespace

std::uint32_t fork_depth() { return depth.load(std::memory_order_relaxed); }

std::unique_lock<std::mutex> hold_off_forks() { return std::unique_lock(fork_mutex); }

std::timed_mutex& ForkSafeMutex::current() {
  const std::uint32_t ready = 2 * fork_depth();
  for (std::uint32_t seen = stamp_; seen != ready; seen = stamp_) {
    if (seen == ready - 1 || !stamp_.compare_exchange_strong(seen, ready - 1)) {
      std::this_thread::yield();
      continue;
    }
    abandoned_ = abandoned_ || !mutex_.try_lock();
    std::construct_at(&mutex_);
    stamp_ = ready;
  }
  return mutex_;
}

}  // namespace opmux
