// Runs a graph node by node, with each call checked and routed as it comes.
#pragma once

#include <opmux/program.hpp>

#include "call/watch.hpp"
#include "program/graph.hpp"
#include "program/target.hpp"

namespace opmux::program {

/// Throws an Interrupted error if the watcher wants the run to end.
inline void stop_if_asked(const Watcher& watcher) {
  if (watcher.should_stop && watcher.should_stop())
    raise(ErrorKind::Interrupted, "the run was interrupted");
}

class Executor {
 public:
  /// `slots` has None for each of the graph's values, and has again once a block has run. A first
  /// run lets go of each weight's pages after its use: most are packed by then.
  Executor(const Graph& graph, const Target& target, Values& slots, const Watcher& watcher,
           bool is_first);

  const Value& get(ValueId id) const {
    const Value* constant = graph_.constant(id);
    return constant != nullptr ? *constant : slots_[id];
  }
  void set(ValueId id, Value value) { slots_[id] = std::move(value); }
  Value take(ValueId id) { return std::exchange(slots_[id], {}); }

  Values run(const Block& block, Values inputs);
  /// Sets the node's results. Errors name the node.
  void run(const Node& node, CallObserver* observer = nullptr);
  /// Lets go of the values that no later node needs.
  void release(const Node& node) {
    for (const ValueId id : node.last_uses) set(id, {});
  }
  /// Returns the block's outputs, and lets go of the rest of its values.
  Values finish(const Block& block);

 private:
  Values gather(const ValueIds& ids) const;
  void separate(const Node& node, Results& results) const;
  Tensor spare_input(const Node& node) const;
  void give(const Node& node, Values results);
  void run_op(const Node& node);
  void run_loop(const Node& node);
  void run_subgraph(const Node& node);
  void compute(const Node& node);

  const Graph& graph_;
  const Target& target_;
  const Watcher& watcher_;
  bool is_first_;
  Values& slots_;
  CallWatch watch_;
  Context context_;
};

}  // namespace opmux::program
