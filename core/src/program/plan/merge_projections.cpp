// Runs linear layers that share an input as one product, and gives each its part of the result:
//
//   query = linear(x, q_weight)          all   = linear(x, cat([q_weight, k_weight]))
//   key   = linear(x, k_weight)    ->    query = all[..., :n]
//                                        key   = all[..., n:]
//
// That wakes the threads, and packs or quantises the input, once for all of them.
#include <algorithm>
#include <map>

#include "program/plan/equal_nodes.hpp"
#include "program/plan/joined_weights.hpp"
#include "program/plan/passes.hpp"
#include "program/plan/projections.hpp"
#include "program/plan/quantized.hpp"

namespace opmux::program {
namespace {

Tensors parameters_of(const ProjectionGroup& layers, Tensor Projection::* parameter) {
  Tensors parameters;
  for (const Projection& layer : layers) parameters.push_back(layer.*parameter);
  return parameters;
}

/// Who reads each weight, in all the programs that are loaded together.
class WeightUses {
 public:
  void add(const Graph& graph) {
    for_each_block(graph.main, [&](const Block& block) {
      for (const Node& node : block.nodes) {
        node.for_each_input([&](ValueId id) {
          const Value* constant = graph.constant(id);
          const auto* tensor = constant == nullptr ? nullptr : constant->get_if<Tensor>();
          if (tensor != nullptr)
            ++uses_.try_emplace(tensor->data(), uses_.size()).first->second.all;
        });
      }
    });
  }

  void add(const ProjectionGroup& group) { ++groups_[key_of(weights_of(in_joined_order(group)))]; }

  /// The order in which the weights lie, if that spares a copy. It is the same in every program.
  ProjectionGroup in_joined_order(ProjectionGroup layers) const {
    std::ranges::sort(layers, {}, [](const Projection& layer) { return layer.weight.data(); });
    if (are_adjacent(weights_of(layers))) return layers;
    std::ranges::sort(layers, {},
                      [&](const Projection& layer) { return uses_.at(layer.weight.data()).rank; });
    return layers;
  }

  /// Whether the weights are only ever used in just this group. Any other use would pack one of
  /// them a second time.
  bool are_always_together(const Tensors& weights) const {
    const int64_t groups = groups_.at(key_of(weights));
    return std::ranges::all_of(
        weights, [&](const Tensor& weight) { return uses_.at(weight.data()).all == groups; });
  }

  static Tensors weights_of(const ProjectionGroup& layers) {
    return parameters_of(layers, &Projection::weight);
  }

 private:
  struct Uses {
    size_t rank;  ///< among the weights, by their first use
    int64_t all = 0;
  };

  std::map<const void*, Uses> uses_;  ///< by a weight's address, which its transpose has too
  std::map<std::string, int64_t> groups_;
};

/// A call, and the type of its result.
struct PlannedCall {
  std::string_view op;
  std::vector<Argument> arguments;
  TensorType type;
};

/// Rewrites one graph.
class ProjectionMerger {
 public:
  ProjectionMerger(const WeightUses& uses, WeightJoiner& joiner,
                   const std::vector<ProjectionGroup>& groups)
      : uses_(uses), joiner_(joiner) {
    for (const ProjectionGroup& group : groups) by_first_node_[group.front().node] = &group;
  }

  void see(Rewriter& rewriter, Node& node) {
    if (const auto group = by_first_node_.find(&node); group != by_first_node_.end())
      insert_product(rewriter, *group->second);
    if (const auto part = parts_.find(&node); part != parts_.end())
      take_part(rewriter, node, part->second);
  }

 private:
  struct Part {
    Projection layer;
    ValueId product;
    int64_t start;
    bool needs_flattening;
  };

  void insert_product(Rewriter& rewriter, const ProjectionGroup& group) {
    const ProjectionGroup layers = uses_.in_joined_order(group);
    const Tensors weights = WeightUses::weights_of(layers);
    const Tensor weight =
        uses_.are_always_together(weights) ? joiner_.join_weights(weights) : Tensor();
    if (!weight.defined()) return;
    const Projection& first = group.front();
    const bool has_one_input =
        std::ranges::count(group, first.input, &Projection::input) == std::ssize(group);
    const ValueId input = has_one_input ? first.input : first.unflattened;
    PlannedCall call = product_of(rewriter, layers, input, weight);
    Node merged;
    merged.become(call.op, call.arguments);
    // A route may depend on the size of a call.
    if (plugin_of_product(rewriter, merged) != plugin_of_product(rewriter, *first.node)) return;
    const ValueId product = rewriter.insert_node(call.op, std::move(call.arguments), call.type);
    int64_t start = 0;
    for (const Projection& layer : layers) {
      parts_.emplace(layer.node, Part{layer, product, start, layer.input != input});
      start += layer.width();
    }
  }

