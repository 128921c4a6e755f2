#include "program/plan/rewriter.hpp"

#include <algorithm>

namespace opmux::program {
namespace {

/// A node with no results is an assertion, which must stay.
bool has_effect(const Graph& graph, const Node& node) {
  const auto any_effect = [&](const Block& block) {
    return std::ranges::any_of(block.nodes,
                               [&](const Node& inner) { return has_effect(graph, inner); });
  };
  return node.results.empty() || node.kind == Node::Kind::Unknown ||
         !written_by(graph, node).empty() || std::ranges::any_of(node.blocks, any_effect);
}

void keep_needed(const Graph& graph, Block& block, std::vector<bool>& needed) {
  for (const ValueId id : block.outputs) needed[id] = true;
  for (auto node = block.nodes.end(); node != block.nodes.begin();) {
    --node;
    if (std::ranges::none_of(node->results, [&](ValueId id) -> bool { return needed[id]; }) &&
        !has_effect(graph, *node)) {
      node = block.nodes.erase(node);
      continue;
    }
    node->for_each_input([&](ValueId id) { needed[id] = true; });
    for (Block& inner : node->blocks) keep_needed(graph, inner, needed);
  }
}

}  // namespace

std::vector<Argument> named_arguments(std::initializer_list<NamedArgument> named) {
  std::vector<Argument> arguments;
  for (const auto& [position, argument] : named) {
    if (arguments.size() <= position) arguments.resize(position + 1);
    arguments[position] = argument;
  }
  return arguments;
}

void eliminate_dead_code(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const ValueId id : graph.main.inputs) needed[id] = true;
  keep_needed(graph, graph.main, needed);
  for (ValueId id = 0; id < needed.size(); ++id) {
    if (!needed[id]) graph.values[id].constant.reset();
  }
}

void Rewriter::apply(Graph& graph, const Target& target, const Rule& rule) {
  Rewriter rewriter(graph, target);
  const auto substitute = [&](ValueIds& ids) {
    for (ValueId& id : ids) {
      if (const auto found = rewriter.replacements_.find(id); found != rewriter.replacements_.end())
        id = found->second;
    }
  };
  for_each_block(graph.main, [&](Block& block) {
    rewriter.block_ = &block;
    for (auto node = block.nodes.begin(); node != block.nodes.end(); ++node) {
      rewriter.current_ = node;
      for (Argument& argument : node->arguments) substitute(argument.values);
      const bool gives_tensor = !node->results.empty() && graph.type_of(node->result()) != nullptr;
      if (node->kind == Node::Kind::Op && gives_tensor) rule(rewriter, *node);
    }
    substitute(block.outputs);
  });
  eliminate_dead_code(graph);
}

std::optional<ValueId> Rewriter::tensor_argument(const Node& node, size_t index) const {
  if (index >= node.arguments.size() || !node.arguments[index].is_single()) return std::nullopt;
  const ValueId id = node.arguments[index].values[0];
  return graph.type_of(id) != nullptr ? std::optional(id) : std::nullopt;
}

std::optional<double> Rewriter::number_argument(const Node& node, size_t index) const {
  std::optional<Scalar> found;
  if (const auto* scalar = graph.constant_as<Scalar>(node, index)) found = *scalar;
  if (const auto* held = graph.constant_as<Tensor>(node, index);
      held != nullptr && held->rank() == 0)
    found = held->at(0);
  return found && !found->is_complex() ? std::optional(found->to<double>()) : std::nullopt;
}

const Node* Rewriter::fusable_producer(std::optional<ValueId> id,
                                       std::initializer_list<std::string_view> ops) const {
  const Node* node = id ? analysis.producer(*id) : nullptr;
  const bool fits = node != nullptr && node->kind == Node::Kind::Op && node->result() == id &&
                    graph.type_of(node->result()) != nullptr &&
                    std::ranges::any_of(ops, [&](std::string_view op) { return node->is(op); });
  return fits && analysis.is_fusable(*node) && analysis.is_unchanged_until(*node, *current_)
             ? node
             : nullptr;
}

const Node* Rewriter::single_use_producer(std::optional<ValueId> id,
                                          std::initializer_list<std::string_view> ops) const {
  return id && analysis.use_count(*id) == 1 ? fusable_producer(id, ops) : nullptr;
}

bool Rewriter::try_fuse(Node& node, MatchedNodes matched, std::string_view op,
                        std::vector<Argument> arguments) {
  const auto is_used = [&](ValueId id) { return analysis.use_count(id) > 0; };
  if (!analysis.is_fusable(node) ||
      std::any_of(node.results.begin() + 1, node.results.end(), is_used))
    return false;
  matched.push_back(&node);
  Node fused{.name = node.name, .module = matched[0]->module, .results = {node.result()}};
  fused.become(op, std::move(arguments));
  if (!may_replace(graph, target, matched, fused)) return false;
  node = std::move(fused);
  return true;
}

Node Rewriter::new_node(std::string_view op, std::vector<Argument> arguments,
                        const std::vector<TensorType>& results) {
  Node node{.name = text(current_->name, "/", stem_of(op.substr(op.rfind(':') + 1))),
            .module = current_->module};
  for (const TensorType& result : results) node.results.push_back(graph.add({result}));
  node.become(op, std::move(arguments));
  return node;
}

ValueId Rewriter::insert_node(std::string_view op, std::vector<Argument> arguments,
                              TensorType result) {
  Node node = new_node(op, std::move(arguments), {std::move(result)});
  for (const ValueId base : aliased_by(node)) analysis.add_alias(node.result(), base);
  return block_->nodes.insert(current_, std::move(node))->result();
}

ValueIds Rewriter::try_insert(const MatchedNodes& matched, std::string_view op,
                              std::vector<Argument> arguments,
                              const std::vector<TensorType>& results) {
  Node node = new_node(op, std::move(arguments), results);
  if (!may_replace(graph, target, matched, node)) return {};
  return block_->nodes.insert(current_, std::move(node))->results;
}

void Rewriter::replace_result_with(ValueId other) {
  replacements_[current_->result()] = other;
  analysis.add_alias(current_->result(), other);
}

}  // namespace opmux::program
