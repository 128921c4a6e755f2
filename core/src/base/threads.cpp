#include "base/threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

namespace opmux {
namespace {

/// How many threads are running ranges, in all runtimes.
alignas(64) std::atomic<int> busy_threads{0};
/// Asking takes a system call, so the answer is kept. 0 until then.
std::atomic<int> known_cores{0};

int core_count() {
  if (known_cores == 0) known_cores = omp_get_num_procs();
  return known_cores;
}

/// GNU OpenMP keeps a pool of threads for each thread that has run a parallel region. A child
/// inherits the forking thread's pool without the threads, and would wait for them for ever. So the
/// pool is ended before each fork, and both processes make a new one when they need it.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr,
                 [] { busy_threads = known_cores = 0; });
}

/// A claim on the machine's cores, which all runtimes and application threads share.
class ThreadClaim {
 public:
  /// Gets at least the calling thread, and never waits for more.
  ThreadClaim(int wanted, int budget) {
    const int cores = core_count();
    int taken = busy_threads.load(std::memory_order_relaxed);
    do {
      size_ = std::clamp(std::max(cores, budget) - taken, 1, wanted);
    } while (!busy_threads.compare_exchange_weak(taken, taken + size_, std::memory_order_relaxed));
  }
  ThreadClaim(const ThreadClaim&) = delete;
  ThreadClaim& operator=(const ThreadClaim&) = delete;
  ~ThreadClaim() { busy_threads.fetch_sub(size_, std::memory_order_relaxed); }

  int size() const { return size_; }

 private:
  int size_ = 1;
};

}  // namespace

int default_thread_count() { return std::min(omp_get_max_threads(), kMaxThreads); }

void parallel_for(int threads, std::int64_t count, std::int64_t grain, opmux_range_fn body,
                  void* data) {
  if (count <= 0) return;
  const std::int64_t ranges =
      std::min<std::int64_t>(threads, count / std::max<std::int64_t>(grain, 1));
  if (ranges < 2 || omp_in_parallel() != 0) return body(data, 0, count);
  // The ranges do not depend on how many threads are free, so neither does a result.
  const std::int64_t each = count / ranges;
  const std::int64_t longer = count % ranges;
  const auto run_share = [=](std::int64_t thread, std::int64_t thread_count) {
    for (std::int64_t k = thread; k < ranges; k += thread_count)
      body(data, (k * each) + std::min(k, longer), ((k + 1) * each) + std::min(k + 1, longer));
  };
  const ThreadClaim claim(static_cast<int>(ranges), threads);
  if (claim.size() == 1) return run_share(0, 1);
#pragma omp parallel num_threads(claim.size()) firstprivate(run_share)
  run_share(omp_get_thread_num(), omp_get_num_threads());
}

}  // namespace opmux
