// Replaces attention that is spelled out in a graph by opmux::softmax_attention. The pattern is
//
//   scores  = matmul(query * a, key_transposed * b) * c + mask
//   weights = softmax(scores, dim=-1)
//   result  = matmul(weights, value)
//
// The constants a, b and c, which may be divisors too, and the mask are all optional. PyTorch's own
// decomposition differs in three ways, which are matched too:
//
//   - A matmul is reshape(bmm(reshape(left), reshape(right))), which flattens the batch dims.
//   - The softmax is "safe": it gives 0 and not NaN in a row that is all -inf. That is what
//     scaled_dot_product_attention does, so the pattern becomes that op.
//   - 16-bit operands are cast to float32, and the result is cast back. The fused op needs neither
//     cast, and so reads a 16-bit cache where it lies.
//
// Matching starts at the node that gives `result`, and goes backwards through each value's
// producer. A ValueId names a value of the graph, and a TensorType is its dtype, sizes and strides.
// The rewriter offers only the producers that are "fusable", which means that they may be replaced.
//
// `cancel_transposes` then cleans up after it.
#include "program/plan/attention.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "program/plan/layers.hpp"

namespace opmux::program {
namespace {

using Transpose = schema::transpose_int;
using OpNames = std::initializer_list<std::string_view>;
using schema::kOther;
using schema::kSelf;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// What both ops take.
struct AttentionOperands {
  ValueId query;
  ValueId key;
  ValueId value;
  std::optional<ValueId> mask;
  double scale;

  template <class Op>
  std::vector<Argument> as_arguments_of(Graph& graph) const {
    return named_arguments({{Op::kQuery, as_argument(query)},
                            {Op::kKey, as_argument(key)},
                            {Op::kValue, as_argument(value)},
                            {Op::kAttnMask, mask ? as_argument(*mask) : Argument()},
                            {Op::kScale, graph.literal(scale)}});
  }
};

/// Whether a factor may move from one operand of a product to its result. One that is 0, not
/// finite, or far from 1 would change where the scores overflow or underflow, and so where a NaN
/// arises.
bool is_moderate(double factor) {
  return std::abs(factor) >= 0x1p-16 && std::abs(factor) <= 0x1p16;
}

struct MatmulOperands {
  ValueId left;
  ValueId right;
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

/// Makes one attempt to match the pattern. The graph changes only once all of it has matched.
class AttentionMatcher {
 public:
  explicit AttentionMatcher(Rewriter& rewriter) : rewriter_(rewriter), graph_(rewriter.graph) {}

  /// Replaces `last` by attention if it is the pattern's last node.
  void try_fuse(Node& last) {
    const std::optional<Match> found = match(last, rewriter_.type(last.result()).dtype);
    if (!found) return;
    const ValueId key = rewriter_.insert_node(
        "aten::transpose.int",
        named_arguments({{Transpose::kSelf, as_argument(found->key_transposed)},
                         {Transpose::kDim0, graph_.literal(-1)},
                         {Transpose::kDim1, graph_.literal(-2)}}),
        rewriter_.type(found->key_transposed).transposed());
    replace(last, {found->query, key, found->value, mask_, scale_});
  }

  /// Replaces `cast` by attention in 16 bits, if it narrows the pattern's result again.
  void try_fuse_between_casts(Node& cast) {
    const DType dtype = rewriter_.type(cast.result()).dtype;
    if (!cast.is("aten::_to_copy") || !kHalves.contains(dtype)) return;
    const Node* last = match_producer(cast, kSelf, {"aten::matmul", "aten::bmm", "aten::reshape"});
    if (last == nullptr || rewriter_.type(last->result()).dtype != DType::Float32) return;
    const std::optional<Match> found = match(*last, dtype);
    if (!found) return;
    const Node* transpose =
        rewriter_.fusable_producer(found->key_transposed, {"aten::transpose.int", "aten::permute"});
    if (transpose == nullptr || !swaps_last_two_dims(rewriter_, *transpose)) return;
    const std::optional<ValueId> query = before_widening(found->query, dtype);
    const std::optional<ValueId> key =
        before_widening(rewriter_.tensor_argument(*transpose, kSelf), dtype);
    const std::optional<ValueId> value = before_widening(found->value, dtype);
    if (query && key && value) replace(cast, {*query, *key, *value, mask_, scale_});
  }

 private:
  struct Match {
    ValueId query;
    ValueId key_transposed;
    ValueId value;
  };

  /// Matches the pattern that ends at `last`, for a fused op whose result has `dtype`.
  std::optional<Match> match(const Node& last, DType dtype) {
    // result = matmul(weights, value)
    const std::optional<MatmulOperands> weights_by_value = match_matmul(last);
    if (!weights_by_value) return std::nullopt;
    const ValueId value = weights_by_value->right;

    // weights = softmax(scores)
    scores_ = match_softmax(weights_by_value->left);
    if (!scores_) return std::nullopt;

    // scores = matmul(query * a, key_transposed * b) * c + mask
    const ValueId product = strip_scale(strip_mask(*scores_, dtype));
    const Node* matmul = add_to_match(
        producer_within_pattern(product, {"aten::matmul", "aten::bmm", "aten::reshape"}));
    if (matmul == nullptr) return std::nullopt;
    const std::optional<MatmulOperands> query_by_key = match_matmul(*matmul);
    if (!query_by_key || !fusion_rounds_alike(rewriter_.type(product).dtype)) return std::nullopt;
    const ValueId query = strip_scale(query_by_key->left);
    const ValueId key_transposed = strip_scale(query_by_key->right);

    const TensorType& result = rewriter_.type(last.result());
    const auto fits = [&](ValueId id) {
      return rewriter_.type(id).dtype == result.dtype &&
             have_same_batch_dims(rewriter_.type(id), result);
    };
    if (!is_float(result.dtype) || !fits(query) || !fits(key_transposed) || !fits(value))
      return std::nullopt;
    return Match{query, key_transposed, value};
  }

