// Decides when each value's memory goes back to the allocator, and which inputs a result may
// overwrite.
#include <ranges>
#include <set>

#include "program/plan/passes.hpp"
#include "program/subgraphs/subgraph.hpp"

namespace opmux::program {
namespace {

void find_last_uses(const Graph& graph, Block& block) {
  std::set<ValueId> used_later(block.outputs.begin(), block.outputs.end());
  for (Node& node : std::views::reverse(block.nodes)) {
    const auto mark_use = [&](ValueId id) {
      if (graph.constant(id) == nullptr && used_later.insert(id).second)
        node.last_uses.push_back(id);
    };
    for (const ValueId id : node.results) mark_use(id);
    node.for_each_input(mark_use);
  }
}

/// Lists the inputs whose memory may take the result. The executor makes the choice, since only a
/// run can tell whether a view of an input is still alive.
void find_overwritable(const Graph& graph, const Target& target, const GraphAnalysis& analysis,
                       Node& node) {
  if (node.kind != Node::Kind::Op || !node.op->is_elementwise || node.in_place ||
      node.results.size() != 1 || node.op->out_arguments.empty() ||
      analysis.strides_matter(node.result()) || analysis.shape_may_differ(node.result()))
    return;
  const TensorType* result = graph.type_of(node.result());
  for (const ValueId id : node.last_uses) {
    const TensorType* type = graph.type_of(id);
    if (id != node.result() && type != nullptr && result != nullptr &&
        type->has_dtype_and_shape_of(*result))
      node.overwritable.push_back(id);
  }
  if (node.overwritable.empty()) return;
  // For any other kernel, core would write to a copy.
  const Kernel* kernel = first_kernel(graph, target, node);
  if (kernel == nullptr || (kernel->takes & OPMUX_TAKES_ALIASING) == 0) node.overwritable.clear();
}

}  // namespace

void plan_memory(Graph& graph, const Target& target, bool reuse) {
  const GraphAnalysis analysis(graph);
  const auto plan_block = [&](Block& block) {
    find_last_uses(graph, block);
    for (Node& node : block.nodes) {
      node.has_own_results = node.kind == Node::Kind::Subgraph ||
                             (node.kind == Node::Kind::Op && aliased_by(node).empty());
    }
  };
  for_each_block(graph.main, [&](Block& block) {
    plan_block(block);
    for (Node& node : block.nodes) {
      // A subgraph's nodes run one by one at sizes that its backend refuses.
      if (node.subgraph) plan_block(node.subgraph->block);
      if (reuse) find_overwritable(graph, target, analysis, node);
    }
  });
}

}  // namespace opmux::program
