// Builds a graph call by call from seeded values, and evaluates it as it grows.
#pragma once

#include <random>

#include "graphs/call_graphs.hpp"

namespace opmux::graphs {

class GraphBuilder {
 public:
  /// The same seeds give the same graph on every machine.
  GraphBuilder(const Runtime& reference, DType dtype, std::seed_seq& seeds)
      : reference_(&reference), dtype_(dtype), random_(seeds) {}

  DType dtype() const { return dtype_; }

  /// From 0 up to and without `end`.
  std::int64_t below(std::int64_t end) {
    return static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(end));
  }
  bool one_in(std::int64_t count) { return below(count) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  /// Uniform, and of the graph's dtype unless another is given.
  Tensor random(IntList sizes, double low, double high, std::optional<DType> dtype = {});
  Tensor input(IntList sizes, double limit = 2) {
    return graph.inputs.emplace_back(random(sizes, -limit, limit));
  }
  /// A constant, or now and then an input, as a weight that a model computes would be.
  Tensor weight(IntList sizes, double limit) {
    return one_in(6) ? input(sizes, limit) : constant(random(sizes, -limit, limit));
  }
  /// A second operand for `x`: another value of its shape, itself, or a new one that may broadcast.
  Tensor operand_for(const Tensor& x);

  /// Adds a call with the first of its op's arguments, and returns its first result.
  Tensor add(const std::string& op, const Values& arguments);

  /// The inputs and the first results that have the graph's dtype, and that a later call may read.
  Tensors values;
  CallGraph graph;

 private:
  const Runtime* reference_;
  DType dtype_;
  std::mt19937_64 random_;
};

}  // namespace opmux::graphs
