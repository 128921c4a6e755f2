// A depthwise convolution with its padding, and with the pointwise one that expands its image.
#include <algorithm>
#include <opmux/sdk/fusion_schema.hpp>

#include "ops/epilogue.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

using Args = schema::opmux_depthwise_block;

constexpr std::string_view kHardswish = "hardswish";

constexpr Contract kDepthwiseBlockContract{
    .given =
        "input is [N, C, H, W], and weight [E, 1, height, width]; of these only N may be 0. "
        "expand_weight is [E, C, 1, 1], or None, and then E is C, expand_bias is None and "
        "expand_activation is 'none'. A bias is None or [E]. All have the output's dtype. stride "
        "has 2 values. pad has 4 that are not negative: left, right, top and bottom. The output is "
        "activation(convolution(padded, weight, bias, stride, groups=E)), where padded is "
        "expand_activation(convolution(input, expand_weight, expand_bias)) between zeros. An "
        "activation is one of opmux::fused_convolution's, or 'hardswish'."};

Dims output_shape(const Args& args) {
  Dims sizes{args.input.size(0), args.weight.size(0)};
  for (const int64_t dim : {2, 3}) {
    const IntList ends = args.pad.drop(2 * (3 - dim));
    const int64_t padded = checked_add(args.input.size(dim), checked_add(ends[0], ends[1]));
    require(padded >= args.weight.size(dim), "the kernel spans ", args.weight.size(dim),
            " elements along dim ", dim, ", but the padded input has only ", padded);
    sizes.push_back(((padded - args.weight.size(dim)) / args.stride[dim - 2]) + 1);
  }
  return sizes;
}

void check_depthwise_block(Check& call) {
  const Args args{call};
  const DType dtype = call.route_as(call.same_dtype(
      {args.kInput, args.kWeight, args.kBias, args.kExpandWeight, args.kExpandBias}));
  call.require_rank(args.kInput, 4);
  call.require_rank(args.kWeight, 4);
  require(std::ranges::min(args.input.sizes().drop(1)) > 0,
          "the input's images are empty: its shape is ", args.input.sizes());
  const int64_t channels = args.expand_weight ? args.weight.size(0) : args.input.size(1);
  require(args.weight.numel() > 0 && args.weight.sizes().first(2) == IntList{channels, 1},
          "the weight must have a filter for each of ", channels, " channels, but has shape ",
          args.weight.sizes());
  call.require_shape({args.kBias}, {channels});
  call.require_shape({args.kExpandWeight}, {channels, args.input.size(1), 1, 1});
  call.require_shape({args.kExpandBias}, {channels});
  require(args.expand_weight || (!args.expand_bias && args.expand_activation == "none"),
          "expand_bias and expand_activation need an expand_weight");
  require(args.stride.size() == 2 && std::ranges::min(args.stride) > 0,
          "stride must have 2 positive values, but is ", args.stride);
  require(args.pad.size() == 4 && std::ranges::min(args.pad) >= 0,
          "pad must have 4 values that are not negative, but is ", args.pad);
  for (const std::string_view activation : {args.activation, args.expand_activation}) {
    if (activation != kHardswish) check_activation(activation);
  }
  const Dims sizes = output_shape(args);
  call.output(dtype, sizes, dense_strides(sizes, MemoryFormat::ChannelsLast));
}

void depthwise_block(Parts& call) {
  const Args args{call};
  const auto layer = [&](IntList sizes, std::string_view activation, const auto&... convolution) {
    Tensor result =
        call.empty(sizes, args.input.dtype(), dense_strides(sizes, MemoryFormat::ChannelsLast));
    call.call_into<"opmux::fused_convolution">(
        result, convolution..., std::nullopt,
        activation == kHardswish ? std::string_view("none") : activation);
    if (activation == kHardswish) call.call_into<"aten::hardswish">(result, result);
    return result;
  };
  const int64_t channels = args.weight.size(0);
  Tensor images = call.handle(args.kInput);
  if (args.expand_weight) {
    Dims sizes = images.sizes();
    sizes[1] = channels;
    images = layer(sizes, args.expand_activation, images, args.expand_weight, args.expand_bias,
                   IntList{1}, IntList{0}, IntList{1}, 1);
  }
  Dims padding{args.pad[2], args.pad[0]};
  if (args.pad[0] != args.pad[1] || args.pad[2] != args.pad[3]) {
    images = call.call<"aten::constant_pad_nd">(images, args.pad);
    padding = Dims::filled(2, 0);
  }
  call.result(layer(output_shape(args), args.activation, images, args.weight, args.bias,
                    args.stride, IntList(padding), IntList{1}, channels));
}

}  // namespace

void define_depthwise_block(OpTable& ops) {
  ops.composite(
         "opmux::depthwise_block(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, "
         R"(SymInt[] pad, str activation="none", Tensor? expand_weight=None, )"
         R"(Tensor? expand_bias=None, str expand_activation="none") -> Tensor)",
         {"opmux::fused_convolution", "aten::constant_pad_nd", "aten::hardswish"}, depthwise_block)
      .checked_by(check_depthwise_block, kFloats - kHalves)
      .contract(kDepthwiseBlockContract);
}

}  // namespace opmux
