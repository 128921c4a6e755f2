// What the passes that fuse float layers and quantised ones both ask of a graph.
#pragma once

#include "program/plan/rewriter.hpp"

namespace opmux::program {

/// Whether the two differ at most in their last size.
bool have_same_rows(const TensorType& a, const TensorType& b);
bool have_same_last_size(const TensorType& a, const TensorType& b);

/// Whether the argument names the last dim of the node's result.
bool argument_is_last_dim(const Rewriter& rewriter, const Node& node, size_t position);

/// Where an `aten::pad` or an `aten::constant_pad_nd` has the value that it pads with. Empty if it
/// pads in another mode, such as by reflection.
std::optional<size_t> fill_position(const Graph& graph, const Node& pad);

/// For a parameter of a fused op that has no default.
Argument given_or_none(Rewriter& rewriter, const Argument& argument);

/// Whether an addmm is a plain product plus one number for each column.
bool adds_a_bias(const Rewriter& rewriter, const Node& addmm);

/// The fused ops' name for the node's activation. Null if they have no such activation.
const char* activation_of(const Rewriter& rewriter, const Node& node);

}  // namespace opmux::program
