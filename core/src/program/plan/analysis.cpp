#include "program/plan/analysis.hpp"

#include <algorithm>
#include <map>
#include <opmux/sdk/schema.hpp>

#include "rules/operands.hpp"

namespace opmux::program {
namespace {

bool is_one_of(const Node& node, std::initializer_list<std::string_view> stems) {
  return node.kind == Node::Kind::Op && std::ranges::count(stems, stem_of(node.op->name())) > 0;
}

bool reads_strides(const Graph& graph, const Node& node) {
  if (node.is("aten::_assert_tensor_metadata"))
    return !graph.argument_is_none(node, schema::_assert_tensor_metadata::kStride);
  return node.is("aten::view.dtype") ||
         is_one_of(node, {"aten::as_strided", "aten::as_strided_copy", "aten::as_strided_scatter",
                          "aten::sym_stride", "aten::sym_storage_offset", "aten::sym_is_contiguous",
                          "aten::resize_", "aten::view_as_complex"});
}

/// With some strides these ops give a view, and with others a copy or an error.
bool aliases_by_strides(const Node& node) {
  return is_one_of(node, {"aten::view", "aten::reshape", "aten::flatten", "aten::contiguous",
                          "aten::to", "aten::view_as", "aten::reshape_as", "aten::ravel"});
}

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

ValueIds inputs_of(const Node& node) {
  ValueIds inputs;
  node.for_each_input([&](ValueId id) { inputs.push_back(id); });
  return inputs;
}

}  // namespace

bool may_alias(const Node& node) {
  if (node.kind != Node::Kind::Op || node.arguments.empty()) return false;
  const auto is_marked = [](const Parameter& result) {
    return result.declaration.find('(') != std::string::npos;
  };
  return node.in_place || std::ranges::any_of(node.op->schema.returns, is_marked) ||
         is_one_of(node, {"aten::dropout", "aten::type_as"});
}

ValueIds written_by(const Graph& graph, const Node& node) {
  ValueIds written;
  if (node.kind != Node::Kind::Op) return written;
  std::uint32_t mask = node.op->mutated_mask | (node.in_place ? 1U << schema::kSelf : 0U);
  // The schema of batch_norm does not say that training updates the running mean and variance.
  using BatchNorm = schema::batch_norm;
  if (node.is("aten::batch_norm") && !graph.argument_equals(node, BatchNorm::kTraining, false))
    mask |= (1U << BatchNorm::kRunningMean) | (1U << BatchNorm::kRunningVar);
  for_each_position(mask, [&](int index) {
    for (const ValueId id : node.arguments[static_cast<size_t>(index)].values) {
      if (graph.type_of(id) != nullptr) written.push_back(id);
    }
  });
  return written;
}

GraphAnalysis::GraphAnalysis(const Graph& graph) : values_(graph.values.size()) {
  for (ValueId id = 0; id < values_.size(); ++id) values_[id].parent = id;
  std::map<size_t, ValueId> by_storage;
  for (const Weight& weight : graph.weights)
    unite(by_storage.emplace(weight.storage, weight.id).first->second, weight.id);
  ValueIds written;
  for_each_block(graph.main, [&](const Block& block) {
    for (const ValueId id : block.outputs) ++values_[id].uses;
    for (const Node& node : block.nodes) {
      node.for_each_input([&](ValueId id) { ++values_[id].uses; });
      for (const ValueId id : node.results) values_[id].producer = &node;
      unite_aliases(node);
      std::ranges::copy(written_by(graph, node), std::back_inserter(written));
    }
  });
  for (const ValueId id : written) values_[root(id)].is_written = true;
  for (const ValueId id : graph.main.outputs) values_[root(id)].escapes = true;
  find_where_strides_matter(graph);
  find_shapes_that_may_differ(graph, graph.main);
}

ValueId GraphAnalysis::root(ValueId id) const {
  while (values_[id].parent != id) id = values_[id].parent = values_[values_[id].parent].parent;
  return id;
}

void GraphAnalysis::unite(ValueId a, ValueId b) {
  const ValueId first = root(a);
  values_[root(b)].parent = first;
}

void GraphAnalysis::unite_aliases(const Node& node) {
  const auto unite_each = [&](const ValueIds& these, const ValueIds& those) {
    for (size_t i = 0; i < std::min(these.size(), those.size()); ++i) unite(these[i], those[i]);
  };
  if (may_alias(node) && node.arguments[schema::kSelf].is_single()) {
    for (const ValueId id : node.results) unite(node.arguments[schema::kSelf].values[0], id);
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

/// A result's strides follow its inputs', so if a value's strides matter, so do those of every
/// value that it is computed from.
void GraphAnalysis::find_where_strides_matter(const Graph& graph) {
  ValueIds pending;
  std::map<ValueId, const Node*> owners;  // the Cond or Loop that each inner block's input is of
  for_each_block(graph.main, [&](const Block& block) {
    for (const Node& node : block.nodes) {
      const bool decides_sharing =
          aliases_by_strides(node) && !node.results.empty() && is_written(node.result());
      if (reads_strides(graph, node) && node.arguments[schema::kSelf].is_single())
        values_[root(node.arguments[schema::kSelf].values[0])].offset_matters = true;
      if (decides_sharing || reads_strides(graph, node)) {
        std::ranges::copy(node.arguments[schema::kSelf].values, std::back_inserter(pending));
        std::ranges::copy(node.results, std::back_inserter(pending));
      }
      for (const Block& inner : node.blocks) {
        for (const ValueId id : inner.inputs) owners[id] = &node;
      }
    }
  });
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (graph.type_of(id) == nullptr || std::exchange(values_[id].strides_matter, true)) continue;
    const Node* source = owners.contains(id) ? owners[id] : values_[id].producer;
    if (source == nullptr) continue;
    std::ranges::copy(
        source->in_place ? source->arguments[schema::kSelf].values : inputs_of(*source),
        std::back_inserter(pending));
    for (const Block& inner : source->blocks)
      std::ranges::copy(inner.outputs, std::back_inserter(pending));
  }
}

void GraphAnalysis::find_shapes_that_may_differ(const Graph& graph, const Block& block) {
  const auto any_may_differ = [&](const ValueIds& ids) {
    return std::ranges::any_of(ids, [&](ValueId id) { return shape_may_differ(id); });
  };
  for (const Node& node : block.nodes) {
    bool may_differ = any_may_differ(inputs_of(node)) || assumes_two_or_more(graph, node);
    for (const Block& inner : node.blocks) {
      for (const ValueId id : inner.inputs) values_[id].shape_may_differ = may_differ;
      find_shapes_that_may_differ(graph, inner);
    }
    for (const Block& inner : node.blocks) may_differ = may_differ || any_may_differ(inner.outputs);
    for (const ValueId id : node.results) values_[id].shape_may_differ = may_differ;
  }
}

bool GraphAnalysis::is_pure(const Node& node) const {
  const auto written = [&](ValueId id) { return is_written(id); };
  return std::ranges::none_of(inputs_of(node), written) &&
         std::ranges::none_of(node.results, written);
}

bool GraphAnalysis::is_fusable(const Node& node) const {
  return is_pure(node) && std::ranges::none_of(node.results, [&](ValueId id) {
           return strides_matter(id) || shape_may_differ(id);
         });
}

}  // namespace opmux::program
