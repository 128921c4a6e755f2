// Replaces attention that is spelled out in a graph by scaled_dot_product_attention. The pattern is
//
//   scores  = matmul(query * a, key_transposed * b) * c + mask
//   weights = softmax(scores, dim=-1)
//   result  = matmul(weights, value)
//
// The constants a, b and c, which may be divisors too, and the mask are all optional. PyTorch's own
// decomposition differs in two ways, which are matched too:
//
//   - A matmul is reshape(bmm(reshape(left), reshape(right))), which flattens the batch dims.
//   - The softmax is "safe": it gives 0 and not NaN in a row that is all -inf.
//
// Matching starts at the node that gives `result`, and goes backwards through each value's
// producer. A ValueId names a value of the graph, and a TensorType is its dtype, sizes and strides.
// A node is "fusable" if no in-place op writes to its inputs or results, its results have the
// shapes that the export recorded, and nothing depends on their strides.
//
// Two smaller rewrites then clean up after it: `cancel_transposes` and `use_grouped_queries`.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

using Attention = schema::scaled_dot_product_attention;
using Transpose = schema::transpose_int;
using OpNames = std::initializer_list<std::string_view>;
using schema::kOther;
using schema::kSelf;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct MatmulOperands {
  ValueId left;
  ValueId right;
};

/// Whether the two have batch dims (all but the last two), and the same ones in every run.
bool have_same_batch_dims(const TensorType& a, const TensorType& b) {
  if (a.rank() != b.rank() || a.rank() < 3) return false;
  for (int64_t dim = 0; dim < a.rank() - 2; ++dim) {
    if (!a.has_size_of(dim, b, dim)) return false;
  }
  return true;
}

bool have_same_last_two_dims(const TensorType& a, const TensorType& b) {
  return a.rank() >= 2 && b.rank() >= 2 && a.has_size_of(-1, b, -1) && a.has_size_of(-2, b, -2);
}

/// Makes one attempt to match the pattern. The graph changes only once all of it has matched.
class AttentionMatcher {
 public:
  explicit AttentionMatcher(Rewriter& rewriter) : rewriter_(rewriter), graph_(rewriter.graph) {}

  /// Replaces `last` by attention if it is the pattern's last node.
  void try_fuse(Node& last) {
    // result = matmul(weights, value)
    const std::optional<MatmulOperands> weights_by_value = match_matmul(last);
    if (!weights_by_value) return;
    const ValueId value = weights_by_value->right;

    // weights = softmax(scores)
    scores_ = match_softmax(weights_by_value->left);
    if (!scores_) return;

    // scores = matmul(query * a, key_transposed * b) * c + mask
    const ValueId product = strip_scale(strip_mask(*scores_));
    const Node* matmul = add_to_match(
        producer_within_pattern(product, {"aten::matmul", "aten::bmm", "aten::reshape"}));
    if (matmul == nullptr) return;
    const std::optional<MatmulOperands> query_by_key = match_matmul(*matmul);
    if (!query_by_key || !fusion_keeps_masked_rows() || !std::isfinite(scale_)) return;
    const ValueId query = strip_scale(query_by_key->left);
    const ValueId key_transposed = strip_scale(query_by_key->right);

    const TensorType& result = rewriter_.type(last.result());
    const auto fits = [&](ValueId id) {
      return rewriter_.type(id).dtype == result.dtype &&
             have_same_batch_dims(rewriter_.type(id), result);
    };
    if (!is_float(result.dtype) || !fits(query) || !fits(key_transposed) || !fits(value)) return;

    const ValueId key =
        rewriter_.insert_node("aten::transpose.int",
                              named_arguments({{Transpose::kSelf, as_argument(key_transposed)},
                                               {Transpose::kDim0, graph_.literal(-1)},
                                               {Transpose::kDim1, graph_.literal(-2)}}),
                              rewriter_.type(key_transposed).transposed());
    // The rewriter declines if that would take a matched node from a plugin that ranks higher.
    // Either way, it later drops the nodes whose results nothing uses.
    rewriter_.try_fuse(
        last, matched_, "aten::scaled_dot_product_attention",
        named_arguments({{Attention::kQuery, as_argument(query)},
                         {Attention::kKey, as_argument(key)},
                         {Attention::kValue, as_argument(value)},
                         {Attention::kAttnMask, mask_ ? as_argument(*mask_) : Argument()},
                         {Attention::kScale, graph_.literal(scale_)}}));
  }

