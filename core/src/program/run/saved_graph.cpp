#include "program/run/saved_graph.hpp"

#include <algorithm>
#include <map>
#include <opmux/sdk/schema.hpp>

#include "program/plan/dry_run.hpp"
#include "program/plan/effects.hpp"
#include "program/run/arguments.hpp"
#include "program/run/layouts.hpp"

namespace opmux::program {
namespace {

/// One run of a graph's main block on placeholders. A node that needs the data, or fails, gives
/// what the export recorded.
class DryRun {
 public:
  struct Slot {
    Value value;
    ValueId owner = 0;  ///< the first value that had its storage
    bool is_exact = true;
    bool is_set = false;
  };

  DryRun(const Graph& graph, const Target& target, const Values& inputs,
         const std::vector<bool>& is_exact = {})
      : graph_(graph), context_(target.context()), slots_(graph.values.size()) {
    context_.dry_run = true;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueId id = graph.main.inputs[i];
      slots_[id] = {inputs[i], id, is_exact.empty() || is_exact[i], true};
      if (const auto* tensor = inputs[i].get_if<Tensor>()) {
        slots_[id].value = placeholder_at(tensor->sizes(), tensor->strides(),
                                          tensor->storage_offset(), tensor->dtype());
      }
    }
    run(graph.main);
  }

  const Slot& operator[](ValueId id) {
    if (!slots_[id].is_set) slots_[id] = {example_of(graph_, id), id, true, true};
    return slots_[id];
  }

 private:
  void run(const Block& block) {
    for (const Node& node : block.nodes) {
      if (!node.results.empty()) run(node);
    }
  }

  /// PyTorch demands that both branches, and all turns of a loop, give the same strides. So the
  /// last block, run once, stands for them all.
  Values results_of_blocks(const Node& node) {
    const ValueIds operands = node.kind == Node::Kind::Cond
                                  ? node.arguments[Node::kCondOperands].values
                                  : inputs_of(node);
    const Block& block = node.blocks.back();
    for (size_t i = 0; i < operands.size(); ++i) slots_[block.inputs[i]] = (*this)[operands[i]];
    run(block);
    Values results;
    for (const ValueId id : block.outputs) results.push_back((*this)[id].value);
    return results;
  }

  /// Empty if the results are not known.
  Values results_of(const Node& node) try {
    if (!node.blocks.empty()) return results_of_blocks(node);
    if (node.kind == Node::Kind::Number) {
      std::vector<Scalar> operands;
      node.for_each_input([&](ValueId id) { operands.push_back((*this)[id].value.get<Scalar>()); });
      return {node.function->apply(operands)};
    }
    if (node.kind != Node::Kind::Op) return {};
    Results results =
        call_op(context_, node, [&](ValueId id) -> const Value& { return (*this)[id].value; });
    return results.number ? Values{*results.number} : Values(results.begin(), results.end());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    if (error != nullptr && error->kind() == ErrorKind::OutOfMemory) throw;
    return {};
  }

  void run(const Node& node) {
    const Values results = results_of(node);
    const bool is_known = results.size() == node.results.size();
    bool is_exact = is_known && node.blocks.empty();
    node.for_each_input([&](ValueId id) { is_exact = is_exact && (*this)[id].is_exact; });
    const ValueIds bases = aliased_by(node);
    for (size_t i = 0; i < node.results.size(); ++i) {
      Slot slot{is_known ? results[i] : example_of(graph_, node.results[i]), node.results[i],
                is_exact, true};
      const auto* result = slot.value.get_if<Tensor>();
      for (const ValueId id : bases) {
        const auto* base = (*this)[id].value.get_if<Tensor>();
        if (result != nullptr && base != nullptr && (!is_known || have_one_storage(*base, *result)))
          slot.owner = (*this)[id].owner;
      }
      slots_[node.results[i]] = std::move(slot);
    }
  }

  const Graph& graph_;
  Context context_;
  std::vector<Slot> slots_;
};

using Reader = SavedGraph::Reader;

Reader reader_in(const Graph& graph, const Node& node) {
  Reader reader = Reader::None;
  if (reads_strides(graph, node)) {
    // The other readers give the same values with any strides that they accept.
    const bool shows_strides =
        is_one_of(node, {"aten::as_strided", "aten::as_strided_copy", "aten::as_strided_scatter",
                         "aten::sym_stride", "aten::sym_storage_offset", "aten::resize_",
                         "aten::_assert_tensor_metadata"});
    reader = shows_strides && node.is_the_models_own ? Reader::Model : Reader::Decomposition;
  }
  for (const Block& block : node.blocks) {
    for (const Node& inner : block.nodes) reader = std::max(reader, reader_in(graph, inner));
  }
  return reader;
}

}  // namespace

Tensor placeholder_at(IntList sizes, IntList strides, int64_t offset, DType dtype) {
  const int64_t bytes =
      checked_add(checked_mul(offset, item_size(dtype)), bytes_to_allocate(sizes, strides, dtype));
  return view_of(placeholder({bytes}, {}, DType::UInt8).raw(), sizes, strides, offset, dtype);
}

SavedGraph::SavedGraph(Graph graph, const Target& target)
    : graph_(std::move(graph)), target_(target) {
  graph_.storages.clear();
  for (ValueInfo& info : graph_.values) {
    if (info.type) info.constant.reset();
  }
}

EagerOutputs SavedGraph::outputs_for(const Values& inputs,
                                     const std::vector<bool>& is_exact) const {
  DryRun run(graph_, target_, inputs, is_exact);
  std::map<ValueId, size_t> input_of;
  for (size_t i = 0; i < inputs.size(); ++i) input_of.emplace(graph_.main.inputs[i], i);
  EagerOutputs eager;
  std::map<ValueId, size_t> group_of;
  for (const ValueId id : graph_.main.outputs) {
    const DryRun::Slot& slot = run[id];
    EagerOutputs::Output& output = eager.outputs.emplace_back();
    const auto* tensor = slot.value.get_if<Tensor>();
    if (tensor == nullptr) continue;
    output = {*tensor, offset_in_bytes(*tensor) - offset_in_bytes(run[slot.owner].value.tensor()),
              slot.is_exact};
    const auto [group, is_new] = group_of.emplace(slot.owner, eager.groups.size());
    if (is_new) eager.groups.emplace_back();
    eager.groups[group->second].outputs.push_back(eager.outputs.size() - 1);
    if (const auto input = input_of.find(slot.owner); input != input_of.end())
      eager.groups[group->second].input = input->second;
  }
  return eager;
}

Reader SavedGraph::reader_of_difference(const Values& inputs, const Values& recorded) const {
  DryRun given(graph_, target_, inputs);
  DryRun expected(graph_, target_, recorded);
  Reader found = Reader::None;
  for (const Node& node : graph_.main.nodes) {
    const Reader reader = reader_in(graph_, node);
    if (reader <= found) continue;
    const bool has_blocks = !node.blocks.empty();
    for (const ValueId id : has_blocks ? inputs_of(node) : node.arguments[schema::kSelf].values) {
      const auto* a = given[id].value.get_if<Tensor>();
      const auto* b = expected[id].value.get_if<Tensor>();
      if (a == nullptr || b == nullptr) continue;
      const bool counts_offset = has_blocks || reads_offset(graph_, node);
      if (a->sizes() != b->sizes() || !has_strides(*a, b->strides()) ||
          (counts_offset && offset_in_bytes(*a) != offset_in_bytes(*b)))
        found = reader;
    }
  }
  return found;
}

}  // namespace opmux::program
