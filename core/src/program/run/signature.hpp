// What a program takes: the inputs' count, dtypes and shapes, and the ranges of those that vary.
#pragma once

#include "base/log.hpp"
#include "program/graph.hpp"
#include "program/size_expression.hpp"

namespace opmux::program {

class Signature {
 public:
  /// Warns of a guard on sizes that it cannot check.
  Signature(const Graph& graph, const Log& log);

  /// Returns one value for each input, in order. Throws a Usage error if they do not fit.
  Values accept(const Values& positional, const Keywords& named) const;

 private:
  /// A size, or a number that is an input.
  struct Variable {
    size_t input;
    int64_t dim;  ///< -1 for a number
    SizeExpression expression;
  };
  struct Range {
    SizeExpression expression;
    int64_t lowest;
    int64_t highest;
  };

  /// Returns false if the guard cannot be parsed, or reads anything but the inputs' sizes and the
  /// inputs that are numbers.
  bool add_guard(const std::string& source);
  Values in_input_order(const Values& positional, const Keywords& named) const;
  void check_kind(size_t input, const Value& value) const;
  Bindings bind_symbols(const Values& inputs,
                        std::map<std::string, const Variable*>& origins) const;
  void check_ranges(const Values& inputs) const;
  void check_guards(const Values& inputs) const;
  std::string describe(size_t input) const;
  std::string describe(const Variable& variable, const Values& inputs) const;
  template <class... Pieces>
  [[noreturn]] void refuse(const Pieces&... pieces) const;

  const Graph& graph_;
  std::vector<Variable> variables_;
  std::vector<Range> ranges_;
  std::vector<std::pair<SizeExpression, std::string>> guards_;
  /// What each name in the guards stands for.
  std::map<std::string, Variable> guarded_;
};

}  // namespace opmux::program
