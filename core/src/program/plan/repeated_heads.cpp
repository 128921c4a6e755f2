// Grouped-query attention has fewer heads of keys and values than of queries. Models repeat them,
// which copies the whole cache. Here attention is told to share them instead.
#include "program/plan/attention.hpp"

namespace opmux::program {
namespace {

using OpNames = std::initializer_list<std::string_view>;
using schema::kSelf;

/// Looks past the copies, and the slices that take a whole dim, that give `id` its elements.
std::optional<ValueId> before_copies(const Rewriter& rewriter, std::optional<ValueId> id) {
  while (const Node* node = rewriter.fusable_producer(
             id, {"aten::contiguous", "aten::clone", "aten::alias", "aten::slice.Tensor"})) {
    const std::optional<ValueId> input = rewriter.tensor_argument(*node, kSelf);
    if (!input || !rewriter.type(*input).has_shape_of(rewriter.type(node->result()))) break;
    id = input;
  }
  return id;
}

/// Matches the repetition of key or value heads in grouped-query attention, and returns `heads`:
///
///   repeated = heads[:, :, None, :, :].expand(B, H, repeats, L, D).reshape(B, H * repeats, L, D)
std::optional<ValueId> heads_before_repeat(const Rewriter& rewriter,
                                           std::optional<ValueId> repeated) {
  const auto producer = [&](std::optional<ValueId> id, OpNames ops) {
    return rewriter.fusable_producer(before_copies(rewriter, id), ops);
  };
  const Node* reshape = producer(repeated, {"aten::reshape"});
  if (reshape == nullptr) return std::nullopt;
  const Node* expand = producer(rewriter.tensor_argument(*reshape, kSelf), {"aten::expand"});
  if (expand == nullptr) return std::nullopt;
  const Node* unsqueeze = producer(rewriter.tensor_argument(*expand, kSelf), {"aten::unsqueeze"});
  if (unsqueeze == nullptr) return std::nullopt;
  const std::optional<ValueId> heads = rewriter.tensor_argument(*unsqueeze, kSelf);
  const auto adds_dim = [&](int64_t dim) {
    return rewriter.graph.argument_equals(*unsqueeze, schema::unsqueeze::kDim, dim);
  };
  if (!heads || !(adds_dim(2) || adds_dim(-3))) return std::nullopt;

  const TensorType& before = rewriter.type(*heads);
  const TensorType& expanded = rewriter.type(expand->result());
  const TensorType& after = rewriter.type(reshape->result());
  const bool fits = before.rank() == 4 && expanded.rank() == 5 && after.rank() == 4 &&
                    before.has_size_of(0, after, 0) && before.has_size_of(0, expanded, 0) &&
                    before.has_size_of(1, expanded, 1) &&
                    have_same_last_two_dims(before, expanded) &&
                    have_same_last_two_dims(before, after);
  return fits ? heads : std::nullopt;
}

/// Gives attention the key and the value with their heads not repeated, and sets enable_gqa.
template <class Op>
void share_heads(Rewriter& rewriter, Node& node) {
  const std::optional<ValueId> key =
      heads_before_repeat(rewriter, rewriter.tensor_argument(node, Op::kKey));
  const std::optional<ValueId> value =
      heads_before_repeat(rewriter, rewriter.tensor_argument(node, Op::kValue));
  const auto has_all_heads = [&](size_t position) {
    const std::optional<ValueId> id = rewriter.tensor_argument(node, position);
    return id && have_same_batch_dims(rewriter.type(*id), rewriter.type(node.result()));
  };
  if (!key || !value || !has_all_heads(Op::kQuery) || !has_all_heads(Op::kKey) ||
      !has_all_heads(Op::kValue))
    return;
  std::vector<Argument> arguments = node.arguments;
  arguments[Op::kKey] = as_argument(*key);
  arguments[Op::kValue] = as_argument(*value);
  arguments[Op::kEnableGqa] = rewriter.graph.literal(true);
  rewriter.try_fuse(node, {}, node.op->name(), std::move(arguments));
}

void use_grouped_queries(Rewriter& rewriter, Node& node) {
  if (node.is(kAttention)) share_heads<Attention>(rewriter, node);
  if (node.is(kSoftmaxAttention)) share_heads<SoftmaxAttention>(rewriter, node);
}

}  // namespace

void share_repeated_heads(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, use_grouped_queries);
}

}  // namespace opmux::program
