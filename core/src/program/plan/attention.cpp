// softmax(query * keyᵀ * scale + mask) * value, as PyTorch decomposes it or as people write it.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Operands {
  ValueId left;
  ValueId right;
};

/// Whether the two have the same sizes before their last two dims.
bool have_one_batch(const TensorType& a, const TensorType& b) {
  if (a.rank() != b.rank() || a.rank() < 3) return false;
  for (int64_t dim = 0; dim < a.rank() - 2; ++dim) {
    if (!a.has_size_of(dim, b, dim)) return false;
  }
  return true;
}

bool have_one_matrix(const TensorType& a, const TensorType& b) {
  return a.rank() >= 2 && b.rank() >= 2 && a.has_size_of(-1, b, -1) && a.has_size_of(-2, b, -2);
}

class AttentionMatcher {
 public:
  explicit AttentionMatcher(Rewriter& rewriter) : r_(rewriter) {}

  void fuse(Node& last) {
    const std::optional<Operands> outer = product_at(last);
    const std::optional<ValueId> scores = outer ? scores_of(outer->left) : std::nullopt;
    if (!outer || !scores) return;
    const Node* product =
        note(own(unscaled(unmasked(*scores)), {"aten::matmul", "aten::bmm", "aten::reshape"}));
    const std::optional<Operands> inner = product == nullptr ? std::nullopt : product_at(*product);
    if (!inner || !is_safe() || !std::isfinite(scale_)) return;
    const ValueId query = unscaled(inner->left);
    const ValueId turned_key = unscaled(inner->right);
    const TensorType& result = r_.type(last.result());
    const auto fits = [&](ValueId id) {
      return r_.type(id).dtype == result.dtype && have_one_batch(r_.type(id), result);
    };
    if (!is_float(result.dtype) || !fits(query) || !fits(turned_key) || !fits(outer->right)) return;
    Graph& graph = r_.graph;
    const ValueId key =
        r_.insert("aten::transpose.int", {use(turned_key), graph.literal(-1), graph.literal(-2)},
                  r_.type(turned_key).transposed());
    r_.fuse(last, matched_, "aten::scaled_dot_product_attention",
            {use(query),
             use(key),
             use(outer->right),
             mask_ ? use(*mask_) : Argument(),
             {},
             {},
             graph.literal(scale_)});
  }

 private:
  const Node* note(const Node* node) {
    if (node != nullptr) matched_.push_back(node);
    return node;
  }
  const Node* take(std::optional<ValueId> id, std::initializer_list<std::string_view> ops) {
    return note(r_.sole(id, ops));
  }

  /// Looks past a copy that only served the product.
  ValueId uncopied(ValueId id) const {
    const Node* copy = r_.sole(id, {"aten::contiguous"});
    return copy == nullptr ? id : r_.tensor(*copy, 0).value_or(id);
  }

  /// A batched product: whole, or as a bmm between reshapes.
  std::optional<Operands> product_at(const Node& node) {
    const bool is_flattened = node.is("aten::reshape");
    const Node* product = is_flattened ? take(r_.tensor(node, 0), {"aten::bmm"}) : &node;
    if (product == nullptr || !(product->is("aten::bmm") || product->is("aten::matmul")))
      return std::nullopt;
    const TensorType& result = r_.type(node.result());
    if (!have_one_matrix(result, r_.type(product->result()))) return std::nullopt;
    const auto operand = [&](size_t index) -> std::optional<ValueId> {
      std::optional<ValueId> id = r_.tensor(*product, index);
      if (id && is_flattened) {
        const Node* reshape = r_.sole(id, {"aten::reshape"});
        const std::optional<ValueId> whole =
            reshape == nullptr ? std::nullopt : r_.tensor(*reshape, 0);
        id = whole && have_one_matrix(r_.type(*whole), r_.type(*id)) ? whole : std::nullopt;
      }
      return id && have_one_batch(r_.type(*id), result) ? std::optional(uncopied(*id))
                                                        : std::nullopt;
    };
    const std::optional<ValueId> left = operand(0);
    const std::optional<ValueId> right = operand(1);
    return left && right ? std::optional(Operands{*left, *right}) : std::nullopt;
  }

