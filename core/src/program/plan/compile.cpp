// The stages between a graph as it was read and the one that runs.
#include <algorithm>
#include <set>

#include "program/plan/passes.hpp"
#include "program/plan/plan.hpp"
#include "program/read/errors.hpp"
#include "program/subgraphs/partition.hpp"

namespace opmux::program {
namespace {

void keep_quantized(Graph& graph, const Target& target, const Watcher& watcher) {
  fold_constants(graph, target, watcher, QuantizedFolding::Move);
  recover_quantization(graph, target);
  share_quantization(graph, target);
  fold_paddings(graph, target);
  fuse_quantized_layers(graph, target);
  fuse_activations_and_norms(graph, target);
  fuse_quantized_epilogues(graph, target);
}

void fuse_layers(Graph& graph, const Target& target, const Watcher& watcher) {
  simplify(graph, target);
  if (may_be_quantized(graph)) keep_quantized(graph, target, watcher);
  fold_constants(graph, target, watcher);
  fold_paddings(graph, target);
  use_channels_last(graph, target);
  fold_batch_norms(graph, target);
  fuse_activations_and_norms(graph, target);
  fuse_attention(graph, target);
  share_repeated_heads(graph, target);
  fuse_rotary_embeddings(graph, target);
  fuse_epilogues(graph, target);
  fuse_depthwise_blocks(graph, target);
  // The fusions have added views of weights, such as transposes, which can be folded too.
  fold_constants(graph, target, watcher);
  // Only now, since a pattern takes in only the nodes that nothing else reads.
  merge_equal_nodes(graph, target);
}

void finish_rewrites(Graph& graph, const Target& target) {
  recover_scatters(graph, target);
  update_in_place(graph);
  fuse_chains(graph, target);
}

bool has_unknown_ops(const Graph& graph) {
  bool found = false;
  for_each_block(graph.main, [&](const Block& block) {
    found = found || std::ranges::count(block.nodes, Node::Kind::Unknown, &Node::kind) > 0;
  });
  return found;
}

std::vector<Plan::InputUse> find_input_uses(const Graph& graph, const GraphAnalysis& analysis) {
  // torch.compile passes each size and stride that varies as an integer too.
  std::set<std::string> layout_symbols;
  for (const ValueId id : graph.main.inputs) {
    const TensorType* type = graph.type_of(id);
    if (type == nullptr) continue;
    layout_symbols.insert(type->symbolic_sizes.begin(), type->symbolic_sizes.end());
    layout_symbols.insert(type->symbolic_strides.begin(), type->symbolic_strides.end());
  }
  layout_symbols.erase("");
  std::vector<Plan::InputUse> uses;
  for (const ValueId id : graph.main.inputs) {
    const bool is_tensor = graph.type_of(id) != nullptr && graph.constant(id) == nullptr;
    const bool is_size = graph.constant(id) == nullptr && graph.values[id].example.is_integral() &&
                         layout_symbols.contains(graph.values[id].expression);
    uses.push_back({is_tensor && analysis.is_written(id), analysis.strides_matter(id),
                    is_tensor && analysis.strides_are_read(id), analysis.offset_matters(id),
                    is_tensor || is_size});
  }
  return uses;
}

}  // namespace

void prepare(Graph& graph, const Target& target) {
  if (has_unknown_ops(graph)) require_kernels(graph, target);
  check_recorded_dtypes(graph, target);
  normalize_effects(graph);
}

void Plan::compile_all(const std::vector<std::shared_ptr<Plan>>& plans, const Target& target,
                       const ProgramOptions& options) {
  std::vector<Graph*> graphs;
  for (const std::shared_ptr<Plan>& plan : plans) {
    graphs.push_back(&plan->graph);
    naming_program(plan->name, plans.size(), [&] {
      plan->saved = std::make_unique<const SavedGraph>(plan->graph, plan->target);
      if (options.optimize) fuse_layers(plan->graph, plan->target, options.watcher);
    });
  }
  if (options.optimize) merge_projections(graphs, target);
  for (const std::shared_ptr<Plan>& plan : plans)
    naming_program(plan->name, plans.size(), [&] { plan->finish(options); });
}

void Plan::finish(const ProgramOptions& options) {
  if (options.optimize) finish_rewrites(graph, target);
  require_kernels(graph, target);
  // A watcher that is told before a backend gets a subgraph is to see its inputs too.
  if (options.optimize) partition(graph, target, !options.watcher.before_subgraph);
  plan_memory(graph, target, options.optimize);

  const GraphAnalysis analysis(graph);
  input_uses = find_input_uses(graph, analysis);
  has_known_shape.resize(graph.values.size());
  for (const Node& node : graph.main.nodes) {
    for (const ValueId id : node.results) {
      const bool may_be_copied =
          node.has_own_results ||
          (!node.blocks.empty() && !analysis.is_written(id) && !analysis.escapes(id));
      has_known_shape[id] = may_be_copied && graph.type_of(id) != nullptr &&
                            !analysis.shape_may_differ(id) && !analysis.strides_matter(id) &&
                            signature.follows_from_input_shapes(id);
    }
  }
  for_each_block(graph.main, [&](const Block& block) {
    for (const Node& node : block.nodes) may_bind = may_bind && !is_one_of(node, {"aten::resize_"});
  });
}

}  // namespace opmux::program
