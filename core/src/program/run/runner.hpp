// Runs a plan, from the caller's inputs to the caller's outputs.
#pragma once

#include <opmux/program.hpp>

namespace opmux::program {

struct Plan;

/// The buffers that a model updates. The caller keeps other threads away from them during a run.
struct State {
  TensorList buffers;  ///< one for each of the graph's weights
  /// Set while the buffers are being written, so that it stays set if that does not finish.
  bool* may_be_half_written = nullptr;
};

class Runner {
 public:
  explicit Runner(const Plan& plan) : plan_(plan) {}

  /// Throws a Usage error, having changed nothing, if the inputs do not fit.
  Values run(const Values& positional, const Keywords& named, const State& state,
             const Watcher& watcher) const;

 private:
  const Plan& plan_;
};

}  // namespace opmux::program
