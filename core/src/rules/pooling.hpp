// The checks and the output shape that the ops with a pooling window share.
#pragma once

#include <algorithm>
#include <limits>

#include "rules/images.hpp"

namespace opmux {

/// Checks the list at `index`, and gives it `count` values. They must fit in 32 bits, as in
/// PyTorch, which also keeps their products from overflowing.
inline IntList normalize_window(Check& call, int index, int64_t count, int64_t lowest) {
  constexpr int64_t kHighest = std::numeric_limits<std::int32_t>::max();
  const Dims values = per_dim(call.ints(index), count, call.name(index).c_str());
  require(std::ranges::min(values) >= lowest && std::ranges::max(values) <= kHighest,
          call.name(index), " must be from ", lowest, " to ", kHighest, ", but is ", values);
  call.set_ints(index, values);
  return call.ints(index);
}

/// ATen calls the pooled tensor `self`, and the quantised op calls it `input`.
template <class Args>
constexpr int pooled_position() {
  if constexpr (requires { Args::kSelf; }) {
    return Args::kSelf;
  } else {
    return Args::kInput;
  }
}

/// Checks the input and the window, gives each list `count` values, and returns the pooled shape.
template <class Args>
Dims pooled_shape(Check& call, const Args& args, int64_t count) {
  const TensorView input = nonempty_images(call, pooled_position<Args>(), count);
  const IntList kernel = normalize_window(call, args.kKernelSize, count, 1);
  if (args.stride.empty()) call.set_ints(args.kStride, kernel);
  const IntList stride = normalize_window(call, args.kStride, count, 1);
  const IntList padding = normalize_window(call, args.kPadding, count, 0);
  Dims dilation = Dims::filled(count, 1);
  // Max pooling has a dilation, and average pooling a divisor.
  if constexpr (requires { Args::kDilation; }) {
    dilation = normalize_window(call, args.kDilation, count, 1);
  } else if constexpr (requires { Args::kDivisorOverride; }) {
    require(args.divisor_override.value_or(1) != 0, "divisor_override must not be 0");
  }

  Dims sizes;
  for (int64_t dim = 0; dim < count; ++dim) {
    require(padding[dim] <= kernel[dim] / 2, "padding ", padding,
            " must be at most half of kernel_size ", kernel);
    const int64_t size = input.size(dim - count);
    const int64_t span = ((kernel[dim] - 1) * dilation[dim]) + 1;
    const int64_t overhang = args.ceil_mode ? stride[dim] - 1 : 0;
    const int64_t room = checked_add(size, (2 * padding[dim]) + overhang) - span;
    require(room >= 0, "the window spans ", span,
            " elements, which do not fit in an input of shape ", input.sizes(), " with padding ",
            padding);
    // No window starts in the padding at the end.
    const int64_t last_start = std::min(room, size + padding[dim] - 1);
    sizes.push_back((last_start / stride[dim]) + 1);
  }
  return with_image_size(input, sizes);
}

}  // namespace opmux
