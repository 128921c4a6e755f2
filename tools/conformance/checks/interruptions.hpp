// Makes races show on a machine with few or busy cores, where threads would seldom overlap.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <vector>

namespace opmux::conformance {

/// While it lives, some threads are paused often, wherever they are, so that the others run
/// meanwhile. Only one may live at a time.
class Interruptions {
 public:
  /// With `progress`, one thread at a time is paused, until the others have raised that by two.
  Interruptions(const std::vector<int>& threads, std::chrono::microseconds between,
                const std::atomic<std::int64_t>* progress = nullptr);
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;
  ~Interruptions();

  /// How many pauses have lasted until the others made their progress.
  static int overtakings();

 private:
  std::vector<int> timers_;
};

/// Linux thread IDs.
int this_thread();
std::vector<int> all_threads();

/// CPU time, which does not advance while other processes have the cores.
std::chrono::nanoseconds process_time();
std::chrono::nanoseconds thread_time();

}  // namespace opmux::conformance
