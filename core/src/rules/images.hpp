// The checks and output shapes that the ops on images share.
#pragma once

#include "rules/check.hpp"
#include "tensor/layout.hpp"

namespace opmux {

/// Returns the tensor at `index`, which must have a channel dim and `count` spatial dims, and may
/// have a batch dim.
inline TensorView checked_images(const OpArguments& call, int index, int64_t count) {
  const TensorView tensor = call.tensor(index);
  require(tensor.rank() == count + 1 || tensor.rank() == count + 2, call.name(index), " must have ",
          count + 1, " dims, or ", count + 2, " with a batch, but has shape ", tensor.sizes());
  return tensor;
}

/// Throws if one of the last `count` dims of the tensor at `index` is empty.
inline void require_nonempty(const OpArguments& call, int index, int64_t count) {
  const IntList sizes = call.tensor(index).sizes();
  require(!sizes.last(count).contains(0), "the last ", count, " dims of ", call.name(index),
          " must not be empty, but its shape is ", sizes);
}

/// As `checked_images`, but no dim except the batch may be empty.
inline TensorView nonempty_images(const OpArguments& call, int index, int64_t count) {
  const TensorView tensor = checked_images(call, index, count);
  require_nonempty(call, index, count + 1);
  return tensor;
}

/// The shape of `tensor`, with `sizes` for its last dims.
inline Dims with_image_size(TensorView tensor, IntList sizes) {
  Dims shape = tensor.sizes().first(tensor.rank() - sizes.size());
  shape.append(sizes);
  return shape;
}

/// Adds an output that is channels-last if `input` is.
inline void output_in_format_of(Check& call, TensorView input, IntList sizes) {
  call.output(call.route_as(input.dtype()), sizes, dense_strides(sizes, suggested_format(input)));
}

}  // namespace opmux
