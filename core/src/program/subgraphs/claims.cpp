#include "program/subgraphs/claims.hpp"

#include <algorithm>
#include <map>

#include "call/tracer.hpp"
#include "program/plan/dry_run.hpp"
#include "program/run/arguments.hpp"

namespace opmux::program {

Claims::Claims(const Graph& graph, const Target& target, const GraphAnalysis& analysis,
               const GraphBackend& backend, std::set<const Plugin*> waiting)
    : graph_(graph),
      target_(target),
      analysis_(analysis),
      backend_(backend),
      waiting_(std::move(waiting)) {
  // torch.compile passes each size that varies as an integer too.
  std::set<std::string> symbols;
  for (const ValueId id : graph.main.inputs) {
    if (const TensorType* type = graph.type_of(id))
      symbols.insert(type->symbolic_sizes.begin(), type->symbolic_sizes.end());
  }
  symbols.erase("");
  for (const ValueId id : graph.main.inputs) {
    if (symbols.contains(graph.values[id].expression)) sizes_.insert(id);
  }
}

bool Claims::follows_from_sizes(ValueId id) const {
  return graph_.constant(id) != nullptr || sizes_.contains(id);
}

const char* Claims::obstacle_for(const Node& node) const {
  if (!node.blocks.empty()) return "it is a branch or a loop, whose bodies are partitioned apart";
  const auto is_tensor = [&](ValueId id) { return graph_.type_of(id) != nullptr; };
  if (node.kind != Node::Kind::Op || std::ranges::none_of(node.results, is_tensor))
    return "it gives no tensor";
  if (!written_by(graph_, node).empty()) return "it changes an argument, which a graph cannot";
  if (!analysis_.is_fusable(node)) return "its strides matter, or its shape may not be as saved";
  if (!aliased_by(node).empty() && analysis_.is_written(node.result()))
    return "it may be a view of memory that is written";
  const auto is_steady = [&](ValueId id) { return is_tensor(id) || follows_from_sizes(id); };
  if (!std::ranges::all_of(inputs_of(node), is_steady))
    return "a number that it takes may differ in each run";
  return nullptr;
}

Claim Claims::ask(const Node& node) const {
  Tracer tracer(backend_, target_.context(), true, waiting_);
  std::map<ValueId, Value> inputs;
  Tensors needed;
  try {
    node.for_each_input([&](ValueId id) {
      if (inputs.contains(id)) return;
      const TensorType* type = graph_.type_of(id);
      if (const Value* constant = graph_.constant(id)) {
        inputs[id] = *constant;
      } else {
        inputs[id] =
            type != nullptr ? tracer.add_input(type->dtype, type->sizes) : example_of(graph_, id);
      }
    });
    Results results =
        call_op(tracer.context(), node, [&](ValueId id) -> const Value& { return inputs.at(id); });
    for (size_t i = 0; i < node.results.size() && std::cmp_less(i, results.size()); ++i) {
      const Tensor settled = tracer.settle(results[static_cast<int64_t>(i)]);
      if (analysis_.use_count(node.results[i]) == 0) continue;
      if (!settled.defined()) tracer.refuse("one of its results is None");
      if (settled.defined()) needed.push_back(settled);
    }
  } catch (const std::exception& error) {
    tracer.refuse(error.what());
  }
  tracer.finish(needed);
  if (const std::optional<Refusal>& refusal = tracer.refusal()) {
    if (refusal->kind == Refusal::Kind::Failed) {
      target_.runtime.log.write(
          OPMUX_LOG_WARNING,
          text(label_of(node), ": ", backend_.plugin.name(), ": ", refusal->reason));
    }
    return {.reason = refusal->reason};
  }
  const auto is_written = [&](ValueId id) { return analysis_.is_written(id); };
  if (!tracer.computes() || dequantizes(*node.op)) {
    // A follower may run at another time, and more than once.
    if (std::ranges::any_of(inputs_of(node), is_written) ||
        std::ranges::any_of(node.results, is_written))
      return {.reason = "it only views, copies or dequantises memory that is written"};
    return {Claim::Role::Follower};
  }
  return {Claim::Role::Member};
}

Claim Claims::of(const Node& node) {
  const bool gives_sizes =
      is_one_of(node, {"aten::sym_size", "aten::sym_numel"}) ||
      (node.kind == Node::Kind::Number &&
       std::ranges::all_of(inputs_of(node), [&](ValueId id) { return follows_from_sizes(id); }));
  if (gives_sizes) sizes_.insert(node.results.begin(), node.results.end());
  if (const char* obstacle = obstacle_for(node)) return {.reason = obstacle};
  return ask(node);
}

}  // namespace opmux::program
