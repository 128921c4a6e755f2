// Convolutions in 1 to 3 dims.
#include <algorithm>

#include "rules/check.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

enum Argument : std::uint8_t {
  Input,
  Weight,
  Bias,
  Stride,
  Padding,
  Dilation,
  Transposed,
  OutputPadding,
  Groups
};

/// Gives the list one value per spatial dim.
IntList normalize_geometry(Check& call, int index, int64_t count, int64_t lowest) {
  const Dims values = per_dim(call.ints(index), count, call.name(index).c_str());
  require(std::ranges::min(values) >= lowest, call.name(index), " must be at least ", lowest,
          ", but is ", values);
  call.set_ints(index, values);
  return call.ints(index);
}

int64_t output_channels(const Check& call) {
  const TensorView input = call.tensor(Input);
  const TensorView weight = call.tensor(Weight);
  const int64_t groups = call.integer(Groups);
  require(groups > 0, "groups must be positive, but is ", groups);
  require(weight.size(0) >= groups && weight.size(0) % groups == 0,
          "cannot split a weight of shape ", weight.sizes(), " into ", groups, " groups");
  int64_t taken = checked_mul(weight.size(1), groups);
  int64_t given = weight.size(0);
  if (call.flag(Transposed)) std::swap(taken, given);
  require(input.size(1) == taken, "a weight of shape ", weight.sizes(), " in ", groups,
          " groups takes ", taken, " channels, but the input has shape ", input.sizes());
  if (const TensorView bias = call.tensor(Bias)) {
    require(bias.sizes() == IntList{given}, "the bias must have shape [", given, "], but has ",
            bias.sizes());
  }
  return given;
}

MemoryFormat output_format(TensorView input, TensorView weight) {
  const MemoryFormat format = suggested_format(input);
  return format != MemoryFormat::Contiguous ? format : suggested_format(weight);
}

void check_convolution(Check& call) {
  const TensorView input = call.tensor(Input);
  const TensorView weight = call.tensor(Weight);
  const DType dtype = call.route_as(call.same_dtype({Input, Weight, Bias}));
  require(weight.rank() >= 3 && weight.rank() <= 5,
          "the weight must have 3 to 5 dims, but has shape ", weight.sizes());
  call.require_rank(Input, weight.rank());
  const int64_t count = weight.rank() - 2;
  const IntList stride = normalize_geometry(call, Stride, count, 1);
  const IntList padding = normalize_geometry(call, Padding, count, 0);
  const IntList dilation = normalize_geometry(call, Dilation, count, 1);
  const IntList extra = normalize_geometry(call, OutputPadding, count, 0);
  const bool no_images = input.size(0) == 0 || input.size(1) == 0;
  require(input.numel() > 0 || no_images, "the input's images are empty: its shape is ",
          input.sizes());

  Dims sizes{input.size(0), output_channels(call)};
  for (int64_t dim = 0; dim < count; ++dim) {
    require(weight.size(dim + 2) > 0, "the kernel is empty: the weight has shape ", weight.sizes());
    const int64_t span = checked_add(checked_mul(weight.size(dim + 2) - 1, dilation[dim]), 1);
    const int64_t pads = checked_mul(padding[dim], 2);
    if (call.flag(Transposed)) {
      require(extra[dim] < std::max(stride[dim], dilation[dim]), "output_padding ", extra,
              " must be smaller than stride ", stride, " or dilation ", dilation);
      const int64_t full = checked_add(checked_mul(input.size(dim + 2) - 1, stride[dim]),
                                       checked_add(span, extra[dim]));
      require(full > pads, "padding ", padding, " leaves no output from an input of shape ",
              input.sizes());
      sizes.push_back(full - pads);
    } else {
      const int64_t padded = checked_add(input.size(dim + 2), pads);
      require(padded >= span, "the kernel spans ", span, " elements along dim ", dim + 2,
              ", but the padded input has only ", padded);
      sizes.push_back(((padded - span) / stride[dim]) + 1);
    }
  }
  call.output(dtype, sizes, dense_strides(sizes, output_format(input, weight)));
}

}  // namespace

void define_convolution(OpTable& ops) {
  ops.kernel(
      "aten::convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, "
      "SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
      "SymInt groups) -> Tensor",
      kNumbers, check_convolution);
}

}  // namespace opmux
