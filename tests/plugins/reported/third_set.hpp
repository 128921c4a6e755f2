// A third set of faults, from other threads than the first two. Its plugins are numbered from 10.
#pragma once

#include <opmux/sdk/sub_view.hpp>

#include "helpers.hpp"

namespace opmux::reported {

Faults third_element_faults();
Faults third_layer_faults();
Faults third_row_faults();

/// A contiguous copy of `tensor`, broadcast to `sizes`.
inline TensorView expanded(Right& right, TensorView tensor, IntList sizes) {
  Dims strides = Dims::filled(sizes.size(), 0);
  for (int64_t back = 1; back <= tensor.rank(); ++back)
    if (tensor.size(-back) != 1) strides[sizes.size() - back] = tensor.stride(-back);
  return right.copy_of(SubView(tensor, sizes, strides).at(0));
}

}  // namespace opmux::reported
