// One run of a graph: the values so far, and the calls that make the next.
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
  /// A first run lets go of each weight's pages after its use: most are packed by then.
  Executor(const Graph& graph, const Target& target, const Watcher& watcher, bool is_first);

  void set(ValueId id, Value value) { slots_[id] = std::move(value); }
  Value take(ValueId id) { return std::exchange(slots_[id], {}); }

  Values run(const Block& block, Values inputs);
  /// Errors name the node.
  void run(const Node& node);

 private:
  const Value& get(ValueId id) const;
  Values gather(const ValueIds& ids) const;
  Tensor spare_input(const Node& node) const;
  void give(const Node& node, Values results);
  void run_op(const Node& node);
  void run_loop(const Node& node);
  void compute(const Node& node);

  const Graph& graph_;
  const Target& target_;
  const Watcher& watcher_;
  bool is_first_;
  Values slots_;
  CallWatch watch_;
  Context context_;
};

}  // namespace opmux::program
