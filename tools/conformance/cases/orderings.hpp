// Inputs on which ops that compare elements go wrong.
#pragma once

#include <limits>
#include <vector>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

/// Matrices, to be taken along either dim.
inline Tensors hard_to_order(Samples& s) {
  Tensors inputs{s.indices({5, 37}, 0, 3, s.dtype()), s.values({3, 19}, {1})};
  if (s.dtype() == DType::Int64) {
    // Neighbours that a double cannot tell apart.
    using Limits = std::numeric_limits<int64_t>;
    const Ints ends{Limits::max() - 1, Limits::max(), Limits::max() - 2,
                    Limits::min() + 1, Limits::min(), Limits::min() + 2};
    inputs.push_back(Tensor::borrow(ends.data(), {2, 3}, DType::Int64).copy_as(DType::Int64));
  }
  // All on one side of 0, and in uint8 on both sides of the sign bit.
  inputs.push_back(s.tensor({3, 37}, {-100, -1}));
  inputs.push_back(s.tensor({3, 37}, {100, 200}));
  if (!is_float(s.dtype())) return inputs;
  inputs.push_back(s.values({3, 19}, {-kInfinity}));
  inputs.push_back(s.values({3, 19}, {kInfinity}));
  inputs.push_back(s.values({3, 19}, {0.0, -0.0}));
  inputs.push_back(s.values({5, 37}, {1, kInfinity, kNaN, -kInfinity, -kNaN, 2}));
  // One NaN in each row, at every place of a vector's body and tail in turn.
  Floats diagonal = elements_of(s.tensor({36}));
  diagonal[0] = kNaN;
  inputs.push_back(s.values({35, 35}, diagonal));
  return inputs;
}

}  // namespace opmux::conformance