  PlannedCall product_of(Rewriter& rewriter, const ProjectionGroup& layers, ValueId input,
                         const Tensor& weight) {
    Graph& graph = rewriter.graph;
    const Projection& any = layers.front();
    const auto joined = [&](Tensor Projection::* parameter, DType dtype) {
      return graph.literal(joiner_.join_parameters(parameters_of(layers, parameter),
                                                   WeightUses::weights_of(layers), dtype));
    };
    TensorType type = with_last_size(rewriter.type(input), weight.sizes()[0]);
    type.dtype = rewriter.type(any.node->result()).dtype;
    if (!any.node->is(kQuantizedLinear)) {
      using Op = schema::linear;
      return {"aten::linear",
              named_arguments({{Op::kInput, as_argument(input)},
                               {Op::kWeight, graph.literal(weight)},
                               {Op::kBias, joined(&Projection::bias, weight.dtype())}}),
              type};
    }
    using Op = QuantizedLinear;
    std::vector<Argument> arguments = any.node->arguments;
    arguments[Op::kInput] = as_argument(input);
    arguments[Op::kWeight] = graph.literal(weight);
    arguments[Op::kWeightScale] = joined(&Projection::scale, any.scale.dtype());
    arguments[Op::kWeightZeroPoint] = joined(&Projection::zero_point, DType::Int8);
    arguments[Op::kBias] = joined(&Projection::bias, DType::Float32);
    arguments[Op::kActivation] = {};
    return {kQuantizedLinear, std::move(arguments), type};
  }

  /// The node becomes the last of the calls that lead from the product to its result.
  static void take_part(Rewriter& rewriter, Node& node, const Part& part) {
    Graph& graph = rewriter.graph;
    const int64_t width = part.layer.width();
    using Slice = schema::slice_Tensor;
    PlannedCall call{"aten::slice.Tensor",
                     named_arguments({{Slice::kSelf, as_argument(part.product)},
                                      {Slice::kDim, graph.literal(-1)},
                                      {Slice::kStart, graph.literal(part.start)},
                                      {Slice::kEnd, graph.literal(part.start + width)}}),
                     rewriter.type(part.product)};
    call.type.sizes.back() = width;
    const auto then = [&](std::string_view op, std::vector<Argument> arguments) {
      arguments.resize(std::max<size_t>(arguments.size(), schema::kSelf + 1));
      arguments[schema::kSelf] =
          as_argument(rewriter.insert_node(call.op, std::move(call.arguments), call.type));
      call = {op, std::move(arguments), rewriter.type(node.result())};
    };
    if (part.needs_flattening) {
      then("aten::reshape",
           named_arguments({{schema::reshape::kShape, graph.literal(Ints{-1, width})}}));
    }
    const std::string& activation = part.layer.activation;
    if (activation == "relu") then("aten::relu", {});
    if (activation == "silu") then("aten::silu", {});
    if (activation.starts_with("gelu")) {
      then("aten::gelu",
           named_arguments({{schema::gelu::kApproximate,
                             graph.literal(activation == "gelu" ? "none" : "tanh")}}));
    }
    node.become(call.op, std::move(call.arguments));
  }

  const WeightUses& uses_;
  WeightJoiner& joiner_;
  std::map<const Node*, const ProjectionGroup*> by_first_node_;
  std::map<const Node*, Part> parts_;
};

}  // namespace

void merge_projections(const std::vector<Graph*>& graphs, const Target& target) {
  // A device's copy of a weight can neither be joined where it lies, nor leave memory.
  if (target.device != nullptr) return;
  WeightUses uses;
  std::vector<std::vector<ProjectionGroup>> groups;
  for (Graph* graph : graphs) {
    groups.push_back(find_projection_groups(*graph, target));
    uses.add(*graph);
    for (const ProjectionGroup& group : groups.back()) uses.add(group);
  }
  WeightJoiner joiner(target);
  for (size_t i = 0; i < graphs.size(); ++i) {
    if (groups[i].empty()) continue;
    ProjectionMerger merger(uses, joiner, groups[i]);
    Rewriter::apply(*graphs[i], target,
                    [&](Rewriter& rewriter, Node& node) { merger.see(rewriter, node); });
  }
}

}  // namespace opmux::program
