// Convolutions of int8 and uint8 images, with exact integer sums. They run channels-last.
#include <algorithm>
#include <limits>
#include <opmux/sdk/quantized_schema.hpp>
#include <utility>

#include "products/convolution.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantized_convolution.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "quantized/images/dense-inl.hpp"
#include "quantized/images/depthwise-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

using namespace quantized_images;
using movement::DenseTensor;
using movement::typed;

/// One value for each of `count` channels, from a tensor that has as many, or one for all.
template <class T>
const T* channel_values(const Call& call, Workspace& workspace, TensorView tensor, int64_t count) {
  if (!tensor) return nullptr;
  if (tensor.dtype() == kDTypeOf<T> && tensor.numel() == count && tensor.is_contiguous())
    return tensor.data<T>();
  T* const values = workspace.take<T>(count);
  convert(call, values, kDTypeOf<T>, 1, tensor.data(), tensor.dtype(), tensor.stride(0),
          tensor.numel());
  std::fill(values + tensor.numel(), values + count, values[0]);
  return values;
}

/// The largest magnitude among a weight's zero points, which in nearly every model are all 0.
int64_t largest_zero_point(TensorView zero_points) {
  if (!zero_points) return 0;
  const auto* const values = zero_points.data<std::int8_t>();
  if (zero_points.is_contiguous()) {
    const hn::ScalableTag<std::int8_t> d;
    auto bits = hn::Zero(d);
    for_each_span(d, zero_points.numel(),
                  [&](auto span) HWY_ATTR { bits = hn::Or(bits, span.load(d, values)); });
    if (hn::AllTrue(d, hn::Eq(bits, hn::Zero(d)))) return 0;
  }
  int largest = 0;
  for (int64_t i = 0; i < zero_points.numel(); ++i)
    largest = std::max(largest, std::abs(values[i * zero_points.stride(0)]));
  return largest;
}

const char* why_unsupported(const Convolution& conv, const Stager& stager, int64_t weight_zero) {
  if (conv.input.numel() == 0 || conv.weight.numel() == 0) return "there is nothing to multiply";
  const int64_t largest_input =
      std::max(std::abs(stager.zero_point - std::numeric_limits<InputByte>::min()),
               std::abs(stager.zero_point - std::numeric_limits<InputByte>::max()));
  if (conv.group_inputs * conv.kernel_numel() >
      std::numeric_limits<std::int32_t>::max() / (largest_input * (128 + weight_zero)))
    return "a sum could overflow 32 bits";
  if (reads_padding(conv) && !stager.can_pad())
    return "it pads with the input's zero point, which is not a value of its dtype";
  // Strides and dilations can make the padded image far larger than all that is computed from it.
  double padded = 1;
  double given = 1;
  for (const ConvolutionAxis& axis : conv.axes) {
    padded *= static_cast<double>(axis.reach(axis.out));
    given *= static_cast<double>(axis.in);
  }
  const double used = static_cast<double>(conv.pixels()) * static_cast<double>(conv.kernel_numel());
  return padded > (4 * (given + used)) + 4096 ? "the padded image is too large" : nullptr;
}

Status quantized_convolution(const Call& call) {
  const schema::opmux_quantized_convolution args{call};
  const Convolution conv(call, args, args.input);
  const Stager stager(call.dtype(),
                      args.input_zero_point ? *args.input_zero_point.data<std::int32_t>() : 0);
  const int64_t weight_zero = largest_zero_point(args.weight_zero_point);
  if (const char* reason = why_unsupported(conv, stager, weight_zero))
    return call.unsupported(reason);

  Dims channels_last{0};
  for (int64_t dim = 2; dim < conv.input.rank(); ++dim) channels_last.push_back(dim);
  channels_last.push_back(1);
  const int64_t channels = conv.output.size(1);
  const DenseTensor output(call, conv.output, channels_last);
  Matrix residual;
  if (conv.residual) {
    residual = {DenseTensor(call, conv.residual, channels_last).read(), conv.residual.dtype(),
                channels, 1};
  }
  Workspace workspace(call);
  const ConvolutionJob job{
      .call = call,
      .conv = conv,
      .input = typed<std::uint8_t>(DenseTensor(call, conv.input, channels_last).read()),
      .stager = stager,
      .input_scale = factor_for_sums(*args.input_scale.data<float>()),
      .weight_scales = channel_values<float>(call, workspace, args.weight_scale, channels),
      .weight_zero_points = channel_values<std::int32_t>(
          call, workspace, weight_zero == 0 ? TensorView() : args.weight_zero_point, channels),
      .biases = channel_values<float>(call, workspace, conv.bias, channels),
      .residual = residual,
      .residual_scale = static_cast<float>(args.residual_scale),
      .residual_zero_point = args.residual_zero_point,
      .stage = {call, args, conv.activation},
      .out = {output.data(), conv.output.dtype(), channels, 1}};
  if (DepthwiseConvolution::suits(job)) {
    DepthwiseConvolution(job).run();
  } else {
    DenseConvolution(job).run();
  }
  output.write_back();
  return Status::Ok;
}

void register_quantized_convolution(Registry& registry) {
  registry.add("opmux::quantized_convolution", kBytes, kTakesStrides, quantized_convolution);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_DOT_FAMILY(quantized_convolution)
#endif
