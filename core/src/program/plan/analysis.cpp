#include "program/plan/analysis.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <opmux/sdk/schema.hpp>
#include <ranges>

namespace opmux::program {
namespace {

/// Whether the result has another shape than recorded if a size that varies is 1.
bool assumes_two_or_more(const Graph& graph, const Node& node) {
  const bool squeezes = is_one_of(node, {"aten::squeeze", "aten::squeeze_copy"});
  const bool clips =
      is_one_of(node, {"aten::slice", "aten::slice_copy", "aten::diagonal", "aten::diagonal_copy",
                       "aten::split", "aten::split_copy", "aten::chunk"});
  if (!(squeezes || clips) || !node.arguments[schema::kSelf].is_single() || node.results.empty())
    return false;
  const TensorType* self = graph.type_of(node.arguments[schema::kSelf].values[0]);
  const TensorType* result = graph.type_of(node.result());
  for (int64_t dim = 0; self != nullptr && result != nullptr && dim < self->rank(); ++dim) {
    if (self->is_fixed(dim)) continue;
    if (squeezes) {
      // The forms of squeeze take one dim, a list of them, or none at all.
      constexpr size_t kDim = schema::squeeze_dim::kDim;
      const bool has_dim = node.arguments.size() > kDim;
      const auto* one = has_dim ? graph.constant_as<Scalar>(node, kDim) : nullptr;
      const auto* many = has_dim ? graph.constant_as<Ints>(node, kDim) : nullptr;
      const auto names = [&](int64_t named) { return named == dim || named == dim - self->rank(); };
      if (one != nullptr ? names(one->to<int64_t>())
                         : many == nullptr || std::ranges::any_of(*many, names))
        return true;
    } else if (result->rank() != self->rank() || (result->is_fixed(dim) && result->size(dim) > 1)) {
      return true;
    }
  }
  return false;
}

}  // namespace

GraphAnalysis::GraphAnalysis(const Graph& graph)
    : graph_(graph), values_(graph.values.size()), parents_(graph.values.size()) {
  std::iota(parents_.begin(), parents_.end(), 0);
  std::map<size_t, ValueId> by_storage;
  for (const Weight& weight : graph.weights)
    unite(by_storage.emplace(weight.storage, weight.id).first->second, weight.id);
  number_nodes(graph.main);
  for (size_t position = 0; position < nodes_.size(); ++position) {
    for (const ValueId id : written_by(graph, *nodes_[position]))
      writes_[alias_set(id)].push_back(static_cast<Position>(position));
  }
  for (const ValueId id : graph.main.outputs) values_[alias_set(id)].escapes = true;
  find_last_uses_of_views();
  find_where_strides_matter();
  find_shapes_that_may_differ(graph.main);
}

void GraphAnalysis::number_nodes(const Block& block) {
  const auto use = [&](ValueId id, Position position) {
    ++values_[id].uses;
    values_[id].last_use = std::max(values_[id].last_use, position);
  };
  for (const Node& node : block.nodes) {
    const Position position = std::ssize(nodes_);
    nodes_.push_back(&node);
    // An inner block may keep a view of an operand, and hand it on as a result.
    node.for_each_input([&](ValueId id) { use(id, node.blocks.empty() ? position : kEnd); });
    for (const ValueId id : node.results) {
      values_[id].producer = &node;
      values_[id].position = position;
    }
    unite_aliases(node);
    for (const Block& inner : node.blocks) {
      for (const ValueId id : inner.inputs) owners_[id] = &node;
      number_nodes(inner);
    }
  }
  for (const ValueId id : block.outputs) use(id, kEnd);
}

ValueId GraphAnalysis::alias_set(ValueId id) const {
  if (id >= parents_.size()) return id;
  while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
  return id;
}

void GraphAnalysis::unite(ValueId a, ValueId b) {
  const ValueId first = alias_set(a);
  parents_[alias_set(b)] = first;
}

void GraphAnalysis::add_alias(ValueId view, ValueId base) {
  while (parents_.size() <= std::max(view, base)) parents_.push_back(parents_.size());
  unite(base, view);
}

void GraphAnalysis::unite_aliases(const Node& node) {
  const auto unite_each = [&](const ValueIds& these, const ValueIds& those) {
    for (size_t i = 0; i < std::min(these.size(), those.size()); ++i) unite(these[i], those[i]);
  };
  if (const ValueIds bases = aliased_by(node); !bases.empty() && !node.results.empty()) {
    for (const ValueId id : bases) unite(id, node.result());
    for (const ValueId id : node.results) unite(node.result(), id);
  } else if (node.kind == Node::Kind::Cond) {
    for (const Block& branch : node.blocks) {
      unite_each(branch.inputs, node.arguments[Node::kCondOperands].values);
      unite_each(branch.outputs, node.results);
    }
  } else if (node.kind == Node::Kind::Loop) {
    for (const Block& part : node.blocks) unite_each(part.inputs, inputs_of(node));
    unite_each(node.results, node.arguments[Node::kLoopCarried].values);
    unite_each(node.results, node.blocks[Node::kLoopBody].outputs);
  }
}

void GraphAnalysis::find_last_uses_of_views() {
  for (Entry& value : values_) value.last_use_of_views = value.last_use;
  for (const Node* node : std::views::reverse(nodes_)) {
    Position last = -1;
    for (const ValueId id : node->results) last = std::max(last, values_[id].last_use_of_views);
    for (const ValueId id : aliased_by(*node))
      values_[id].last_use_of_views = std::max(values_[id].last_use_of_views, last);
  }
}

void GraphAnalysis::find_where_strides_matter() {
  ValueIds read;
  ValueIds deciding;
  for (const Node* node : nodes_) {
    const bool reads = reads_strides(graph_, *node);
    if (!reads && (!aliases_by_strides(*node) || is_unchanged_while_in_use(*node))) continue;
    ValueIds& marked = reads ? read : deciding;
    std::ranges::copy(node->results, std::back_inserter(marked));
    for (const ValueId id : node->arguments[schema::kSelf].values) {
      marked.push_back(id);
      if (reads) values_[alias_set(id)].offset_matters = true;
    }
  }
  std::ranges::copy(read, std::back_inserter(deciding));
  mark_upstream(std::move(read), &Entry::strides_are_read);
  mark_upstream(std::move(deciding), &Entry::strides_matter);
}

/// A result's strides follow its inputs', so if a value's strides matter, so do those of every
/// value that it is computed from.
void GraphAnalysis::mark_upstream(ValueIds pending, bool Entry::* flag) {
  std::vector<bool> is_visited(nodes_.size());
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (graph_.type_of(id) == nullptr || std::exchange(values_[id].*flag, true)) continue;
    const auto owner = owners_.find(id);
    const Node* source = owner != owners_.end() ? owner->second : values_[id].producer;
    if (source == nullptr) continue;
    if (owner == owners_.end()) {
      const auto position = static_cast<size_t>(values_[id].position);
      if (is_visited[position]) continue;
      is_visited[position] = true;
    }
    std::ranges::copy(source->in_place ? aliased_by(*source) : inputs_of(*source),
                      std::back_inserter(pending));
    for (const Block& inner : source->blocks)
      std::ranges::copy(inner.outputs, std::back_inserter(pending));
  }
}

