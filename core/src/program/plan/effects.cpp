#include "program/plan/effects.hpp"

#include <algorithm>
#include <opmux/sdk/schema.hpp>

#include "rules/operands.hpp"

namespace opmux::program {
namespace {

bool is_marked_as_alias(const Parameter& result) {
  return result.declaration.find('(') != std::string::npos;
}

/// The schemas of the norms do not say that they update their running statistics in training.
std::uint32_t updated_statistics(const Graph& graph, const Node& node) {
  const Schema& schema = node.op->schema;
  const int64_t mean = schema.index_of("running_mean");
  const int64_t variance = schema.index_of("running_var");
  const int64_t training =
      std::max(schema.index_of("training"), schema.index_of("use_input_stats"));
  if (std::min({mean, variance, training}) < 0 ||
      graph.argument_equals(node, static_cast<size_t>(training), false))
    return 0;
  return (1U << static_cast<unsigned>(mean)) | (1U << static_cast<unsigned>(variance));
}

}  // namespace

bool is_one_of(const Node& node, std::initializer_list<std::string_view> stems) {
  return node.kind == Node::Kind::Op && std::ranges::count(stems, stem_of(node.op->name())) > 0;
}

ValueIds inputs_of(const Node& node) {
  ValueIds inputs;
  node.for_each_input([&](ValueId id) { inputs.push_back(id); });
  return inputs;
}

ValueIds aliased_by(const Node& node) {
  if (node.kind != Node::Kind::Op || node.op->tensor_mask == 0) return {};
  const bool may_alias = node.in_place || node.op->may_alias_inputs ||
                         std::ranges::any_of(node.op->schema.returns, is_marked_as_alias);
  if (!may_alias) return {};
  return node.arguments[static_cast<size_t>(std::countr_zero(node.op->tensor_mask))].values;
}

ValueIds written_by(const Graph& graph, const Node& node) {
  ValueIds written;
  if (node.kind != Node::Kind::Op) return written;
  const std::uint32_t mask = node.op->mutated_mask | (node.in_place ? 1U << schema::kSelf : 0U) |
                             updated_statistics(graph, node);
  for_each_position(mask, [&](int index) {
    for (const ValueId id : node.arguments[static_cast<size_t>(index)].values) {
      if (graph.type_of(id) != nullptr) written.push_back(id);
    }
  });
  return written;
}

bool aliases_by_strides(const Node& node) {
  return is_one_of(node, {"aten::reshape", "aten::reshape_as", "aten::flatten", "aten::ravel",
                          "aten::contiguous", "aten::to"});
}

bool reads_strides(const Graph& graph, const Node& node) {
  if (node.is("aten::_assert_tensor_metadata"))
    return !graph.argument_is_none(node, schema::_assert_tensor_metadata::kStride);
  return node.is("aten::view.dtype") ||
         is_one_of(node, {"aten::as_strided", "aten::as_strided_copy", "aten::as_strided_scatter",
                          "aten::sym_stride", "aten::sym_storage_offset", "aten::sym_is_contiguous",
                          "aten::resize_", "aten::view_as_complex"});
}

bool reads_offset(const Graph& graph, const Node& node) {
  if (!reads_strides(graph, node)) return false;
  const int64_t given = node.op->schema.index_of("storage_offset");
  return given < 0 ? is_one_of(node, {"aten::sym_storage_offset", "aten::resize_"})
                   : !graph.argument_is_none(node, static_cast<size_t>(given));
}

}  // namespace opmux::program
