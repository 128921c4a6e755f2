// The nodes of a subgraph that the plugin computes itself, between oneDNN's partitions. oneDNN's
// clamps and its quantisation lose a NaN, so it gets those only where the input cannot hold one.
#pragma once

#include <functional>
#include <vector>

#include "subgraphs.hpp"

namespace opmux::onednn {

/// `inputs` are the node's tensors, in the order of its arguments. All may have any strides.
using NodeKernel =
    std::function<void(const Call& call, TensorView output, const std::vector<TensorView>& inputs)>;

NodeKernel clamp_kernel(float low, float high);
/// Adds or multiplies two operands, which may broadcast.
NodeKernel binary_kernel(bool adds);
NodeKernel quantize_kernel(const Quantize& args);
NodeKernel dequantize_kernel(const Node& node);

}  // namespace opmux::onednn
