// Replaces a rotary embedding that is spelled out in a graph by opmux::rotary_embedding:
//
//   result = x * cos + rotated * sin
//
// With the pairs in the two halves of a row, or with them interleaved, `rotated` is one of
//
//   cat([-x[..., half:], x[..., :half]], dim=-1)
//   stack([-x[..., 1::2], x[..., ::2]], dim=-1).flatten(-2)
#include <algorithm>
#include <opmux/sdk/fusion_schema.hpp>

#include "program/plan/layers.hpp"
#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

using Id = std::optional<ValueId>;
using Rotary = schema::opmux_rotary_embedding;
using schema::kSelf;

/// One element of each pair of `whole`: those from `start` on, `step` apart.
struct PairElements {
  ValueId whole;
  int64_t start;
  int64_t step;
};

struct Rotation {
  ValueId input;
  bool is_interleaved;
};

/// Makes one attempt to match the pattern.
class RotaryMatcher {
 public:
  RotaryMatcher(Rewriter& rewriter, Node& sum)
      : rewriter_(rewriter),
        graph_(rewriter.graph),
        sum_(sum),
        type_(rewriter.type(sum.result())) {}

  /// The sum has `rotated * sin` at `sine_side`, and that product `rotated` at `rotated_side`.
  bool try_fuse(size_t sine_side, size_t rotated_side) {
    const Node* by_sine = match(operand(&sum_, sine_side), {"aten::mul.Tensor"});
    const Node* by_cosine = match(operand(&sum_, other_operand(sine_side)), {"aten::mul.Tensor"});
    const std::optional<Rotation> rotation = match_rotation(operand(by_sine, rotated_side));
    if (!rotation) return false;
    const size_t input_side = operand(by_cosine) == rotation->input ? kSelf : schema::kOther;
    const Id cos = operand(by_cosine, other_operand(input_side));
    const Id sin = operand(by_sine, other_operand(rotated_side));
    if (operand(by_cosine, input_side) != rotation->input || !cos || !sin ||
        rewriter_.type(*cos).dtype != type_.dtype || rewriter_.type(*sin).dtype != type_.dtype)
      return false;
    return rewriter_.try_fuse(
        sum_, matched_, "opmux::rotary_embedding",
        named_arguments({{Rotary::kInput, as_argument(rotation->input)},
                         {Rotary::kCos, as_argument(*cos)},
                         {Rotary::kSin, as_argument(*sin)},
                         {Rotary::kInterleaved, graph_.literal(rotation->is_interleaved)}}));
  }

 private:
  const Node* match(Id id, std::initializer_list<std::string_view> ops) {
    const Node* node = rewriter_.single_use_producer(id, ops);
    if (node != nullptr) matched_.push_back(node);
    return node;
  }

  Id operand(const Node* node, size_t index = kSelf) const {
    return node == nullptr ? std::nullopt : rewriter_.tensor_argument(*node, index);
  }

  std::optional<Rotation> match_rotation(Id rotated) {
    if (!rotated || !rewriter_.type(*rotated).has_dtype_and_shape_of(type_)) return std::nullopt;
    const Node* flatten = match(rotated, {"aten::flatten.using_ints", "aten::reshape"});
    const bool is_interleaved = flatten != nullptr;
    const Node* join =
        match(is_interleaved ? operand(flatten) : rotated, {"aten::cat", "aten::stack"});
    static_assert(schema::cat::kTensors == schema::stack::kTensors);
    static_assert(schema::cat::kDim == schema::stack::kDim);
    if (join == nullptr || !argument_is_last_dim(rewriter_, *join, schema::cat::kDim))
      return std::nullopt;
    const ValueIds& parts = join->arguments[schema::cat::kTensors].values;
    if (parts.size() != 2) return std::nullopt;
    // A decomposed stack is a cat of parts that have been given a last dim of size 1.
    const auto part = [&](ValueId id) -> Id {
      if (graph_.type_of(id) == nullptr) return std::nullopt;
      if (!is_interleaved || join->is("aten::stack")) return id;
      const Node* unsqueeze = match(id, {"aten::unsqueeze"});
      return unsqueeze != nullptr &&
                     argument_is_last_dim(rewriter_, *unsqueeze, schema::unsqueeze::kDim)
                 ? operand(unsqueeze)
                 : std::nullopt;
    };
    const auto second = pair_elements(operand(match(part(parts[0]), {"aten::neg"})));
    const auto first = pair_elements(part(parts[1]));
    const int64_t step = is_interleaved ? 2 : 1;
    if (!first || !second || first->whole != second->whole || first->step != step ||
        second->step != step || first->start != 0 || second->start != (is_interleaved ? 1 : half()))
      return std::nullopt;
    return Rotation{first->whole, is_interleaved};
  }

  /// If `id` is a view of half of each row of a value that has the result's dtype and shape.
  std::optional<PairElements> pair_elements(Id id) const {
    if (!id) return std::nullopt;
    const Node* view = rewriter_.analysis.producer(*id);
    if (view == nullptr || graph_.type_of(view->result()) == nullptr ||
        rewriter_.fusable_producer(view->result(),
                                   {"aten::slice.Tensor", "aten::chunk", "aten::split.Tensor",
                                    "aten::split_with_sizes"}) == nullptr)
      return std::nullopt;
    const Id whole = operand(view);
    const TensorType& type = rewriter_.type(*id);
    if (!whole || !rewriter_.type(*whole).has_dtype_and_shape_of(type_) ||
        !have_same_rows(type, type_) || !type.is_fixed(-1) || type.size(-1) != half())
      return std::nullopt;
    // Only the last size has changed, so the view is along the last dim.
    if (!view->is("aten::slice.Tensor")) {
      if (view->results.size() != 2) return std::nullopt;
      return PairElements{*whole, id == view->result() ? 0 : half(), 1};
    }
    using Slice = schema::slice_Tensor;
    const auto* start = graph_.constant_as<Scalar>(*view, Slice::kStart);
    const auto* step = graph_.constant_as<Scalar>(*view, Slice::kStep);
    if (step == nullptr || (start == nullptr && !graph_.argument_is_none(*view, Slice::kStart)))
      return std::nullopt;
    const int64_t from = start == nullptr ? 0 : start->to<int64_t>();
    return PairElements{*whole, from < 0 ? from + type_.size(-1) : from, step->to<int64_t>()};
  }

  int64_t half() const { return type_.size(-1) / 2; }

  Rewriter& rewriter_;
  Graph& graph_;
  Node& sum_;
  const TensorType& type_;
  MatchedNodes matched_;
};

void fuse_rotary_embedding(Rewriter& rewriter, Node& sum) {
  const TensorType& type = rewriter.type(sum.result());
  if (!sum.is("aten::add.Tensor") ||
      !rewriter.graph.argument_equals(sum, schema::add_Tensor::kAlpha, 1) ||
      !is_float(type.dtype) || type.rank() == 0 || !type.is_fixed(-1) || type.size(-1) == 0 ||
      type.size(-1) % 2 != 0)
    return;
  for (const size_t sine_side : kBinaryOperands) {
    for (const size_t rotated_side : kBinaryOperands) {
      if (RotaryMatcher(rewriter, sum).try_fuse(sine_side, rotated_side)) return;
    }
  }
}

}  // namespace

void fuse_rotary_embeddings(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, fuse_rotary_embedding);
}

}  // namespace opmux::program