 private:
  /// Lists `node`, unless it is null, among those that attention would replace, and returns it.
  const Node* add_to_match(const Node* node) {
    if (node != nullptr) matched_.push_back(node);
    return node;
  }

  /// Matches the producer of one of `user`'s arguments, if it is one of `ops` and has no other
  /// user.
  const Node* match_producer(const Node& user, size_t position, OpNames ops) {
    return add_to_match(
        rewriter_.single_use_producer(rewriter_.tensor_argument(user, position), ops));
  }

  /// The producer of `id`, if it is one of `ops` and nothing outside the pattern uses `id`. The
  /// scores may have two uses, which `match_softmax` has checked. Any other value must have one.
  const Node* producer_within_pattern(ValueId id, OpNames ops) const {
    return id == scores_ ? rewriter_.fusable_producer(id, ops)
                         : rewriter_.single_use_producer(id, ops);
  }

  /// Matches a batched matmul that ends at `node`: matmul, bmm, or a bmm between reshapes.
  std::optional<MatmulOperands> match_matmul(const Node& node) {
    const bool is_flattened = node.is("aten::reshape");
    const Node* product = is_flattened ? match_producer(node, kSelf, {"aten::bmm"}) : &node;
    if (product == nullptr || !(product->is("aten::bmm") || product->is("aten::matmul")))
      return std::nullopt;
    const TensorType& result = rewriter_.type(node.result());
    if (!have_same_last_two_dims(result, rewriter_.type(product->result()))) return std::nullopt;

    const auto operand = [&](size_t position) -> std::optional<ValueId> {
      std::optional<ValueId> id = rewriter_.tensor_argument(*product, position);
      if (id && is_flattened) id = before_flattening(*id);
      if (!id || !have_same_batch_dims(rewriter_.type(*id), result)) return std::nullopt;
      return before_contiguous(*id);
    };
    const std::optional<ValueId> left = operand(schema::matmul::kSelf);
    const std::optional<ValueId> right = operand(schema::matmul::kOther);  // bmm's mat2
    return left && right ? std::optional(MatmulOperands{*left, *right}) : std::nullopt;
  }

  /// The input of the reshape that gives `id`, if the reshape changes only the batch dims.
  std::optional<ValueId> before_flattening(ValueId id) const {
    const Node* reshape = rewriter_.single_use_producer(id, {"aten::reshape"});
    if (reshape == nullptr) return std::nullopt;
    const std::optional<ValueId> input = rewriter_.tensor_argument(*reshape, kSelf);
    return input && have_same_last_two_dims(rewriter_.type(*input), rewriter_.type(id))
               ? input
               : std::nullopt;
  }

  /// Looks past a copy that was made only for the matmul.
  ValueId before_contiguous(ValueId id) const {
    const Node* copy = rewriter_.single_use_producer(id, {"aten::contiguous"});
    return copy == nullptr ? id : rewriter_.tensor_argument(*copy, kSelf).value_or(id);
  }

  bool argument_is_last_dim(const Node& node, size_t position) const {
    return graph_.argument_equals(node, position, -1) ||
           graph_.argument_equals(node, position, rewriter_.type(node.result()).rank() - 1);
  }

  /// Matches the plain or safe softmax that gives `weights`, and returns its input, the scores.
  std::optional<ValueId> match_softmax(ValueId weights) {
    const Node* where = add_to_match(rewriter_.single_use_producer(weights, {"aten::where.self"}));
    softmax_is_safe_ = where != nullptr;
    const Node* softmax = add_to_match(
        where != nullptr
            ? rewriter_.fusable_producer(
                  rewriter_.tensor_argument(*where, schema::where_self::kOther), {"aten::_softmax"})
            : rewriter_.single_use_producer(weights, {"aten::_softmax", "aten::softmax.int"}));
    if (softmax == nullptr) return std::nullopt;
    const std::optional<ValueId> scores = rewriter_.tensor_argument(*softmax, kSelf);
    if (!scores || !argument_is_last_dim(*softmax, schema::_softmax::kDim) ||
        !rewriter_.type(*scores).has_dtype_and_shape_of(rewriter_.type(weights)))
      return std::nullopt;
    if (where != nullptr && !match_safe_softmax(*where, *softmax, *scores)) return std::nullopt;
    // A safe softmax reads the scores a second time, to compare them with -inf.
    return rewriter_.analysis.use_count(*scores) == (softmax_is_safe_ ? 2 : 1) ? scores
                                                                               : std::nullopt;
  }

