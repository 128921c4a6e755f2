// Brings a decomposed write through a view into the form that `update_in_place` follows.
#include <algorithm>
#include <map>
#include <tuple>

#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

using schema::kSelf;
using Where = schema::where_self;

/// The one index along `dim` at which a constant mask is true, if it broadcasts along the others.
std::optional<int64_t> chosen_index(const Tensor& mask, const TensorType& result, int64_t dim) {
  const int64_t own_dim = dim - (result.rank() - mask.rank());
  if (own_dim < 0 || !result.is_fixed(dim) || mask.dtype() != DType::Bool ||
      mask.sizes()[own_dim] != result.size(dim) || mask.numel() != result.size(dim))
    return std::nullopt;
  const Tensor dense = on_cpu(mask).copy_as(DType::Bool);
  const List<bool> chosen(dense.data<bool>(), dense.numel());
  if (std::ranges::count(chosen, true) != 1) return std::nullopt;
  return std::ranges::find(chosen, true) - chosen.begin();
}

/// PyTorch decomposes `select_scatter(base, source, dim, index)` into
///
///   where(arange(size) == index, source.unsqueeze(dim).expand_as(base), base)
void recover_select_scatter(Rewriter& rewriter, Node& node) {
  if (!node.is("aten::where.self") || !rewriter.analysis.is_fusable(node)) return;
  const auto* mask = rewriter.graph.constant_as<Tensor>(node, Where::kCondition);
  const std::optional<ValueId> base = rewriter.tensor_argument(node, Where::kOther);
  std::optional<ValueId> spread = rewriter.tensor_argument(node, Where::kSelf);
  if (const Node* expand = rewriter.fusable_producer(spread, {"aten::expand"}))
    spread = rewriter.tensor_argument(*expand, kSelf);
  const Node* unsqueeze = rewriter.fusable_producer(spread, {"aten::unsqueeze"});
  if (mask == nullptr || !base || unsqueeze == nullptr) return;
  const std::optional<ValueId> source = rewriter.tensor_argument(*unsqueeze, kSelf);
  const auto* given = rewriter.graph.constant_as<Scalar>(*unsqueeze, schema::unsqueeze::kDim);
  const TensorType& result = rewriter.type(node.result());
  const TensorType& slice = rewriter.type(unsqueeze->result());
  if (!source || given == nullptr || !rewriter.type(*base).has_dtype_and_shape_of(result) ||
      slice.dtype != result.dtype || slice.rank() != result.rank() || mask->rank() > result.rank())
    return;
  const int64_t dim = given->to<int64_t>() + (given->to<int64_t>() < 0 ? result.rank() : 0);
  if (dim < 0 || dim >= result.rank()) return;
  for (int64_t other = 0; other < result.rank(); ++other) {
    if (other != dim && !slice.has_size_of(other, result, other)) return;
  }
  if (const std::optional<int64_t> index = chosen_index(*mask, result, dim)) {
    node.become("aten::select_scatter",
                {as_argument(*base), as_argument(*source), rewriter.graph.literal(dim),
                 rewriter.graph.literal(*index)});
  }
}

/// PyTorch takes a view anew for each read and each write. One of each is enough, and then a
/// scatter and the view that its source came from name the same value.
void merge_equal_views(Graph& graph) {
  const GraphAnalysis analysis(graph);
  std::map<std::tuple<const OpDef*, ValueId, std::string>, ValueId> views;
  std::map<ValueId, ValueId> replacements;
  for (Node& node : graph.main.nodes) {
    for (Argument& argument : node.arguments) {
      for (ValueId& id : argument.values) {
        if (const auto found = replacements.find(id); found != replacements.end())
          id = found->second;
      }
    }
    const bool is_view =
        node.is("aten::select.int") || node.is("aten::slice.Tensor") || node.is("aten::permute");
    if (!is_view || node.results.size() != 1 || !node.arguments[kSelf].is_single() ||
        analysis.offset_matters(node.result()))
      continue;
    std::string arguments;
    for (size_t i = kSelf + 1; i < node.arguments.size(); ++i) {
      const Value* constant = graph.constant(node, i);
      arguments += constant != nullptr ? to_string(*constant) : "";
      for (const ValueId id : constant == nullptr ? node.arguments[i].values : ValueIds())
        arguments += text("%", id);
      arguments += ';';
    }
    const auto [first, is_new] =
        views.try_emplace({node.op, node.arguments[kSelf].values[0], arguments}, node.result());
    if (!is_new) replacements[node.result()] = first->second;
  }
  eliminate_dead_code(graph);
}

}  // namespace

void recover_scatters(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, recover_select_scatter);
  merge_equal_views(graph);
}

}  // namespace opmux::program
