// What the layers ask of cuDNN. nvidia/cudnn.cpp does it, and in the simulation a stand-in.
#pragma once

#include "libraries/library_call.hpp"

namespace opmux::cuda {

struct CudnnTensor {
  void* data = nullptr;  ///< null if the tensor is left out
  Dims sizes;
  Dims strides;
};

/// output = convolution + residual + bias, and then perhaps ReLU. It has 2 or 3 spatial dims, and
/// the groups follow from the tensors' channels. The tensors are all contiguous, or all
/// channels-last. cuDNN's precompiled engines take a residual or ReLU only together with a bias.
struct CudnnConvolution {
  DType dtype;
  CudnnTensor input;
  CudnnTensor weight;
  CudnnTensor output;
  CudnnTensor bias;  ///< [1, channels, 1, ...]
  CudnnTensor residual;
  Dims stride;
  Dims padding;
  Dims dilation;
  bool transposed;
  bool relu;
  bool allows_tensor_cores;
};

/// Attention in a 16-bit dtype. The tensors are [batch, head, row, feature], and each row starts at
/// a multiple of kVectorBytes. Neighbouring heads of the query may share a key and a value.
struct CudnnAttention {
  DType dtype;
  CudnnTensor query;
  CudnnTensor key;
  CudnnTensor value;
  CudnnTensor output;
  CudnnTensor bias;  ///< contiguous, and added to the scores; its batch and heads may be 1
  float scale;
  bool is_causal;
};

/// These call `prepare` once they have found an engine, and then queue the work.
Refusal run_on_cudnn(const Call& call, const Queue& queue, const CudnnConvolution& problem,
                     const Prepare& prepare);
Refusal run_on_cudnn(const Call& call, const Queue& queue, const CudnnAttention& problem,
                     const Prepare& prepare);

}  // namespace opmux::cuda
