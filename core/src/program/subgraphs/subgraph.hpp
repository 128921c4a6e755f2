// Some of a program's nodes, which one backend compiles and runs as a whole.
#pragma once

#include <opmux/detail/call_graph.hpp>
#include <opmux/program.hpp>
#include <optional>

#include "plugins/graphs/graph_backend.hpp"
#include "program/graph.hpp"
#include "program/target.hpp"

namespace opmux::program {

class Subgraph {
 public:
  /// The block's inputs are tensors, and numbers that follow from sizes.
  Subgraph(std::string own_name, const GraphBackend& taker, Block nodes)
      : name(std::move(own_name)), backend(taker), block(std::move(nodes)) {}

  /// What the backend makes of it for inputs like these, which may be placeholders. A refusal is
  /// logged the first time.
  GraphCache::Held compiled_for(const Graph& graph, const Target& target,
                                const Values& inputs) const;

  /// Empty if the backend does not take it at these sizes. Its nodes must then run one by one.
  std::optional<Values> run(const Graph& graph, const Target& target, const Values& inputs,
                            const Watcher& watcher, CallObserver* observer) const;

  const std::string name;
  const GraphBackend& backend;
  Block block;

 private:
  /// A compiled graph may hold its own copy of the weights.
  static constexpr size_t kMostSetsOfSizes = 16;

  Compilation compile(const Graph& graph, const Target& target, const Values& inputs) const;
  detail::CallGraph as_calls(const Graph& graph, const Values& inputs) const;

  mutable GraphCache cache_{kMostSetsOfSizes};
};

}  // namespace opmux::program
