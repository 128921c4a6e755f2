// Shapes and strides: broadcasting, and the strides that PyTorch gives its results.
#pragma once

#include <opmux/value.hpp>

#include "base/common.hpp"

namespace opmux {

/// Throws if the two do not broadcast.
Dims broadcast_shapes(IntList a, IntList b);
bool broadcasts_to(IntList sizes, IntList target);

/// Throws if the format does not suit the rank. Preserve counts as Contiguous.
Dims dense_strides(IntList sizes, MemoryFormat format = MemoryFormat::Contiguous);

/// Whether the tensor is dense in that format, whatever the strides of its size-1 dims.
bool is_contiguous_in(TensorView tensor, MemoryFormat format);

/// Whether the elements fill their memory without gaps or repeats, in any order of the dims.
bool is_dense(TensorView tensor);

/// Channels-last if the strides are in that order, gaps or not. Ops on images keep this format.
MemoryFormat suggested_format(TensorView tensor);

/// The strides of a fresh tensor that is like `tensor`, as `empty_like` gives them.
Dims strides_like(TensorView tensor, MemoryFormat format = MemoryFormat::Preserve);

/// The strides of an elementwise result, which follows its operands' order of dims; the first
/// operand that has an opinion wins.
Dims elementwise_strides(IntList sizes, TensorViews operands);

}  // namespace opmux
