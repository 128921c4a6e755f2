// What a program takes: the inputs' count, dtypes and shapes, and the ranges of those that vary.
#pragma once

#include <string_view>
#include <unordered_map>

#include "program/graph.hpp"

namespace opmux::program {

/// The strides and the storage offset that an export recorded, for given sizes.
struct RecordedLayout {
  Ints strides;
  int64_t offset;
};

class Signature {
 public:
  /// The graph must outlive it, and keep its inputs, ranges and guards.
  explicit Signature(const Graph& graph);

  /// Returns one value for each input, in order. Throws a Usage error if one is missing or unknown.
  Values in_input_order(const Values& positional, const Keywords& named) const;
  /// Throws a Usage error if the inputs do not fit. It reads their kinds, dtypes and sizes, and the
  /// values of those that are not tensors, but never a stride.
  void check(const Values& inputs) const;

  /// Whether the sizes of the input tensors alone determine the tensor's recorded sizes.
  bool follows_from_input_shapes(ValueId id) const;
  /// `inputs` must have passed `check`. A symbol that is no input's size and no input is taken from
  /// the given tensor's own strides and offset. Empty if that is not enough, or for a number.
  std::optional<RecordedLayout> recorded_layout(size_t input, const Values& inputs) const;

 private:
  using InputSize = Graph::InputSize;
  /// A size or a number that must equal an expression.
  struct Variable {
    InputSize place;
    const SizeExpression* expression;
  };
  /// The size or the number that gives a symbol its value.
  struct Origin {
    InputSize place;
    SizeExpression::Line line;
  };
  struct Range {
    const SizeExpression* expression;
    int64_t lowest;
    int64_t highest;
  };

  void find_origins(const std::vector<Variable>& variables);
  bool is_bound(const SizeExpression& expression) const;
  std::optional<Number> value_of_symbol(size_t symbol, const Values& inputs) const;
  void check_kind(size_t input, const Value& value) const;
  void check_variable(const Variable& variable, const Values& inputs) const;
  void check_range(const Range& range, const Values& inputs) const;
  std::string describe(size_t input) const;
  std::string describe(InputSize place, const Values& inputs) const;
  std::string describe_origins(const SizeExpression& expression, const Values& inputs) const;
  template <class... Pieces>
  [[noreturn]] void refuse(const Pieces&... pieces) const;

  const Graph& graph_;
  size_t unfixed_count_ = 0;
  std::unordered_map<std::string_view, size_t> inputs_by_name_;
  /// One for each of the graph's symbols.
  std::vector<std::optional<Origin>> origins_;
  std::vector<Variable> variables_;
  std::vector<Range> ranges_;
};

}  // namespace opmux::program
