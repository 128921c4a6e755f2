// Follows a pattern back through a graph, and reads the casts and the constants in it.
#pragma once

#include "program/plan/rewriter.hpp"

namespace opmux::program {

/// Matches the nodes of one pattern, from its end, and lists them.
class PatternMatcher {
 public:
  using Id = std::optional<ValueId>;

  explicit PatternMatcher(Rewriter& on) : rewriter(on) {}

  /// The node that gives `id`, if it is one of `ops`. Else null.
  const Node* match(Id id, std::initializer_list<std::string_view> ops);
  /// Likewise for a cast, and for an add or a sub without an alpha.
  const Node* match_cast(Id id);
  const Node* match_add(Id id);
  const Node* match_sub(Id id);
  const Node* match_mul(Id id) { return match(id, {"aten::mul.Tensor", "aten::mul.Scalar"}); }

  /// These take a null node too, so that a pattern needs only one check, at its end.
  Id operand(const Node* node, size_t index = schema::kSelf) const;
  std::optional<double> number(const Node* node, size_t index) const;
  bool gives(const Node* node, DType dtype) const;

  /// The value with the same elements in the same order that `id` is a reshape of, or `id` itself.
  Id before_reshapes(Id id) const;

  Rewriter& rewriter;
  MatchedNodes matched;
};

/// Whether the node is one of the ops that change a tensor's dtype.
bool is_cast(const Node& node);

/// Null unless the value is a constant tensor.
const Tensor* constant_of(const Rewriter& rewriter, std::optional<ValueId> id);
/// A constant on the target with these elements.
Argument constant_argument(Rewriter& rewriter, const Tensor& tensor);

}  // namespace opmux::program
