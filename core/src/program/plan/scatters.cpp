// Brings a decomposed write through a view into the form that `update_in_place` follows.
#include <algorithm>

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

}  // namespace

void recover_scatters(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, recover_select_scatter);
}

}  // namespace opmux::program
