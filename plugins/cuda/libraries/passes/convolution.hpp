// The convolutions that cuDNN lacks, with a thread for each element of the result.
#pragma once

#include <array>
#include <opmux/sdk/schema.hpp>

#include "loops/access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

/// One spatial dim. The default stands for one that the convolution does not have.
struct ConvolvedAxis {
  int64_t size = 1;  ///< the input's
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t input_stride = 0;   ///< in bytes
  int64_t weight_stride = 0;  ///< in bytes

  /// The input's pixel that one element of the filter joins to the output's `pixel`, or -1.
  OPMUX_DEVICE int64_t source_of(int64_t pixel, int64_t element, bool is_transposed) const {
    const int64_t shift = (element * dilation) - padding;
    if (is_transposed && (pixel - shift) % stride != 0) return -1;
    const int64_t source = is_transposed ? (pixel - shift) / stride : (pixel * stride) + shift;
    return source >= 0 && source < size ? source : -1;
  }
};

/// `at` holds the byte offsets of the result, of its group's first input channel, of its filter and
/// of its bias, and then its three coordinates. Sum is double, or uint64 so that integers wrap.
template <class Sum>
struct DirectConvolution {
  static constexpr size_t kAxes = 3;

  std::byte* to;
  std::byte* input;
  std::byte* weight;
  std::byte* bias;  ///< may be null
  std::array<ConvolvedAxis, kAxes> axes;
  int64_t channels;  ///< of the input, in one group
  int64_t input_channel_stride;
  int64_t weight_channel_stride;
  bool is_transposed;
  DType dtype;

  OPMUX_DEVICE Sum read(std::byte* from) const {
    if constexpr (std::is_integral_v<Sum>) {
      return static_cast<Sum>(load<int64_t>(from, dtype));
    } else {
      return load_as_double(from, dtype);
    }
  }

  OPMUX_DEVICE void operator()(const OffsetsAt<4 + kAxes>& at) const {
    Sum sum = bias != nullptr ? read(bias + at[3]) : 0;
#pragma unroll 1
    for (int64_t tap = 0; tap < axes[0].kernel * axes[1].kernel * axes[2].kernel; ++tap) {
      int64_t pixel = at[1];
      int64_t factor = at[2];
      bool is_inside = true;
      int64_t rest = tap;
#pragma unroll
      for (size_t dim = 0; dim < kAxes; ++dim) {
        const ConvolvedAxis& axis = axes[dim];
        const int64_t source = axis.source_of(at[4 + dim], rest % axis.kernel, is_transposed);
        is_inside = is_inside && source >= 0;
        pixel += source * axis.input_stride;
        factor += rest % axis.kernel * axis.weight_stride;
        rest /= axis.kernel;
      }
      // Padding is multiplied too, so that an infinite weight gives NaN there.
      if (!is_inside && is_transposed) continue;
#pragma unroll 1
      for (int64_t channel = 0; channel < channels; ++channel) {
        sum += read(weight + factor + (channel * weight_channel_stride)) *
               (is_inside ? read(input + pixel + (channel * input_channel_stride)) : 0);
      }
    }
    if constexpr (std::is_integral_v<Sum>) {
      store(to + at[0], dtype, static_cast<int64_t>(sum));
    } else {
      store_cast(to + at[0], dtype, sum);
    }
  }
};

template <class Sum>
void direct_convolution(const Call& call, const Queue& queue) {
  const schema::convolution args{call};
  const TensorView input = args.input;
  const TensorView weight = args.weight;
  const TensorView out = call.output();
  // The weight is [outputs, inputs / groups, ...], or [inputs, outputs / groups, ...] if
  // transposed.
  const int64_t filter_dim = args.transposed ? 1 : 0;
  const int64_t inputs = input.size(1) / args.groups;
  const int64_t outputs = out.size(1) / args.groups;
  const int64_t bias_stride = args.bias ? byte_stride(args.bias, 0) : 0;
  StridedIterator iter;
  iter.add_dim(out.size(0), {byte_stride(out, 0), byte_stride(input, 0)});
  iter.add_dim(args.groups,
               {outputs * byte_stride(out, 1), inputs * byte_stride(input, 1),
                weight.size(0) / args.groups * byte_stride(weight, 0), outputs * bias_stride});
  iter.add_dim(outputs, {byte_stride(out, 1), 0, byte_stride(weight, filter_dim), bias_stride});
  std::array<ConvolvedAxis, DirectConvolution<Sum>::kAxes> axes;
  for (int64_t axis = 0; axis < args.stride.size(); ++axis) {
    const int64_t dim = axis + 2;
    axes.at(axis) = {input.size(dim),         weight.size(dim),    args.stride[axis],
                     args.padding[axis],      args.dilation[axis], byte_stride(input, dim),
                     byte_stride(weight, dim)};
    Offsets strides{byte_stride(out, dim)};
    strides.at(4 + axis) = 1;
    iter.add_dim(out.size(dim), strides);
  }
  for_each_position<4 + DirectConvolution<Sum>::kAxes>(
      queue, iter,
      DirectConvolution<Sum>{
          out.data<std::byte>(), input.data<std::byte>(), weight.data<std::byte>(),
          args.bias ? args.bias.data<std::byte>() : nullptr, axes, inputs, byte_stride(input, 1),
          byte_stride(weight, 1 - filter_dim), args.transposed, call.dtype()});
}

}  // namespace opmux::cuda::loops