  bool is_last_dim(const Node& node, size_t index) const {
    return r_.graph.equals(node, index, -1) ||
           r_.graph.equals(node, index, r_.type(node.result()).rank() - 1);
  }

  /// The input of the softmax that gives `weights`.
  std::optional<ValueId> scores_of(ValueId weights) {
    const Node* guard = take(weights, {"aten::where.self"});
    const Node* softmax =
        note(guard == nullptr ? r_.sole(weights, {"aten::_softmax", "aten::softmax.int"})
                              : r_.source(r_.tensor(*guard, 2), {"aten::_softmax"}));
    const std::optional<ValueId> scores =
        softmax == nullptr ? std::nullopt : r_.tensor(*softmax, 0);
    if (!scores || !is_last_dim(*softmax, 1) || !r_.type(*scores).is_like(r_.type(weights)))
      return std::nullopt;
    is_guarded_ = guard != nullptr;
    if (is_guarded_ && !zeroes_masked_rows(*guard, *softmax, *scores)) return std::nullopt;
    return r_.facts.uses(*scores) == (is_guarded_ ? 2 : 1) ? scores : std::nullopt;
  }

  /// where(not any(not (scores == -inf)), 0, softmax)
  bool zeroes_masked_rows(const Node& guard, const Node& softmax, ValueId scores) {
    const Node* zeros = take(r_.tensor(guard, 1), {"aten::full_like"});
    if (zeros == nullptr || !r_.graph.equals(*zeros, 1, 0) ||
        r_.tensor(*zeros, 0) != softmax.result() || r_.facts.uses(softmax.result()) != 2)
      return false;
    const Node* step = &guard;
    for (const std::string_view op :
         {"aten::logical_not", "aten::any.dim", "aten::logical_not", "aten::eq.Scalar"}) {
      step = take(r_.tensor(*step, 0), {op});
      if (step == nullptr) return false;
      if (op == "aten::any.dim" && !(is_last_dim(*step, 1) && r_.graph.equals(*step, 2, true)))
        return false;
    }
    return r_.tensor(*step, 0) == scores && r_.number(*step, 1) == -kInfinity;
  }

  /// `scores` has passed the test of its uses, which may be two.
  ValueId unmasked(ValueId scores) {
    root_ = scores;
    const Node* sum = r_.source(scores, {"aten::add.Tensor"});
    if (sum == nullptr || !r_.graph.equals(*sum, 2, 1)) return scores;
    const std::optional<ValueId> plain = r_.tensor(*sum, 0);
    const std::optional<ValueId> mask = r_.tensor(*sum, 1);
    if (!plain || !mask || !r_.type(*plain).is_like(r_.type(scores)) ||
        r_.type(*mask).dtype != r_.type(scores).dtype)
      return scores;
    note(sum);
    mask_ = mask;
    return *plain;
  }

  ValueId unscaled(ValueId id) {
    while (const Node* node = own(id, {"aten::mul.Tensor", "aten::mul.Scalar", "aten::div.Tensor",
                                       "aten::div.Scalar"})) {
      const std::optional<ValueId> inner = r_.tensor(*node, 0);
      const std::optional<double> factor = r_.number(*node, 1);
      if (!inner || !factor || !r_.type(*inner).is_like(r_.type(id))) break;
      note(node);
      scale_ *= stem_of(node->target) == "aten::mul" ? *factor : 1 / *factor;
      id = *inner;
    }
    return id;
  }

  const Node* own(ValueId id, std::initializer_list<std::string_view> ops) const {
    return id == root_ ? r_.source(id, ops) : r_.sole(id, ops);
  }

  /// For a row that is masked whole, attention gives 0, and a bare softmax NaN.
  bool is_safe() const {
    if (is_guarded_ || !mask_) return true;
    const Value* constant = r_.graph.constant(*mask_);
    if (constant == nullptr || constant->tensor().numel() == 0) return false;
    const Tensor mask = on_cpu(constant->tensor()).copy_as(DType::Float64);
    // A large mask on a whole row rounds the scores, and a fused kernel may round them otherwise.
    const double large = kHalves.contains(r_.type(*mask_).dtype) ? 16 : 1024;
    const int64_t length = mask.rank() == 0 ? 1 : mask.sizes().back();
    for (const double* row = mask.data<double>(); row < mask.data<double>() + mask.numel();
         row += length) {
      if (std::abs(*std::max_element(row, row + length)) >= large) return false;
    }
    return true;
  }

