// Concatenates the constants of several layers along their rows, so that each is still held once.
#pragma once

#include <map>
#include <string>

#include "program/graph.hpp"
#include "program/target.hpp"

namespace opmux::program {

/// Whether each of these matrices is contiguous, and starts where the one before it ends. Those of
/// neighbouring layers usually lie so in the weight file.
bool are_adjacent(const Tensors& matrices);

/// The same parts always give the same constant, which a kernel then packs only once. They must be
/// on the CPU, and outlive this object.
class WeightJoiner {
 public:
  explicit WeightJoiner(const Target& target) : target_(target) {}

  /// Undefined if the result would cost too much time or memory.
  Tensor join_weights(const Tensors& weights);

  /// Joins biases, scales or zero points. Each part is broadcast to as many rows as its weight has,
  /// and one that is undefined stands for zeros. Undefined if all are.
  Tensor join_parameters(const Tensors& parts, const Tensors& weights, DType dtype);

 private:
  Tensor concatenated(const Tensors& parts, const Tensors& weights, DType dtype) const;

  const Target& target_;
  std::map<std::string, Tensor> joined_;
  bool file_has_room_ = true;
};

}  // namespace opmux::program