  /// The rewriter declines if that would take a matched node from a plugin that ranks higher.
  /// Either way, it later drops the nodes whose results nothing uses.
  void replace(Node& node, const AttentionOperands& operands) {
    if (softmax_is_safe_) {
      rewriter_.try_fuse(node, matched_, kAttention, operands.as_arguments_of<Attention>(graph_));
    } else {
      rewriter_.try_fuse(node, matched_, kSoftmaxAttention,
                         operands.as_arguments_of<SoftmaxAttention>(graph_));
    }
  }

  /// The input of the cast that gives `id`, if that input has `dtype`.
  std::optional<ValueId> before_widening(std::optional<ValueId> id, DType dtype) {
    const Node* cast = add_to_match(rewriter_.fusable_producer(id, {"aten::_to_copy"}));
    if (cast == nullptr) return std::nullopt;
    const std::optional<ValueId> input = rewriter_.tensor_argument(*cast, kSelf);
    return input && rewriter_.type(*input).dtype == dtype ? input : std::nullopt;
  }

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
    if (!scores || !argument_is_last_dim(rewriter_, *softmax, schema::_softmax::kDim) ||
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
    if (any_visible == nullptr ||
        !argument_is_last_dim(rewriter_, *any_visible, schema::any_dim::kDim) ||
        !graph_.argument_equals(*any_visible, schema::any_dim::kKeepdim, true))
      return false;
    const Node* visible = match_producer(*any_visible, kSelf, {"aten::logical_not"});
    if (visible == nullptr) return false;
    const Node* masked = match_producer(*visible, kSelf, {"aten::eq.Scalar"});
    return masked != nullptr && rewriter_.tensor_argument(*masked, kSelf) == scores &&
           rewriter_.number_argument(*masked, kOther) == -kInfinity;
  }

  /// If `scores` is `x + mask`, keeps the mask in `mask_` and returns x. Otherwise returns
  /// `scores`. The mask must have their dtype, or that of the fused op.
  ValueId strip_mask(ValueId scores, DType dtype) {
    const Node* sum = producer_within_pattern(scores, {"aten::add.Tensor"});
    if (sum == nullptr || !graph_.argument_equals(*sum, schema::add_Tensor::kAlpha, 1))
      return scores;
    const std::optional<ValueId> unmasked = rewriter_.tensor_argument(*sum, kSelf);
    const std::optional<ValueId> mask = rewriter_.tensor_argument(*sum, kOther);
    if (!unmasked || !mask ||
        !rewriter_.type(*unmasked).has_dtype_and_shape_of(rewriter_.type(scores)) ||
        (rewriter_.type(*mask).dtype != rewriter_.type(scores).dtype &&
         rewriter_.type(*mask).dtype != dtype))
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
      std::optional<double> factor = rewriter_.number_argument(*node, kOther);
      if (factor && node->target.starts_with("aten::div")) factor = 1 / *factor;
      if (!unscaled || !factor || !is_moderate(*factor) || !is_moderate(scale_ * *factor) ||
          !rewriter_.type(*unscaled).has_dtype_and_shape_of(rewriter_.type(id)))
        break;
      add_to_match(node);
      scale_ *= *factor;
      id = *unscaled;
    }
    return id;
  }

  /// A large mask on a whole row rounds the scores away. A fused kernel adds the mask in float32 or
  /// wider, so in 16 bits it would round them far less. There a bare softmax is fused only if its
  /// mask is a constant with no such row.
  bool fusion_rounds_alike(DType scores_dtype) const {
    if (softmax_is_safe_ || !mask_ || !kHalves.contains(scores_dtype)) return true;
    const Value* constant = graph_.constant(*mask_);
    if (constant == nullptr || constant->tensor().numel() == 0) return false;
    const Tensor mask = on_cpu(constant->tensor()).copy_as(DType::Float64);
    constexpr double kLarge = 16;
    const int64_t length = mask.rank() == 0 ? 1 : mask.sizes().back();
    for (const double* row = mask.data<double>(); row < mask.data<double>() + mask.numel();
         row += length) {
      const double largest = *std::max_element(row, row + length);
      if (std::isfinite(largest) && std::abs(largest) >= kLarge) return false;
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

}  // namespace

void fuse_attention(Graph& graph, const Target& target) {
  // Each of these offers every op node of the graph to its rule, in order.
  Rewriter::apply(graph, target, [](Rewriter& rewriter, Node& node) {
    AttentionMatcher(rewriter).try_fuse_between_casts(node);
  });
  Rewriter::apply(graph, target, [](Rewriter& rewriter, Node& node) {
    AttentionMatcher(rewriter).try_fuse(node);
  });
  Rewriter::apply(graph, target, cancel_transposes);
}

}  // namespace opmux::program
