// The stages between a graph as it was read and the one that runs.
#include <algorithm>

#include "program/plan/passes.hpp"
#include "program/plan/plan.hpp"

namespace opmux::program {
namespace {

void optimize(Graph& graph, const Target& target, const Watcher& watcher) {
  simplify(graph, target);
  fold_constants(graph, target, watcher);
  fold_paddings(graph, target);
  use_channels_last(graph, target);
  fold_batch_norms(graph, target);
  fuse_activations_and_norms(graph, target);
  fuse_attention(graph, target);
  fuse_epilogues(graph, target);
  // The fusions have added views of weights, such as transposes, which can be folded too.
  fold_constants(graph, target, watcher);
}

bool has_unknown_ops(const Graph& graph) {
  bool found = false;
  for_each_block(graph.main, [&](const Block& block) {
    found = found || std::ranges::count(block.nodes, Node::Kind::Unknown, &Node::kind) > 0;
  });
  return found;
}

}  // namespace

void prepare(Graph& graph, const Target& target) {
  if (has_unknown_ops(graph)) require_kernels(graph, target);
}

void Plan::compile(const ProgramOptions& options) {
  if (options.optimize) optimize(graph, target, options.watcher);
  require_kernels(graph, target);
  plan_memory(graph, target, options.optimize);
  const GraphAnalysis analysis(graph);
  for (const ValueId id : graph.main.inputs) {
    input_uses.push_back({analysis.is_written(id) || std::ranges::count(graph.updated, id) > 0,
                          analysis.strides_matter(id), analysis.offset_matters(id)});
  }
}

}  // namespace opmux::program
