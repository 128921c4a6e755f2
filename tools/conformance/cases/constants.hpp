// A model's weights are marked constant, and a kernel may take another path for them.
#pragma once

#include <opmux/tensor.hpp>

namespace opmux::conformance {

inline bool is_constant(const Tensor& tensor) {
  return (tensor.raw()->flags & OPMUX_TENSOR_CONSTANT) != 0;
}

/// `copy`, marked constant if `original` is.
inline Tensor as_constant_as(const Tensor& original, const Tensor& copy) {
  return is_constant(original) ? constant(copy) : copy;
}

}  // namespace opmux::conformance
