// Shows the memory of a complex tensor as real numbers, so that real kernels can work on it.
#pragma once

#include "gpu.hpp"

namespace opmux::cuda {

class RealView {
 public:
  /// `strides` count real numbers.
  RealView(TensorView tensor, IntList sizes, IntList strides)
      : memory_(as_reals(tensor)), view_(&memory_, sizes, strides) {}

  /// One part of each element: `at(0)` gives the real parts, and `at(1)` the imaginary ones.
  explicit RealView(TensorView tensor) : RealView(tensor, tensor.sizes(), real_strides(tensor)) {}

  /// Moves the view to start `offset` real numbers into the tensor. The result follows later moves.
  TensorView at(int64_t offset) { return view_.at(offset); }

 private:
  static Dims real_strides(TensorView tensor) {
    Dims strides = tensor.strides();
    for (int64_t& stride : strides) stride *= 2;
    return strides;
  }

  static opmux_tensor as_reals(TensorView tensor) {
    opmux_tensor memory = *tensor.raw();
    memory.dtype = static_cast<opmux_dtype>(real_dtype(tensor.dtype()));
    return memory;
  }

  opmux_tensor memory_;
  SubView view_;
};

}  // namespace opmux::cuda
