// The pass that joins the layers of a mobile network's block.
#pragma once

#include "program/plan/rewriter.hpp"

namespace opmux::program {

/// Joins a depthwise convolution with the padding and the pointwise convolution before it. It runs
/// once those have their activations.
void fuse_depthwise_blocks(Graph& graph, const Target& target);

}  // namespace opmux::program
