// The checks and output shapes that the ops on images share.
#pragma once

#include <algorithm>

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

/// Returns the list at `index`, which must have `count` values, none of them below `lowest`.
inline IntList checked_ints(const OpArguments& call, int index, int64_t count, int64_t lowest) {
  const IntList values = call.ints(index);
  require(values.size() == count && std::ranges::min(values) >= lowest, call.name(index),
          " must be ", count, " values of at least ", lowest, ", but is ", values);
  return values;
}

/// Returns the spatial sizes of a batch of images once they are scaled, each by its factor.
inline Dims scaled_sizes(TensorView images, FloatList factors) {
  const int64_t count = images.rank() - 2;
  require(factors.size() == count, "scale_factors must have ", count, " values, but has ",
          factors.size());
  Dims sizes;
  for (int64_t i = 0; i < count; ++i) {
    const double size = static_cast<double>(images.size(i + 2)) * factors[i];
    require(size >= 1 && size < 0x1p63, "a scale factor of ", factors[i], " turns dim ", i + 2,
            " of shape ", images.sizes(), " into ", size, " pixels");
    sizes.push_back(static_cast<int64_t>(size));
  }
  return sizes;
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
