// The geometry of a convolution, always as three spatial dims.
#pragma once

#include <array>
#include <type_traits>

#include "products/product.hpp"

namespace opmux::simd::inline products {

struct ConvolutionAxis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t kernel_size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  int64_t input_stride = 0;

  int64_t kernel_offset(int64_t kernel_pos) const { return kernel_pos * dilation * input_stride; }
  /// How many elements of the padded input `count` outputs span.
  int64_t reach(int64_t count) const {
    return ((count - 1) * stride) + ((kernel_size - 1) * dilation) + 1;
  }
};

struct Convolution {
  /// The weight's position among the arguments, which is the same in all the float ops.
  static constexpr int kWeight = schema::convolution::kWeight;

  /// `Args` is the view of a plain, a fused or a quantised convolution. `images` is the call's
  /// input, or a copy of it.
  template <class Args>
  Convolution(const Call& call, const Args& args, TensorView images,
              ExpressionEpilogue* epilogue = nullptr)
      : input(images),
        weight(args.weight),
        bias(args.bias),
        output(call.output()),
        expression(epilogue),
        groups(args.groups),
        group_inputs(input.size(1) / groups),
        group_outputs(output.size(1) / groups) {
    if constexpr (requires { Args::kActivation; }) {
      residual = args.residual;
      activation = activation_named(args.activation);
    }
    if constexpr (std::is_same_v<Args, schema::convolution>) transposed = args.transposed;
    const TensorView window_grid = transposed ? input : output;
    for (int64_t dim = 2; dim < input.rank(); ++dim) {
      axes.at(static_cast<size_t>(dim + 3 - input.rank())) = {
          input.size(dim),
          output.size(dim),
          weight.size(dim),
          window_grid.size(dim) == 1 ? 1 : args.stride[dim - 2],
          args.padding[dim - 2],
          weight.size(dim) == 1 ? 1 : args.dilation[dim - 2],
          input.size(dim) == 1 ? 0 : input.stride(dim)};
    }
  }

  int64_t kernel_numel() const {
    return axes[0].kernel_size * axes[1].kernel_size * axes[2].kernel_size;
  }
  int64_t pixels() const { return axes[0].out * axes[1].out * axes[2].out; }

  TensorView input;
  TensorView weight;
  TensorView bias;
  TensorView output;
  TensorView residual;
  Activation activation = Activation::None;
  ExpressionEpilogue* expression;  ///< or null
  bool transposed = false;
  int64_t groups;
  int64_t group_inputs;
  int64_t group_outputs;
  std::array<ConvolutionAxis, 3> axes{};
};

}  // namespace opmux::simd::inline products
