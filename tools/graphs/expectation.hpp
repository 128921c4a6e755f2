// What a graph of calls must give.
//
// A backend may fuse, reorder and keep more precision, so only the graph's outputs can be judged.
// The reference runs the calls one by one. Then it runs them again with noise of the size of each
// op's bound, and an element passes if its error is within twice the widest move that a trial gave
// it: the reference may be off in one direction, and the backend in the other.
//
// After a quantisation, one rounding step that falls the other way changes many later integers, and
// which ones cannot be foreseen. There an output passes if its largest error, and the sum of its
// errors, are each within twice those of some trial.
#pragma once

#include <optional>

#include "compare/judge.hpp"
#include "graphs/call_graphs.hpp"

namespace opmux::graphs {

class GraphExpectation {
 public:
  /// Runs the reference, and throws if that fails. `declared` are the plugin's profiles.
  GraphExpectation(const compare::Judge& judge, const CallGraph& given, std::string plugin,
                   Precision declared);

  /// The graph on the CPU, with the reference's value for every result.
  const CallGraph& graph() const { return graph_; }
  /// One of its calls, as if the plugin had made it.
  KernelRun as_run(std::size_t call) const;

  /// The verdict's bounds are for each output, and are empty where no trial was needed.
  compare::Verdict judge(const Tensors& outputs);

  /// Judges one call alone, by its op's bound. `actual` is what the plugin gave for those of its
  /// results that are in `wanted`.
  compare::Verdict judge_call(std::size_t call, const Tensors& wanted, const Tensors& actual);

 private:
  const std::vector<Floats>& bounds_of(std::size_t call);
  /// Empty if the noise made an op fail.
  Tensors run_trial(int trial);
  /// Whether each output comes after an op that makes integers of floats.
  std::vector<bool> find_quantized_outputs() const;
  /// Why a difference may be no fault. Empty if there is no such reason.
  std::string why_unspecified();

  const compare::Judge& judge_;
  CallGraph graph_;
  std::string plugin_;
  Precision declared_;
  std::vector<std::optional<std::vector<Floats>>> bounds_;  ///< by call
};

}  // namespace opmux::graphs
