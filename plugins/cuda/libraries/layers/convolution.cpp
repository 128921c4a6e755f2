// Convolutions in 1 to 3 dims, with their bias, residual and activation, laid out for cuDNN.
#include <opmux/sdk/schema.hpp>
#include <vector>

#include "libraries/passes.hpp"
#include "staged_tensor.hpp"

namespace opmux::cuda {
namespace {

struct Convolution {
  TensorView input;
  TensorView weight;
  IntList stride;
  IntList padding;
  IntList dilation;
  bool transposed;
  Epilogue epilogue;  ///< its bias is [1, channels, 1, ...]
};

/// One way to give a convolution to cuDNN.
struct Format {
  DType dtype;
  bool channels_last;
  bool adds_bias;  ///< whether cuDNN does, rather than our own pass
};

/// The formats to try, with the best first.
std::vector<Format> formats_for(const Call& call, const Convolution& conv) {
  const DType dtype = call.dtype();
  const DType computed = compute_dtype(dtype);
  const bool channels_last = dtype != DType::Float64 && (is_only_channels_last(call.output()) ||
                                                         is_only_channels_last(conv.input));
  const bool has_bias = static_cast<bool>(conv.epilogue.bias);
  std::vector<Format> formats;
  // cuDNN's precompiled engines add a bias to no others.
  if (has_bias && !conv.transposed && dtype != DType::Float64)
    formats.push_back({dtype, channels_last, true});
  // A sum must not be rounded to 16 bits before it has its bias, since the two may cancel.
  if (dtype != computed && !has_bias) formats.push_back({dtype, channels_last, false});
  if (channels_last) formats.push_back({computed, true, false});
  formats.push_back({computed, false, false});
  return formats;
}

/// cuDNN has no 1-D convolution, so this turns one into a 2-D convolution with a height of 1.
Dims with_rows(IntList values, int64_t spatial_dims, int64_t for_rows) {
  Dims result = values;
  if (spatial_dims == 1) result.insert(values.size() - 1, for_rows);
  return result;
}

Refusal convolve_as(const Call& call, const Queue& queue, const Convolution& conv, Format format) {
  const int64_t count = conv.stride.size();
  const auto stage = [&](TensorView tensor) {
    return StagedTensor(call, queue, tensor, packed_strides(tensor.sizes(), format.channels_last),
                        format.dtype);
  };
  const auto describe = [&](TensorView tensor) {
    if (!tensor) return CudnnTensor{};
    const Dims sizes = with_rows(tensor.sizes(), count, 1);
    return CudnnTensor{tensor.data(), sizes, packed_strides(sizes, format.channels_last)};
  };
  const StagedTensor input = stage(conv.input);
  const StagedTensor weight = stage(conv.weight);
  const StagedTensor sums = stage(call.output());
  const StagedTensor bias(call, queue, format.adds_bias ? conv.epilogue.bias : TensorView());

  Epilogue rest = conv.epilogue;
  TensorView residual;
  bool relu = false;
  if (format.adds_bias) {
    rest.bias = {};
    if (rest.residual && is_laid_out_as(rest.residual, sums.view().strides()))
      std::swap(residual, rest.residual);
    // Only cuDNN's most general engine promises that ReLU keeps a NaN.
    relu = queue.gpu.options().library_relu && rest.activation == "relu" && !rest.residual;
    if (relu) rest.activation = "none";
  }
  // Tensor cores cut float32 to TF32, which still holds any 16-bit float exactly.
  const CudnnConvolution problem{format.dtype,
                                 describe(input.view()),
                                 describe(weight.view()),
                                 describe(sums.view()),
                                 describe(bias.view()),
                                 describe(residual),
                                 with_rows(conv.stride, count, 1),
                                 with_rows(conv.padding, count, 0),
                                 with_rows(conv.dilation, count, 1),
                                 conv.transposed,
                                 relu,
                                 call.dtype() != DType::Float32 || queue.gpu.options().tf32};
  Refusal refusal = run_on_cudnn(call, queue, problem, [&] {
    for (const StagedTensor* tensor : {&input, &weight, &bias}) tensor->read();
  });
  if (refusal) return refusal;
  if (rest.is_empty()) {
    sums.write_back();
  } else {
    apply_epilogue(call, queue, sums.view(), rest);
  }
  return std::nullopt;
}

/// Why cuDNN cannot be asked for a convolution at all. `output_padding` is empty unless it counts.
Refusal beyond_cudnn(const Convolution& conv, IntList output_padding) {
  for (const IntList list : {conv.stride, conv.padding, conv.dilation}) {
    if (std::ranges::max(list) > INT32_MAX)
      return "cuDNN takes a stride, padding and dilation below 2^31";
  }
  if (conv.input.numel() == 0 || conv.weight.numel() == 0) return "cuDNN takes no empty tensor";
  for (int64_t dim = 0; dim < output_padding.size(); ++dim) {
    if (output_padding[dim] >= conv.stride[dim])
      return "cuDNN needs an output_padding below the stride";
  }
  return std::nullopt;
}

/// `conv` still has its bias as a vector.
Status convolve(const Call& call, const Queue& queue, Convolution conv) {
  std::optional<SubView> by_channel;
  if (const TensorView bias = conv.epilogue.bias) {
    Dims sizes = Dims::filled(conv.input.rank(), 1);
    Dims strides = Dims::filled(conv.input.rank(), 0);
    sizes[1] = bias.size(0);
    strides[1] = bias.stride(0);
    conv.epilogue.bias = by_channel.emplace(bias, sizes, strides).at(0);
  }
  Refusal refusal;
  for (const Format format : formats_for(call, conv)) {
    // The later formats cost copies, or a wider dtype.
    if (refusal) call.log(OPMUX_LOG_INFO, text("a convolution takes a slower way: ", *refusal));
    refusal = convolve_as(call, queue, conv, format);
    if (!refusal) break;
  }
  return refusal ? call.unsupported(refusal->c_str()) : Status::Ok;
}

Status convolution(const Call& call, const Queue& queue) {
  const schema::convolution args{call};
  const Convolution conv{args.input,
                         args.weight,
                         args.stride,
                         args.padding,
                         args.dilation,
                         args.transposed,
                         Epilogue{args.bias, {}}};
  const Refusal refusal = beyond_cudnn(conv, args.transposed ? args.output_padding : IntList());
  if (!refusal) return convolve(call, queue, conv);
  call.log(OPMUX_LOG_INFO, text("a convolution takes a slower way: ", *refusal));
  convolve_directly(call, queue);
  return Status::Ok;
}

Status fused_convolution(const Call& call, const Queue& queue) {
  const schema::opmux_fused_convolution args{call};
  const Convolution conv{args.input,
                         args.weight,
                         args.stride,
                         args.padding,
                         args.dilation,
                         false,
                         Epilogue{args.bias, args.residual, args.activation}};
  if (const Refusal refusal = beyond_cudnn(conv, {})) return call.unsupported(refusal->c_str());
  return convolve(call, queue, conv);
}

}  // namespace

void register_convolution(Kernels& kernels) {
  kernels.add_product("aten::convolution", convolution);
  kernels.add("aten::convolution", kIntegers, kTakesStrides, convolve_directly);
  kernels.add_product("opmux::fused_convolution", fused_convolution);
}

}  // namespace opmux::cuda
