// Keeps OpenMP's threads ready from one `parallel_for` to the next, during a model's run.
//
// They stay in one parallel region and wait there for jobs, so OpenMP's wait policy does not slow
// the hand-over. They are the threads that PyTorch and oneDNN use too, so no second pool competes
// for the cores.
#pragma once

#include <opmux/abi.h>

#include <cstdint>
#include <vector>

namespace opmux {

/// One `parallel_for`. Its ranges do not depend on how many threads are free, so neither does a
/// result.
struct ParallelJob {
  opmux_range_fn body = nullptr;
  void* data = nullptr;
  std::int64_t count = 0;
  std::int64_t ranges = 0;

  /// Runs one of `shares` equal shares of the ranges, with as much stack as a kernel starts with.
  void run_share(std::int64_t share, std::int64_t shares) const;
};

/// The calling thread, which leads, and some of OpenMP's, which work for it.
class Team {
 public:
  Team();
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  /// Whether the leader is inside the team's parallel region.
  bool is_gathered() const { return asked_ > 0; }
  /// Makes sure of `needed` threads, as far as OpenMP gives them. If there are fewer, it asks for
  /// `wanted`. Returns false if there is no memory for that.
  bool gather(int needed, int wanted) noexcept;
  /// Runs the job on at most `threads` of the gathered threads.
  void run(const ParallelJob& job, int threads) noexcept;
  /// Hands the threads back to OpenMP, if they are gathered.
  void dismiss() noexcept;

 private:
  class Worker;

  std::vector<Worker> workers_;
  int asked_ = 0;
  int size_ = 0;  ///< with the leader
};

/// The team that this thread's `parallel_for` uses. With none, each call is a parallel region.
extern constinit thread_local Team* current_team __attribute__((tls_model("initial-exec")));

/// Sets `current_team` for a while. A parallel region inside a team's would get one thread, so code
/// that may use OpenMP itself runs in a scope whose team is null.
class TeamScope {
 public:
  explicit TeamScope(Team* team) : outer_(current_team) { switch_to(team); }
  TeamScope(const TeamScope&) = delete;
  TeamScope& operator=(const TeamScope&) = delete;
  ~TeamScope() { switch_to(outer_); }

 private:
  static void switch_to(Team* team) {
    if (current_team != nullptr) current_team->dismiss();
    current_team = team;
  }

  Team* outer_;
};

}  // namespace opmux