  Rewriter& r_;
  Matched matched_;
  std::optional<ValueId> root_;
  std::optional<ValueId> mask_;
  double scale_ = 1;
  bool is_guarded_ = false;
};

/// The heads [B, H, L, D] that `id` repeats, by way of [B, H, repeats, L, D].
std::optional<ValueId> unrepeated(const Rewriter& r, std::optional<ValueId> id) {
  const Node* merge = r.sole(id, {"aten::reshape"});
  if (merge == nullptr) return std::nullopt;
  const Node* copy = r.sole(r.tensor(*merge, 0), {"aten::contiguous"});
  const Node* repeat = r.sole(r.tensor(copy == nullptr ? *merge : *copy, 0), {"aten::expand"});
  const Node* split =
      repeat == nullptr ? nullptr : r.source(r.tensor(*repeat, 0), {"aten::unsqueeze"});
  const std::optional<ValueId> heads = split == nullptr ? std::nullopt : r.tensor(*split, 0);
  if (!heads || !r.graph.equals(*split, 1, 2)) return std::nullopt;
  const TensorType& few = r.type(*heads);
  const TensorType& spread = r.type(repeat->result());
  const TensorType& many = r.type(merge->result());
  const bool fits = few.rank() == 4 && spread.rank() == 5 && many.rank() == 4 &&
                    few.has_size_of(0, many, 0) && few.has_size_of(0, spread, 0) &&
                    few.has_size_of(1, spread, 1) && have_one_matrix(few, spread) &&
                    have_one_matrix(few, many);
  return fits ? heads : std::nullopt;
}

/// Grouped queries need no copies of the heads that they share.
void share_heads(Rewriter& r, Node& node) {
  if (!node.is("aten::scaled_dot_product_attention") || !r.facts.is_free(node)) return;
  const std::optional<ValueId> query = r.tensor(node, 0);
  const std::optional<ValueId> key = unrepeated(r, r.tensor(node, 1));
  const std::optional<ValueId> value = unrepeated(r, r.tensor(node, 2));
  const auto has_all_heads = [&](size_t index) {
    return have_one_batch(r.type(node.arguments[index].values[0]), r.type(node.result()));
  };
  if (!query || !key || !value || !has_all_heads(0) || !has_all_heads(1) || !has_all_heads(2))
    return;
  node.arguments[1] = use(*key);
  node.arguments[2] = use(*value);
  node.arguments[7] = r.graph.literal(true);
}

/// A product's operand is often transposed, and attention wants it as it was.
void cancel_transposes(Rewriter& r, Node& node) {
  const auto swaps_last_two = [&](const Node& view) {
    const int64_t rank = r.type(view.result()).rank();
    if (rank < 2) return false;
    if (view.is("aten::permute")) {
      Ints swapped(static_cast<size_t>(rank));
      std::iota(swapped.begin(), swapped.end(), 0);
      std::swap(swapped.back(), swapped[swapped.size() - 2]);
      const auto* dims = r.graph.constant_as<Ints>(view, 1);
      return dims != nullptr && *dims == swapped;
    }
    const auto names = [&](size_t index, int64_t dim) {
      return r.graph.equals(view, index, dim) || r.graph.equals(view, index, dim + rank);
    };
    return (names(1, -1) && names(2, -2)) || (names(1, -2) && names(2, -1));
  };
  if (!node.is("aten::transpose.int") || !swaps_last_two(node)) return;
  const Node* inner = r.source(r.tensor(node, 0), {"aten::transpose.int", "aten::permute"});
  const std::optional<ValueId> original = inner == nullptr ? std::nullopt : r.tensor(*inner, 0);
  if (original && swaps_last_two(*inner)) r.bypass(*original);
}

}  // namespace

void recover_attention(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, [](Rewriter& r, Node& node) { AttentionMatcher(r).fuse(node); });
  Rewriter::apply(graph, target, cancel_transposes);
  Rewriter::apply(graph, target, share_heads);
}

}  // namespace opmux::program