void GraphAnalysis::find_shapes_that_may_differ(const Block& block) {
  const auto any_may_differ = [&](const ValueIds& ids) {
    return std::ranges::any_of(ids, [&](ValueId id) { return shape_may_differ(id); });
  };
  for (const Node& node : block.nodes) {
    bool may_differ = any_may_differ(inputs_of(node)) || assumes_two_or_more(graph_, node);
    for (const Block& inner : node.blocks) {
      for (const ValueId id : inner.inputs) values_[id].shape_may_differ = may_differ;
      find_shapes_that_may_differ(inner);
    }
    for (const Block& inner : node.blocks) may_differ = may_differ || any_may_differ(inner.outputs);
    for (const ValueId id : node.results) values_[id].shape_may_differ = may_differ;
  }
}

int64_t GraphAnalysis::write_count(ValueId id) const {
  const auto found = writes_.find(alias_set(id));
  return found == writes_.end() ? 0 : std::ssize(found->second);
}

bool GraphAnalysis::is_unchanged_between(const Node& node, Position after, Position until) const {
  const auto is_changed = [&](ValueId id) {
    const auto found = writes_.find(alias_set(id));
    if (found == writes_.end()) return false;
    const auto next = std::ranges::upper_bound(found->second, after);
    return next != found->second.end() && *next <= until;
  };
  return std::ranges::none_of(inputs_of(node), is_changed) &&
         std::ranges::none_of(node.results, is_changed);
}

bool GraphAnalysis::is_unchanged_until(const Node& node, const Node& later) const {
  return is_unchanged_between(node, position(node.result()), position(later.result()));
}

bool GraphAnalysis::is_unchanged_while_in_use(const Node& node) const {
  Position last = -1;
  for (const ValueId id : node.results) last = std::max(last, entry(id).last_use_of_views);
  return node.results.empty() || is_unchanged_between(node, position(node.result()), last);
}

bool GraphAnalysis::is_fusable(const Node& node) const {
  return written_by(graph_, node).empty() && std::ranges::none_of(node.results, [&](ValueId id) {
           return strides_matter(id) || shape_may_differ(id);
         });
}

}  // namespace opmux::program
