// The layouts that the export recorded, for the sizes of one run.
#pragma once

#include "program/graph.hpp"

namespace opmux::program {

/// Dense strides for `sizes`, with the dims in the order that the export recorded.
Dims strides_in_order(const TensorType& type, IntList sizes);

/// Whether the tensor has these strides. Dims of size 1 may have any.
bool has_strides(const Tensor& tensor, IntList strides);

}  // namespace opmux::program
