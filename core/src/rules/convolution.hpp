// The checks and the output shape that convolutions share.
#pragma once

#include <algorithm>
#include <opmux/sdk/sub_view.hpp>
#include <utility>

#include "rules/check.hpp"
#include "tensor/layout.hpp"

namespace opmux {

/// False for the view of an op that is never transposed, and so has no output_padding.
template <class Args>
constexpr bool kMayTranspose = requires { Args::kTransposed; };

/// A convolution's checked arguments, with one value per spatial dim in each list.
struct Convolution {
  template <class Args>
  Convolution(const OpArguments& call, const Args& args)
      : input(args.input), weight(args.weight), groups(args.groups) {
    require(weight.rank() >= 3 && weight.rank() <= 5,
            "the weight must have 3 to 5 dims, but has shape ", weight.sizes());
    call.require_rank(args.kInput, weight.rank());
    const auto list = [&](int index, int64_t lowest) {
      const Dims values = per_dim(call.ints(index), weight.rank() - 2, call.name(index).c_str());
      require(std::ranges::min(values) >= lowest, call.name(index), " must be at least ", lowest,
              ", but is ", values);
      return values;
    };
    stride = list(args.kStride, 1);
    padding = list(args.kPadding, 0);
    dilation = list(args.kDilation, 1);
    if constexpr (kMayTranspose<Args>) {
      transposed = args.transposed;
      output_padding = list(args.kOutputPadding, 0);
    }
    require(groups > 0, "groups must be positive, but is ", groups);
    require(weight.size(0) >= groups && weight.size(0) % groups == 0,
            "cannot split a weight of shape ", weight.sizes(), " into ", groups, " groups");
    int64_t in_channels = checked_mul(weight.size(1), groups);
    out_channels = weight.size(0);
    if (transposed) std::swap(in_channels, out_channels);
    require(input.size(1) == in_channels, "a weight of shape ", weight.sizes(), " in ", groups,
            " groups takes ", in_channels, " channels, but the input has shape ", input.sizes());
    require(input.numel() > 0 || input.size(0) == 0 || input.size(1) == 0,
            "the input's images are empty: its shape is ", input.sizes());
  }

  bool is_dilated() const { return std::ranges::max(dilation) > 1; }

  /// Returns how many elements `count` neighbouring windows cover along a spatial dim.
  int64_t span(int64_t dim, int64_t count) const {
    return checked_add(checked_mul(count - 1, stride[dim]),
                       checked_add(checked_mul(weight.size(dim + 2) - 1, dilation[dim]), 1));
  }

  int64_t output_size(int64_t dim) const {
    require(weight.size(dim + 2) > 0, "the kernel is empty: the weight has shape ", weight.sizes());
    const int64_t pads = checked_mul(padding[dim], 2);
    if (transposed) {
      require(output_padding[dim] < std::max(stride[dim], dilation[dim]), "output_padding ",
              output_padding, " must be smaller than stride ", stride, " or dilation ", dilation);
      const int64_t full = checked_add(span(dim, input.size(dim + 2)), output_padding[dim]);
      require(full > pads, "padding ", padding, " leaves no output from an input of shape ",
              input.sizes());
      return full - pads;
    }
    const int64_t padded = checked_add(input.size(dim + 2), pads);
    require(padded >= span(dim, 1), "the kernel spans ", span(dim, 1), " elements along dim ",
            dim + 2, ", but the padded input has only ", padded);
    return ((padded - span(dim, 1)) / stride[dim]) + 1;
  }

  /// As in PyTorch, an input without channels gives an output without them.
  Dims output_shape() const {
    require(out_channels > 0 || input.numel() == 0, "a weight of shape ", weight.sizes(),
            " gives no channels");
    Dims sizes{input.size(0), input.size(1) == 0 ? 0 : out_channels};
    for (int64_t dim = 0; dim < stride.size(); ++dim) sizes.push_back(output_size(dim));
    return sizes;
  }

  /// Returns the strides of the output or of a gradient. PyTorch runs one spatial dim as two, on a
  /// contiguous input, and keeps three channels-last only in float32, where it calls oneDNN.
  Dims strides_for(IntList sizes) const {
    if (input.rank() == 3) {
      const bool channels_last =
          is_channels_last_1d(weight) || (input.is_contiguous() && is_channels_last_1d(input));
      if (!channels_last) return dense_strides(sizes);
      Dims strides = dense_strides({sizes[0], sizes[1], 1, sizes[2]}, MemoryFormat::ChannelsLast);
      strides.erase(2);
      return strides;
    }
    if (input.rank() == 5 && input.dtype() != DType::Float32) return dense_strides(sizes);
    const MemoryFormat format = suggested_format(input);
    return dense_strides(sizes,
                         format != MemoryFormat::Contiguous ? format : suggested_format(weight));
  }

  Dims gradient_strides(TensorView of) const {
    return input.numel() == 0 ? strides_like(of) : strides_for(of.sizes());
  }

  static bool is_channels_last_1d(TensorView tensor) {
    const Dims sizes{tensor.size(0), tensor.size(1), 1, tensor.size(2)};
    const Dims strides{tensor.stride(0), tensor.stride(1), tensor.size(2) * tensor.stride(2),
                       tensor.stride(2)};
    return suggested_format(sdk::SubView(tensor, sizes, strides).at(0)) != MemoryFormat::Contiguous;
  }

  /// Gives kernels the lists with one value per spatial dim.
  template <class Args>
  void normalize(Check& call, const Args& args) const {
    call.set_ints(args.kStride, stride);
    call.set_ints(args.kPadding, padding);
    call.set_ints(args.kDilation, dilation);
    if constexpr (kMayTranspose<Args>) call.set_ints(args.kOutputPadding, output_padding);
  }

  TensorView input;
  TensorView weight;
  int64_t groups;
  bool transposed = false;
  int64_t out_channels = 0;
  Dims stride;
  Dims padding;
  Dims dilation;
  Dims output_padding;
};

}  // namespace opmux