  /// Matches the rest of a safe softmax:
  ///
  ///   where(not any(not (scores == -inf), dim=-1, keepdim=True), full_like(softmax, 0), softmax)
  bool match_safe_softmax(const Node& where, const Node& softmax, ValueId scores) {
    const Node* zeros = match_producer(where, schema::where_self::kSelf, {"aten::full_like"});
    if (zeros == nullptr || !graph_.argument_equals(*zeros, schema::full_like::kFillValue, 0) ||
        rewriter_.tensor_argument(*zeros, kSelf) != softmax.result() ||
        rewriter_.analysis.use_count(softmax.result()) != 2)
      return false;
    const Node* all_masked =
        match_producer(where, schema::where_self::kCondition, {"aten::logical_not"});
    if (all_masked == nullptr) return false;
    const Node* any_visible = match_producer(*all_masked, kSelf, {"aten::any.dim"});
    if (any_visible == nullptr || !argument_is_last_dim(*any_visible, schema::any_dim::kDim) ||
        !graph_.argument_equals(*any_visible, schema::any_dim::kKeepdim, true))
      return false;
    const Node* visible = match_producer(*any_visible, kSelf, {"aten::logical_not"});
    if (visible == nullptr) return false;
    const Node* masked = match_producer(*visible, kSelf, {"aten::eq.Scalar"});
    return masked != nullptr && rewriter_.tensor_argument(*masked, kSelf) == scores &&
           rewriter_.number_argument(*masked, kOther) == -kInfinity;
  }

  /// If `scores` is `x + mask`, keeps the mask in `mask_` and returns x. Otherwise returns
  /// `scores`.
  ValueId strip_mask(ValueId scores) {
    const Node* sum = producer_within_pattern(scores, {"aten::add.Tensor"});
    if (sum == nullptr || !graph_.argument_equals(*sum, schema::add_Tensor::kAlpha, 1))
      return scores;
    const std::optional<ValueId> unmasked = rewriter_.tensor_argument(*sum, kSelf);
    const std::optional<ValueId> mask = rewriter_.tensor_argument(*sum, kOther);
    if (!unmasked || !mask ||
        !rewriter_.type(*unmasked).has_dtype_and_shape_of(rewriter_.type(scores)) ||
        rewriter_.type(*mask).dtype != rewriter_.type(scores).dtype)
      return scores;
    add_to_match(sum);
    mask_ = mask;
    return *unmasked;
  }

  /// Returns what `id` was before it was multiplied or divided by constants, which go into
  /// `scale_`.
  ValueId strip_scale(ValueId id) {
    while (
        const Node* node = producer_within_pattern(
            id, {"aten::mul.Tensor", "aten::mul.Scalar", "aten::div.Tensor", "aten::div.Scalar"})) {
      const std::optional<ValueId> unscaled = rewriter_.tensor_argument(*node, kSelf);
      const std::optional<double> factor = rewriter_.number_argument(*node, kOther);
      if (!unscaled || !factor ||
          !rewriter_.type(*unscaled).has_dtype_and_shape_of(rewriter_.type(id)))
        break;
      add_to_match(node);
      scale_ *= node->target.starts_with("aten::mul") ? *factor : 1 / *factor;
      id = *unscaled;
    }
    return id;
  }

  /// Whether attention gives the same as the matched softmax in rows that are wholly masked. There
  /// it gives 0, as a safe softmax does, but a plain softmax gives NaN. So a plain softmax is fused
  /// only if its mask is a constant with no such row.
  bool fusion_keeps_masked_rows() const {
    if (softmax_is_safe_ || !mask_) return true;
    const Value* constant = graph_.constant(*mask_);
    if (constant == nullptr || constant->tensor().numel() == 0) return false;
    const Tensor mask = on_cpu(constant->tensor()).copy_as(DType::Float64);
    // A large mask on a whole row rounds the scores, and a fused kernel may round them otherwise.
    const DType dtype = rewriter_.type(*mask_).dtype;
    const double large = dtype == DType::Float16 || dtype == DType::BFloat16 ? 16 : 1024;
    const int64_t length = mask.rank() == 0 ? 1 : mask.sizes().back();
    for (const double* row = mask.data<double>(); row < mask.data<double>() + mask.numel();
         row += length) {
      if (std::abs(*std::max_element(row, row + length)) >= large) return false;
    }
    return true;
  }

  Rewriter& rewriter_;
  Graph& graph_;
  MatchedNodes matched_;
  std::optional<ValueId> scores_;
  std::optional<ValueId> mask_;
  double scale_ = 1;
  bool softmax_is_safe_ = false;
};

