#include "base/team.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <new>
#include <span>
#include <thread>
#include <utility>

#include "base/stack.hpp"

// NOLINTBEGIN(readability-redundant-declaration): LLVM's omp.h has some of these
extern "C" {
// The two halves of `#pragma omp parallel`, which GNU's, LLVM's and Intel's runtimes all export.
// Unlike the pragma, they let a region start in one kernel and end before another.
void GOMP_parallel_start(void (*work)(void*), void* data, unsigned threads);
void GOMP_parallel_end();
// GNU's runtime lacks this.
[[gnu::weak]] void kmp_set_blocktime(int milliseconds);
}
// NOLINTEND(readability-redundant-declaration)

namespace opmux {
namespace {

/// A waiting thread first spins, which answers fastest. It then offers its core to others, in case
/// the thread that it waits for has none.
constexpr std::chrono::microseconds kSpinTime{50};
/// After this long it sleeps, since waking up now costs little beside the wait.
constexpr std::chrono::milliseconds kAwakeTime{2};

const bool kUserSetWaitPolicy =
    std::getenv("OMP_WAIT_POLICY") != nullptr || std::getenv("KMP_BLOCKTIME") != nullptr;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// A child would lack the workers, so a leader that forks dismisses them first. LLVM's runtime
/// locks itself in a fork handler of its own. The handler that was added last runs first, so call
/// this only once that runtime has started.
void dismiss_before_forks() {
  // Not a guarded static, whose lock a forked child might inherit.
  static constinit std::atomic<bool> is_added{false};
  if (is_added) return;
  const auto dismiss = [] {
    if (current_team != nullptr) current_team->dismiss();
  };
  is_added = pthread_atfork(dismiss, nullptr, nullptr) == 0;
}

}  // namespace

void ParallelJob::run_share(std::int64_t share, std::int64_t shares) const {
  auto run = [&] {
    const std::int64_t each = count / ranges;
    const std::int64_t longer = count % ranges;
    for (std::int64_t k = share; k < ranges; k += shares)
      body(data, (k * each) + std::min(k, longer), ((k + 1) * each) + std::min(k + 1, longer));
  };
  if (!is_short_of_stack()) return run();
  try {
    run_on_large_stack(run);
  } catch (const std::bad_alloc&) {
    // A worker cannot fail the call from here, and most ranges fit in its own stack.
    run();
  }
}

constinit thread_local Team* current_team __attribute__((tls_model("initial-exec"))) = nullptr;

/// What the leader and one worker share. It fills one cache line, and keeps clear of the next,
/// which a processor may fetch with it.
class alignas(128) Team::Worker {
 public:
  /// The worker's life in the parallel region.
  void serve() {
    while (true) {
      State state = wait_while(State::Idle, State::Asleep);
      if (state == State::Dismissed) break;
      if (state != State::Offered || !state_.compare_exchange_strong(state, State::Busy)) continue;
      job_.run_share(share_, shares_);
      if (state_.exchange(State::Idle) == State::Awaited) state_.notify_one();
    }
    state_ = State::Idle;
    // LLVM's runtime would spin for 200 ms. The next parallel region undoes this.
    if (kmp_set_blocktime != nullptr && !kUserSetWaitPolicy) kmp_set_blocktime(kAwakeTime.count());
  }

  // The leader calls the rest.

  void offer(const ParallelJob& job, int share, int shares) {
    job_ = job;
    share_ = share;
    shares_ = shares;
    tell(State::Offered);
  }

  /// Takes the offer back if the worker has not started, as when it has no core.
  bool withdraw() {
    State state = state_.load(std::memory_order_relaxed);
    return state == State::Offered && state_.compare_exchange_strong(state, State::Idle);
  }

  void wait_until_done() { wait_while(State::Busy, State::Awaited); }
  void dismiss() { tell(State::Dismissed); }

 private:
  /// It is as wide as a futex.
  enum class State : std::int32_t {
    Idle,
    Asleep,  ///< idle, and the worker must be woken
    Offered,
    Busy,
    Awaited,  ///< busy, and the leader must be woken
    Dismissed
  };

  void tell(State state) {
    if (state_.exchange(state) == State::Asleep) state_.notify_one();
  }

  /// Returns the state that ended the wait. Before it sleeps, it changes the state to `sleeping`.
  State wait_while(State waiting, State sleeping) {
    constexpr int kSpinsPerClockRead = 32;
    using Clock = std::chrono::steady_clock;
    for (Clock::time_point start;;) {
      for (int i = 0; i < kSpinsPerClockRead; ++i) {
        const State state = state_.load(std::memory_order_acquire);
        if (state != waiting) return state;
        relax();
      }
      const Clock::time_point now = Clock::now();
      if (start == Clock::time_point()) start = now;
      if (now - start > kAwakeTime) break;
      if (now - start > kSpinTime) std::this_thread::yield();
    }
    if (state_.compare_exchange_strong(waiting, sleeping)) state_.wait(sleeping);
    return state_;
  }

  std::atomic<State> state_{State::Idle};
  int share_ = 0;
  int shares_ = 0;
  ParallelJob job_;
};

Team::Team() = default;
Team::~Team() = default;

bool Team::gather(int needed, int wanted) noexcept {
  if (asked_ >= needed) return true;
  dismiss();
  try {
    if (std::ssize(workers_) < wanted - 1)
      workers_ = std::vector<Worker>(static_cast<std::size_t>(wanted - 1));
  } catch (const std::bad_alloc&) {
    return false;
  }
  const auto serve = [](void* workers) {
    static_cast<Worker*>(workers)[omp_get_thread_num() - 1].serve();
  };
  GOMP_parallel_start(serve, workers_.data(), static_cast<unsigned>(wanted));
  asked_ = wanted;
  size_ = omp_get_num_threads();
  dismiss_before_forks();
  return true;
}

void Team::run(const ParallelJob& job, int threads) noexcept {
  const int shares = std::min(threads, size_);
  const std::span workers(workers_.data(), static_cast<std::size_t>(shares - 1));
  // A `parallel_for` inside the job must not find the team.
  Team* const current = std::exchange(current_team, nullptr);
  for (int share = 1; Worker& worker : workers) worker.offer(job, share++, shares);
  job.run_share(0, shares);
  for (int share = 1; Worker& worker : workers) {
    if (worker.withdraw()) job.run_share(share, shares);
    ++share;
  }
  for (Worker& worker : workers) worker.wait_until_done();
  current_team = current;
}

void Team::dismiss() noexcept {
  if (!is_gathered()) return;
  for (Worker& worker : std::span(workers_.data(), static_cast<std::size_t>(size_ - 1)))
    worker.dismiss();
  GOMP_parallel_end();
  asked_ = size_ = 0;
}

}  // namespace opmux
