// Our own kernels that run before, after or in place of a library's. They are defined in passes/.
#pragma once

#include <string_view>

#include "libraries/cudnn.hpp"

namespace opmux::cuda {

/// What a layer does with its sums: activation(sums + bias + residual).
struct Epilogue {
  TensorView bias;      ///< None, or it broadcasts to the output
  TensorView residual;  ///< None, or it has the output's shape
  std::string_view activation = "none";

  bool is_empty() const { return !bias && !residual && activation == "none"; }
};

/// Writes the call's output, in one pass. `sums` may be that output, or be in its compute dtype.
void apply_epilogue(const Call& call, const Queue& queue, TensorView sums,
                    const Epilogue& epilogue);

/// Computes any call of aten::convolution, far more slowly than cuDNN does.
void convolve_directly(const Call& call, const Queue& queue);

/// Writes 0 where `mask`, which broadcasts to `bias`, is true, and -inf elsewhere.
void mask_to_bias(const Queue& queue, TensorView bias, TensorView mask);

/// Computes those parts of cuDNN's result again that are all zeros or not finite. It documents
/// nothing for a row that is wholly masked, or whose scores are near the ends of float32's range,
/// and these are the two ways in which an online softmax can fail there.
void repair_attention(const Queue& queue, const CudnnAttention& problem, bool is_bare_softmax);

}  // namespace opmux::cuda
