#include "program/plan/pattern_matcher.hpp"

#include <algorithm>

namespace opmux::program {
namespace {

const std::initializer_list<std::string_view> kCasts{"aten::_to_copy", "aten::to.dtype",
                                                     "aten::to.device", "aten::to.dtype_layout",
                                                     "aten::type_as"};

}  // namespace

const Node* PatternMatcher::match(Id id, std::initializer_list<std::string_view> ops) {
  const Node* node = rewriter.fusable_producer(id, ops);
  if (node != nullptr) matched.push_back(node);
  return node;
}

const Node* PatternMatcher::match_cast(Id id) { return match(id, kCasts); }

const Node* PatternMatcher::match_add(Id id) {
  const Node* sum = match(id, {"aten::add.Tensor", "aten::add.Scalar"});
  return number(sum, schema::add_Tensor::kAlpha) == 1 ? sum : nullptr;
}

const Node* PatternMatcher::match_sub(Id id) {
  const Node* difference = match(id, {"aten::sub.Tensor", "aten::sub.Scalar"});
  return number(difference, schema::sub_Tensor::kAlpha) == 1 ? difference : nullptr;
}

PatternMatcher::Id PatternMatcher::operand(const Node* node, size_t index) const {
  return node == nullptr ? std::nullopt : rewriter.tensor_argument(*node, index);
}

std::optional<double> PatternMatcher::number(const Node* node, size_t index) const {
  return node == nullptr ? std::nullopt : rewriter.number_argument(*node, index);
}

bool PatternMatcher::gives(const Node* node, DType dtype) const {
  return node != nullptr && rewriter.type(node->result()).dtype == dtype;
}

PatternMatcher::Id PatternMatcher::before_reshapes(Id id) const {
  while (const Node* reshape = rewriter.fusable_producer(id, {"aten::reshape"}))
    id = operand(reshape);
  return id;
}

bool is_cast(const Node& node) {
  return std::ranges::any_of(kCasts, [&](std::string_view op) { return node.is(op); });
}

const Tensor* constant_of(const Rewriter& rewriter, std::optional<ValueId> id) {
  const Value* value = id ? rewriter.graph.constant(*id) : nullptr;
  return value == nullptr ? nullptr : value->get_if<Tensor>();
}

Argument constant_argument(Rewriter& rewriter, const Tensor& tensor) {
  const bool is_placed = !tensor.defined() || TensorView(tensor.raw()).is_constant();
  return rewriter.graph.literal(is_placed ? tensor : constant(rewriter.target.placed(tensor)));
}

}  // namespace opmux::program
