// Parses a graph's guards, and finds the sizes and the numbers that they read.
#pragma once

#include <map>

#include "program/graph.hpp"

namespace opmux::program {

class GuardParser {
 public:
  /// How many inputs a graph's guards may name the `_base` of. Each costs a search of the others.
  static constexpr size_t kMostViews = 1000;

  /// The input that a path in a guard stands for, such as `L['batch']['x']`, if it is one.
  using InputOf = std::function<std::optional<size_t>(List<PathStep>)>;

  explicit GuardParser(Graph& graph) : graph_(graph) {}

  /// Adds the guard's symbols to the graph's `guarded`. Empty for a guard on how an input lies in
  /// memory, since a program takes any strides. Throws the bare reason if it cannot be checked.
  std::optional<SizeExpression> parse(std::string_view source, const InputOf& input_of);

 private:
  const ValueInfo& input(size_t index) const { return graph_.values[graph_.main.inputs[index]]; }
  Graph::InputSize size_of(size_t index, const PathStep& dim) const;
  Graph::InputSize number_of(size_t index) const;
  std::optional<Graph::InputSize> size_of_base(size_t view, const PathStep& dim);
  bool holds_for_example(const SizeExpression& condition) const;

  Graph& graph_;
  std::map<Graph::InputSize, size_t> symbols_;
  /// For an input, the others whose examples its own may have been a view of.
  std::map<size_t, std::vector<size_t>> bases_;
};

}  // namespace opmux::program