/// Whether `view`, a transpose or a permute, swaps the last two dims and no others.
bool swaps_last_two_dims(const Rewriter& rewriter, const Node& view) {
  const int64_t rank = rewriter.type(view.result()).rank();
  if (rank < 2) return false;
  if (view.is("aten::permute")) {
    Ints swapped(static_cast<size_t>(rank));
    std::iota(swapped.begin(), swapped.end(), 0);
    std::swap(swapped.back(), swapped[swapped.size() - 2]);
    const auto* dims = rewriter.graph.constant_as<Ints>(view, schema::permute::kDims);
    return dims != nullptr && *dims == swapped;
  }
  const auto is_dim = [&](size_t position, int64_t dim) {
    return rewriter.graph.argument_equals(view, position, dim) ||
           rewriter.graph.argument_equals(view, position, dim + rank);
  };
  return (is_dim(Transpose::kDim0, -1) && is_dim(Transpose::kDim1, -2)) ||
         (is_dim(Transpose::kDim0, -2) && is_dim(Transpose::kDim1, -1));
}

/// The model transposed the key for its matmul, and the fusion has transposed it back. This drops
/// both.
void cancel_transposes(Rewriter& rewriter, Node& node) {
  if (!node.is("aten::transpose.int") || !swaps_last_two_dims(rewriter, node)) return;
  const Node* inner = rewriter.fusable_producer(rewriter.tensor_argument(node, kSelf),
                                                {"aten::transpose.int", "aten::permute"});
  if (inner == nullptr) return;
  const std::optional<ValueId> original = rewriter.tensor_argument(*inner, kSelf);
  if (original && swaps_last_two_dims(rewriter, *inner)) rewriter.replace_result_with(*original);
}

/// Matches the repetition of key or value heads in grouped-query attention, and returns `heads`:
///
///   heads [B, H, L, D] -> unsqueeze(2) -> expand [B, H, repeats, L, D] -> reshape [B, H * repeats,
///   L, D]
std::optional<ValueId> heads_before_repeat(const Rewriter& rewriter,
                                           std::optional<ValueId> repeated) {
  const Node* reshape = rewriter.single_use_producer(repeated, {"aten::reshape"});
  if (reshape == nullptr) return std::nullopt;
  const Node* copy =
      rewriter.single_use_producer(rewriter.tensor_argument(*reshape, kSelf), {"aten::contiguous"});
  const Node* expand = rewriter.single_use_producer(
      rewriter.tensor_argument(copy == nullptr ? *reshape : *copy, kSelf), {"aten::expand"});
  if (expand == nullptr) return std::nullopt;
  const Node* unsqueeze =
      rewriter.fusable_producer(rewriter.tensor_argument(*expand, kSelf), {"aten::unsqueeze"});
  if (unsqueeze == nullptr) return std::nullopt;
  const std::optional<ValueId> heads = rewriter.tensor_argument(*unsqueeze, kSelf);
  if (!heads || !rewriter.graph.argument_equals(*unsqueeze, schema::unsqueeze::kDim, 2))
    return std::nullopt;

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
void use_grouped_queries(Rewriter& rewriter, Node& node) {
  if (!node.is("aten::scaled_dot_product_attention") || !rewriter.analysis.is_fusable(node)) return;
  const std::optional<ValueId> key =
      heads_before_repeat(rewriter, rewriter.tensor_argument(node, Attention::kKey));
  const std::optional<ValueId> value =
      heads_before_repeat(rewriter, rewriter.tensor_argument(node, Attention::kValue));
  const auto has_all_heads = [&](size_t position) {
    const std::optional<ValueId> id = rewriter.tensor_argument(node, position);
    return id && have_same_batch_dims(rewriter.type(*id), rewriter.type(node.result()));
  };
  if (!key || !value || !has_all_heads(Attention::kQuery) || !has_all_heads(Attention::kKey) ||
      !has_all_heads(Attention::kValue))
    return;
  node.arguments[Attention::kKey] = as_argument(*key);
  node.arguments[Attention::kValue] = as_argument(*value);
  node.arguments[Attention::kEnableGqa] = rewriter.graph.literal(true);
}

}  // namespace

void fuse_attention(Graph& graph, const Target& target) {
  // Each of these offers every op node of the graph to its rule, in order.
  Rewriter::apply(graph, target, [](Rewriter& rewriter, Node& node) {
    AttentionMatcher(rewriter).try_fuse(node);
  });
  Rewriter::apply(graph, target, cancel_transposes);
  Rewriter::apply(graph, target, use_grouped_queries);
}

}  // namespace opmux::program
