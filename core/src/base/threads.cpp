#include "base/threads.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/cpu_quota.hpp"
#include "base/team.hpp"

namespace opmux {
namespace {

/// How many threads are running ranges, in all runtimes.
alignas(64) std::atomic<int> busy_threads{0};
/// Asking takes system calls, so the answer is kept. 0 until then.
std::atomic<int> known_cores{0};

/// The cores in the affinity mask, or fewer under a container's quota.
int usable_cores() { return std::min(omp_get_num_procs(), cpu_quota().value_or(kMaxThreads)); }

int core_count() {
  if (known_cores == 0) known_cores = usable_cores();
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
    region_size_ = taken == 0 ? budget : size_;
  }
  ThreadClaim(const ThreadClaim&) = delete;
  ThreadClaim& operator=(const ThreadClaim&) = delete;
  ~ThreadClaim() { busy_threads.fetch_sub(size_, std::memory_order_relaxed); }

  int size() const { return size_; }
  /// How many threads to ask of OpenMP. GNU's runtime ends the threads that a region leaves out,
  /// and starts new ones for the next. So a caller that has the machine to itself always asks for
  /// all.
  int region_size() const { return region_size_; }

 private:
  int size_ = 1;
  int region_size_ = 1;
};

}  // namespace

int default_thread_count() {
  const char* chosen = std::getenv("OMP_NUM_THREADS");
  const int most = chosen != nullptr && *chosen != '\0' ? kMaxThreads : usable_cores();
  return std::min({omp_get_max_threads(), most, kMaxThreads});
}

void parallel_for(int threads, std::int64_t count, std::int64_t grain, opmux_range_fn body,
                  void* data) {
  if (count <= 0) return;
  const std::int64_t ranges =
      std::min<std::int64_t>(threads, count / std::max<std::int64_t>(grain, 1));
  if (ranges < 2) return body(data, 0, count);
  Team* const team = current_team;
  const bool leads_a_team = team != nullptr && team->is_gathered();
  if (!leads_a_team && omp_in_parallel() != 0) return body(data, 0, count);
  const ParallelJob job{body, data, count, ranges};
  const ThreadClaim claim(static_cast<int>(ranges), threads);
  const int claimed = claim.size();
  if (claimed == 1) return job.run_share(0, 1);
  if (team != nullptr && team->gather(claimed, claim.region_size())) return team->run(job, claimed);
#pragma omp parallel num_threads(claim.region_size()) firstprivate(job, claimed)
  {
    const int shares = std::min(claimed, omp_get_num_threads());
    if (omp_get_thread_num() < shares) job.run_share(omp_get_thread_num(), shares);
  }
}

}  // namespace opmux
