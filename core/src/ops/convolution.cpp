// Convolutions in 1 to 3 dims.
#include "rules/convolution.hpp"

#include <algorithm>
#include <utility>

#include "ops/epilogue.hpp"
#include "ops/expression_epilogue.hpp"
#include "rules/parts.hpp"

namespace opmux {
namespace {

template <class Args>
void check_forward(Check& call, const Args& args) {
  const DType dtype = call.route_as(call.same_dtype({args.kInput, args.kWeight, args.kBias}));
  const Convolution conv(call, args);
  if (args.bias) {
    require(args.bias.sizes() == IntList{conv.out_channels}, "the bias must have shape [",
            conv.out_channels, "], but has ", args.bias.sizes());
  }
  const bool plain = !conv.transposed && !conv.is_dilated();
  if (!plain && is_integral(dtype) && dtype != DType::Int64 && conv.input.numel() > 0) {
    raise(ErrorKind::UnsupportedDType, "a dilated or transposed convolution does not take ", dtype,
          "; of the integers it takes int64");
  }
  const Dims sizes = conv.output_shape();
  conv.normalize(call, args);
  call.output(dtype, sizes, conv.strides_for(sizes));
}

constexpr Contract kConvolutionContract{
    .given =
        "input [N, C, ...] and weight have the same rank, with 1 to 3 spatial dims. bias is None, "
        "or has one value for each output channel. All have the output's dtype, and their channels "
        "agree with groups. output_padding is to be ignored unless transposed is true. Of the "
        "integers, only int64 comes dilated or transposed."};

void check_convolution(Check& call) { check_forward(call, schema::convolution{call}); }

constexpr Contract kFusedConvolutionContract{
    .given =
        "input, weight, bias, stride, padding, dilation and groups are as for aten::convolution, "
        "and it is never transposed. The output is activation(convolution + residual). residual is "
        "None, or has the output's dtype and shape. activation is 'none', 'relu', 'relu6', 'gelu', "
        "'gelu_tanh' or 'silu'."};

void check_fused_convolution(Check& call) {
  const schema::opmux_fused_convolution args{call};
  check_forward(call, args);
  check_epilogue(call, args);
}

void fused_convolution(Parts& call) {
  const schema::opmux_fused_convolution args{call};
  run_with_epilogue<"aten::convolution">(call, args.residual, args.activation, args.input,
                                         args.weight, args.bias, args.stride, args.padding,
                                         args.dilation, false, IntList{0}, args.groups);
}

constexpr Contract kConvolutionElementwiseContract{
    .given =
        "input, weight, bias, stride, padding, dilation and groups are as for aten::convolution, "
        "and it is never transposed. Its result is x0 of the expression. others and expression "
        "are as for opmux::linear_elementwise."};

void check_convolution_elementwise(Check& call) {
  const schema::opmux_convolution_elementwise args{call};
  check_forward(call, args);
  check_expression_epilogue(call, args);
}

void convolution_elementwise(Parts& call) {
  const schema::opmux_convolution_elementwise args{call};
  const Tensor result =
      call.call<"aten::convolution">(args.input, args.weight, args.bias, args.stride, args.padding,
                                     args.dilation, false, IntList{0}, args.groups);
  finish_with_expression(call, result, args.others, args.expression);
}

constexpr Contract kConvolutionBackwardContract{
    .given =
        "The arguments are as for aten::convolution, and grad_output has the dtype and shape of "
        "its output. bias_sizes is not checked, and is to be ignored. The outputs are the "
        "gradients of input, weight and bias, in that dtype; each is None if its value in "
        "output_mask is 0. If input is empty, they are zeros."};

void check_backward(Check& call) {
  const schema::convolution_backward args{call};
  const DType dtype = call.route_as(call.same_dtype({args.kGradOutput, args.kInput, args.kWeight}));
  const Convolution conv(call, args);
  if (is_integral(dtype) && (conv.transposed || !conv.is_dilated()) && conv.input.numel() > 0) {
    raise(ErrorKind::UnsupportedDType, "takes ", dtype,
          " only for a convolution that is dilated and not transposed");
  }
  const Dims sizes = conv.output_shape();
  require(sizes == args.grad_output.sizes(), "grad_output must have the output's shape ", sizes,
          ", but has ", args.grad_output.sizes());
  const IntList wanted = args.output_mask;
  require(wanted.size() == 3, "output_mask must have 3 values, but is ", wanted);
  conv.normalize(call, args);
  const auto gradient = [&](int64_t index, IntList shape, IntList strides) {
    if (wanted[index] == 0) return call.output_none();
    call.output(dtype, shape, strides);
  };
  gradient(0, conv.input.sizes(), conv.gradient_strides(conv.input));
  gradient(1, conv.weight.sizes(), conv.gradient_strides(conv.weight));
  gradient(2, {conv.out_channels}, {});
}

/// Returns a view of the first `sizes` elements along each dim.
Tensor cropped(const Tensor& tensor, IntList sizes) {
  return tensor.as_strided(sizes, tensor.strides(), tensor.storage_offset());
}

/// The input's gradient is the opposite convolution of grad_output: transposed for a plain one, and
/// plain for a transposed one. The caller crops it to the input's shape.
Tensor input_gradient(const Parts& call, const Convolution& conv) {
  const schema::convolution_backward args{call};
  const TensorView grad = args.grad_output;
  Dims output_padding = Dims::filled(conv.stride.size(), 0);
  for (int64_t dim = 0; dim < output_padding.size() && !conv.transposed; ++dim) {
    output_padding[dim] =
        conv.input.size(dim + 2) + (2 * conv.padding[dim]) - conv.span(dim, grad.size(dim + 2));
  }
  return call.call<"aten::convolution">(grad, conv.weight, std::nullopt, IntList(conv.stride),
                                        IntList(conv.padding), IntList(conv.dilation),
                                        !conv.transposed, IntList(output_padding), conv.groups);
}

/// The weight's gradient is a convolution that sums over the batch, with stride and dilation
/// exchanged. grad_output is its filter and the input its image, or the reverse if the convolution
/// is transposed. The caller crops it to the weight's shape.
Tensor weight_gradient(const Parts& call, const Convolution& conv) {
  using Args = schema::convolution_backward;
  Tensor image = call.handle(Args::kInput);
  Tensor filter = call.handle(Args::kGradOutput);
  if (conv.transposed) std::swap(image, filter);
  Dims read = image.sizes();
  for (int64_t dim = 0; dim < conv.stride.size(); ++dim) {
    const int64_t end = conv.span(dim, filter.sizes()[dim + 2]) - conv.padding[dim];
    read[dim + 2] = std::clamp<int64_t>(end, 1, read[dim + 2]);
  }
  const auto with_front = [&](Dims front) {
    front.append(IntList(read).drop(2));
    return front;
  };
  const auto exchange = [&](const Tensor& tensor, int a, int b) {
    return call.call<"aten::transpose.int">(tensor, a, b);
  };
  const auto reshape = [&](const Tensor& tensor, IntList sizes) {
    return call.call<"aten::reshape">(tensor, sizes);
  };
  const int64_t per_group = read[1] / conv.groups;
  image = reshape(cropped(image, read), with_front({read[0], conv.groups, per_group}));
  image = reshape(exchange(image, 0, 2), with_front({per_group, conv.groups * read[0]}));
  return exchange(call.call<"aten::convolution">(
                      image, exchange(filter, 0, 1), std::nullopt, IntList(conv.dilation),
                      IntList(conv.padding), IntList(conv.stride), false, IntList{0}, conv.groups),
                  0, 1);
}

Tensor bias_gradient(const Parts& call, const Convolution& conv) {
  const schema::convolution_backward args{call};
  Dims dims{0};
  for (int64_t dim = 2; dim < conv.input.rank(); ++dim) dims.push_back(dim);
  return call.call<"aten::sum.dim_IntList">(args.grad_output, IntList(dims));
}

void convolution_backward(Parts& call) {
  const schema::convolution_backward args{call};
  const Convolution conv(call, args);
  const auto add = [&](int64_t index, IntList sizes, IntList strides, const auto& compute) {
    if (args.output_mask[index] == 0) return call.result(Tensor());
    Tensor result;
    if (conv.input.numel() > 0) result = compute(call, conv);
    if (!result.defined() || result.sizes() != sizes || result.strides() != strides) {
      const Tensor computed = std::exchange(result, call.empty(sizes, conv.input.dtype(), strides));
      if (computed.defined()) {
        call.call_all<"aten::copy_">(result, cropped(computed, sizes));
      } else {
        call.call_into<"aten::fill.Scalar">(result, result, 0);
      }
    }
    call.result(std::move(result));
  };
  add(0, conv.input.sizes(), conv.gradient_strides(conv.input), input_gradient);
  add(1, conv.weight.sizes(), conv.gradient_strides(conv.weight), weight_gradient);
  add(2, {conv.out_channels}, {1}, bias_gradient);
}

/// Forwards to convolution. The input may lack the batch dim.
template <class Args>
void convolve(Parts& call, const Args& args, int64_t spatial_dims, bool transposed,
              IntList output_padding) {
  require(args.input.rank() == spatial_dims + 1 || args.input.rank() == spatial_dims + 2,
          "the input must have ", spatial_dims + 1, " or ", spatial_dims + 2,
          " dims, but has shape ", args.input.sizes());
  call.require_rank(args.kWeight, spatial_dims + 2);

  if (args.input.rank() == spatial_dims + 2) {
    return call.forward<"aten::convolution">(args.input, args.weight, args.bias, args.stride,
                                             args.padding, args.dilation, transposed,
                                             output_padding, args.groups);
  }
  const Tensor batch = call.call<"aten::convolution">(
      call.call<"aten::unsqueeze">(args.input, 0), args.weight, args.bias, args.stride,
      args.padding, args.dilation, transposed, output_padding, args.groups);
  call.result(call.call<"aten::squeeze.dim">(batch, 0));
}

template <int64_t SpatialDims>
void plain_convolution(Parts& call) {
  convolve(call, schema::conv1d{call}, SpatialDims, false, {0});
}

template <int64_t SpatialDims>
void transposed_convolution(Parts& call) {
  const schema::conv_transpose1d args{call};
  convolve(call, args, SpatialDims, true, args.output_padding);
}

/// For the ops whose padding is "valid" or "same". An odd padding's extra element comes last.
template <OpName Plain, int64_t SpatialDims>
void convolve_with_named_padding(Parts& call) {
  const schema::conv1d_padding args{call};
  const std::string_view name = args.padding;
  require(name == "valid" || name == "same", "padding must be 'valid' or 'same', not '", name, "'");
  call.require_rank(args.kWeight, SpatialDims + 2);
  Tensor input = call.handle(args.kInput);
  Dims padding = Dims::filled(SpatialDims, 0);
  if (name == "same") {
    require(std::ranges::max(per_dim(args.stride, SpatialDims, "stride")) == 1,
            "padding 'same' needs a stride of 1, not ", args.stride);
    const Dims dilation = per_dim(args.dilation, SpatialDims, "dilation");
    Dims extra;
    for (int64_t dim = SpatialDims; dim-- > 0;) {
      const int64_t total = checked_mul(args.weight.size(dim + 2) - 1, dilation[dim]);
      padding[dim] = total / 2;
      extra.append({0, total % 2});
    }
    if (std::ranges::max(extra) > 0)
      input = call.call<"aten::constant_pad_nd">(input, IntList(extra));
  }
  call.forward<Plain>(input, args.weight, args.bias, args.stride, IntList(padding), args.dilation,
                      args.groups);
}

}  // namespace

void define_convolution(OpTable& ops) {
  ops.kernel(
         "aten::convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, "
         "SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
         "SymInt groups) -> Tensor",
         kNumbers, check_convolution)
      .contract(kConvolutionContract);
  ops.composite(
         "opmux::fused_convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, "
         "SymInt[] padding, SymInt[] dilation, SymInt groups, Tensor? residual=None, "
         R"(str activation="none") -> Tensor)",
         with_epilogue_parts("aten::convolution"), fused_convolution)
      .checked_by(check_fused_convolution, kFloats)
      .contract(kFusedConvolutionContract);
  ops.composite(
         "opmux::convolution_elementwise(Tensor input, Tensor weight, Tensor? bias, "
         "SymInt[] stride, SymInt[] padding, SymInt[] dilation, SymInt groups, Tensor[] others, "
         "str expression) -> Tensor",
         {"aten::convolution", "opmux::elementwise"}, convolution_elementwise)
      .checked_by(check_convolution_elementwise, kFloats)
      .contract(kConvolutionElementwiseContract);
  ops.composite(
         "aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, "
         "SymInt[]? bias_sizes, SymInt[] stride, SymInt[] padding, SymInt[] dilation, "
         "bool transposed, SymInt[] output_padding, SymInt groups, bool[3] output_mask) -> "
         "(Tensor, Tensor, Tensor)",
         {"aten::convolution"}, convolution_backward)
      .checked_by(check_backward, kFloats | DType::Int64)
      .contract(kConvolutionBackwardContract);
  ops.composite(
         "aten::conv1d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[1] stride=[1], "
         "SymInt[1] padding=[0], SymInt[1] dilation=[1], SymInt groups=1) -> Tensor",
         {"aten::convolution"}, plain_convolution<1>)
      .unnamed_out();
  ops.composite(
         "aten::conv2d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[2] stride=[1, 1], "
         "SymInt[2] padding=[0, 0], SymInt[2] dilation=[1, 1], SymInt groups=1) -> Tensor",
         {"aten::convolution"}, plain_convolution<2>)
      .unnamed_out();
  ops.composite(
         "aten::conv3d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[3] stride=[1, 1, 1], "
         "SymInt[3] padding=[0, 0, 0], SymInt[3] dilation=[1, 1, 1], SymInt groups=1) -> Tensor",
         {"aten::convolution"}, plain_convolution<3>)
      .unnamed_out();
  ops.composite(
         "aten::conv1d.padding(Tensor input, Tensor weight, Tensor? bias=None, "
         R"(SymInt[1] stride=[1], str padding="valid", SymInt[1] dilation=[1], )"
         "SymInt groups=1) -> Tensor",
         {"aten::conv1d"}, convolve_with_named_padding<"aten::conv1d", 1>)
      .unnamed_out();
  ops.composite(
         "aten::conv2d.padding(Tensor input, Tensor weight, Tensor? bias=None, "
         R"(SymInt[2] stride=[1, 1], str padding="valid", SymInt[2] dilation=[1, 1], )"
         "SymInt groups=1) -> Tensor",
         {"aten::conv2d"}, convolve_with_named_padding<"aten::conv2d", 2>)
      .unnamed_out();
  ops.composite(
         "aten::conv3d.padding(Tensor input, Tensor weight, Tensor? bias=None, "
         R"(SymInt[3] stride=[1, 1, 1], str padding="valid", SymInt[3] dilation=[1, 1, 1], )"
         "SymInt groups=1) -> Tensor",
         {"aten::conv3d"}, convolve_with_named_padding<"aten::conv3d", 3>)
      .unnamed_out();
  ops.composite(
         "aten::conv_transpose1d(Tensor input, Tensor weight, Tensor? bias=None, "
         "SymInt[1] stride=[1], SymInt[1] padding=[0], SymInt[1] output_padding=[0], "
         "SymInt groups=1, SymInt[1] dilation=[1]) -> Tensor",
         {"aten::convolution"}, transposed_convolution<1>)
      .unnamed_out();
  ops.composite(
         "aten::conv_transpose2d.input(Tensor input, Tensor weight, Tensor? bias=None, "
         "SymInt[2] stride=[1, 1], SymInt[2] padding=[0, 0], SymInt[2] output_padding=[0, 0], "
         "SymInt groups=1, SymInt[2] dilation=[1, 1]) -> Tensor",
         {"aten::convolution"}, transposed_convolution<2>)
      .unnamed_out();
  ops.composite(
         "aten::conv_transpose3d.input(Tensor input, Tensor weight, Tensor? bias=None, "
         "SymInt[3] stride=[1, 1, 1], SymInt[3] padding=[0, 0, 0], "
         "SymInt[3] output_padding=[0, 0, 0], SymInt groups=1, SymInt[3] dilation=[1, 1, 1]) -> "
         "Tensor",
         {"aten::convolution"}, transposed_convolution<3>)
      .unnamed_out();
}

}  // namespace opmux
