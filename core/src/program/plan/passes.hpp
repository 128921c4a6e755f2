// The planner's passes, in the order in which they run. None changes what the program computes,
// beyond rounding.
#pragma once

#include <opmux/program.hpp>

#include "program/plan/rewriter.hpp"

namespace opmux::program {

/// Turns the updates of buffers and inputs into `copy_` nodes, in-place views into plain ones, and
/// `view` into `reshape`. Every graph goes through it, optimised or not.
void normalize_effects(Graph& graph);

/// Makes an in-place op functional where nothing else sees the memory that it writes.
void remove_local_writes(Graph& graph, const Target& target);

/// Drops the ops that do nothing at inference, removes local writes, and turns copies into views.
void simplify(Graph& graph, const Target& target);

/// What constant folding may do with an 8-bit constant. It never expands one.
enum class QuantizedFolding : std::uint8_t {
  Move,   ///< only take views and copies, so that the patterns around it stay whole
  Reduce  ///< also compute smaller results from it, such as the sums of its rows
};

/// Runs the nodes whose inputs are constant. One that fails is left to fail in a run.
void fold_constants(Graph& graph, const Target& target, const Watcher& watcher,
                    QuantizedFolding quantized = QuantizedFolding::Reduce);

/// Whether some tensor has a dtype that quantised models use.
bool may_be_quantized(const Graph& graph);

/// Replaces the quantisation of rows that a decomposition has spelled out by torchao's ops.
void recover_quantization(Graph& graph, const Target& target);

/// Quantises a value once, however many layers read it.
void share_quantization(Graph& graph, const Target& target);

/// Joins a linear layer, a convolution or an embedding with the dequantisation of its operands.
void fuse_quantized_layers(Graph& graph, const Target& target);

/// Gives the quantised layers their residuals and activations, and keeps the values between them in
/// 8 bits where the graph quantises them with fixed scales.
void fuse_quantized_epilogues(Graph& graph, const Target& target);

/// Moves symmetric zero padding into the convolution after it.
void fold_paddings(Graph& graph, const Target& target);

/// Gives convolutions channels-last images, which the ops between them then keep.
void use_channels_last(Graph& graph, const Target& target);

/// Moves a batch norm into the convolution before it.
void fold_batch_norms(Graph& graph, const Target& target);

/// Replaces GELU, SiLU and RMS norm that are spelled out in arithmetic by their ops.
void fuse_activations_and_norms(Graph& graph, const Target& target);

/// Replaces attention that is spelled out as two matmuls and a softmax by its op.
void fuse_attention(Graph& graph, const Target& target);

/// Gives attention the keys and values whose heads the model has repeated, without the copies.
void share_repeated_heads(Graph& graph, const Target& target);

/// Replaces rotary embeddings that are spelled out in slices and arithmetic by their op.
void fuse_rotary_embeddings(Graph& graph, const Target& target);

/// Joins a linear layer or a convolution with its residual and its activation.
void fuse_epilogues(Graph& graph, const Target& target);

/// Joins a depthwise convolution with the padding and the pointwise convolution before it. It runs
/// once those have their activations.
void fuse_depthwise_blocks(Graph& graph, const Target& target);

/// Gives the readers of a node the results of an equal one before it. With `is_chosen`, it does so
/// only for those nodes.
void merge_equal_nodes(Graph& graph, const Target& target,
                       bool (*is_chosen)(const Node&) = nullptr);

/// Runs linear layers that share an input as one product. It takes all the graphs that share
/// weights, since a weight must be joined with the same others in each.
void merge_projections(const std::vector<Graph*>& graphs, const Target& target);

/// Finds the scatters that a decomposition has spelled out.
void recover_scatters(Graph& graph, const Target& target);

/// Computes the new contents of a buffer or an input in its own memory, where the old are not
/// needed.
void update_in_place(Graph& graph);

/// Joins elementwise nodes into calls of opmux::elementwise, or into the layer before them. It
/// comes last, so that it hides no pattern from the other passes.
void fuse_chains(Graph& graph, const Target& target);

/// Notes where each value is last used and, with `reuse`, which may take a result.
void plan_memory(Graph& graph, const Target& target, bool reuse);

}  // namespace opmux::program
