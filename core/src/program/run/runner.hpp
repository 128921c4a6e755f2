// Runs a plan, from the caller's inputs to the caller's outputs.
#pragma once

#include <array>
#include <atomic>
#include <opmux/program.hpp>

namespace opmux::program {

struct Plan;
struct Workspace;

/// The buffers that a model updates. The caller keeps other threads away from them during a run.
struct State {
  TensorList buffers;  ///< one for each of the graph's weights
  /// Set while the buffers are being written, so that it stays set if that does not finish.
  bool* may_be_half_written = nullptr;
};

class Runner {
 public:
  explicit Runner(const Plan& plan) : plan_(plan) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  /// Throws a Usage error, having changed nothing, if the inputs do not fit.
  Values run(const Values& positional, const Keywords& named, const State& state,
             const Watcher& watcher) const;

 private:
  /// With more threads than this at once, the others bind anew in each run.
  static constexpr size_t kMostWorkspaces = 256;

  std::unique_ptr<Workspace> take_workspace() const;
  void give_back(std::unique_ptr<Workspace> workspace) const;

  const Plan& plan_;
  /// A run takes one out and puts it back, so threads need no lock, and share no arena.
  mutable std::array<std::atomic<Workspace*>, kMostWorkspaces> idle_{};
};

}  // namespace opmux::program
