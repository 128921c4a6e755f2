// Convolutions in 1 to 3 dims, on cuDNN 9.
#include <opmux/sdk/schema.hpp>

#include "staged_tensor.hpp"

#if __has_include(<cudnn.h>)
#include <cudnn.h>
#endif

#if CUDNN_MAJOR == 9
#include "cudnn_graph.hpp"
#endif

namespace opmux::cuda {
namespace {

#if CUDNN_MAJOR == 9

/// How all three tensors are given to cuDNN.
struct Format {
  DType dtype;
  bool channels_last;
};

/// cuDNN has no 1-D convolution, so this turns one into a 2-D convolution with a height of 1.
Dims with_rows(IntList values, int64_t spatial_dims, int64_t for_rows) {
  Dims result = values;
  if (spatial_dims == 1) result.insert(values.size() - 1, for_rows);
  return result;
}

/// The bias is put in the output first and cuDNN adds to it, so that the sum is rounded once.
bool convolve_as(const Call& call, const Queue& queue, Cudnn& cudnn, Format format) {
  const schema::convolution args{call};
  const int64_t count = args.stride.size();
  const auto stage = [&](TensorView tensor) {
    return StagedTensor(call, queue, tensor, packed_strides(tensor.sizes(), format.channels_last),
                        format.dtype);
  };
  const auto describe = [&](const StagedTensor& tensor) {
    const Dims sizes = with_rows(tensor.view().sizes(), count, 1);
    return CudnnTensor{tensor.view().data(), sizes, packed_strides(sizes, format.channels_last)};
  };
  const StagedTensor input = stage(args.input);
  const StagedTensor weight = stage(args.weight);
  const StagedTensor output = stage(call.output());
  const TensorView bias = args.bias;
  // Tensor cores cut float32 to TF32, which still holds any 16-bit float exactly.
  const CudnnConvolution problem{{describe(input), describe(weight), describe(output)},
                                 format.dtype,
                                 with_rows(args.stride, count, 1),
                                 with_rows(args.padding, count, 0),
                                 with_rows(args.dilation, count, 1),
                                 args.transposed,
                                 static_cast<bool>(bias),
                                 call.dtype() != DType::Float32 || queue.gpu.allows_tf32()};
  const bool ran = cudnn.convolve(call, queue, problem, [&] {
    input.read();
    weight.read();
    if (!bias) return;
    Dims strides = Dims::filled(count + 2, 0);
    strides[1] = bias.stride(0);
    copy_tensor(queue, output.view(), SubView(bias, call.output().sizes(), strides).at(0));
  });
  if (ran) output.write_back();
  return ran;
}

/// Whether 16-bit engines can work on channels-last tensors in place. Otherwise they may pad or
/// rearrange them, and round the result to 16 bits before they add it to the output.
bool fills_vectors(const Call& call) {
  const schema::convolution args{call};
  constexpr int64_t kVectorItems = 8;
  const TensorView weight = args.weight;
  return !args.transposed && args.groups == 1 && weight.size(0) % kVectorItems == 0 &&
         weight.size(1) % kVectorItems == 0 &&
         std::ranges::all_of(std::array{args.input, weight, call.output()}, [](TensorView tensor) {
           return alignment_of(tensor.data(), 16) == 16;
         });
}

/// The formats to try, with the best first.
std::vector<Format> formats_for(const Call& call) {
  const schema::convolution args{call};
  const DType dtype = call.dtype();
  const DType computed = compute_dtype(dtype);
  const bool channels_last = dtype != DType::Float64 && (is_only_channels_last(call.output()) ||
                                                         is_only_channels_last(args.input));
  std::vector<Format> formats;
  if (dtype != computed && !args.bias) formats.push_back({dtype, channels_last});
  if (dtype != computed && args.bias && fills_vectors(call)) formats.push_back({dtype, true});
  if (channels_last) formats.push_back({computed, true});
  formats.push_back({computed, false});
  return formats;
}

Status convolution(const Call& call, const Queue& queue) {
  const schema::convolution args{call};
  for (int64_t dim = 0; args.transposed && dim < args.stride.size(); ++dim) {
    if (args.output_padding[dim] >= args.stride[dim])
      return call.unsupported("cuDNN needs an output_padding below the stride");
  }
  for (const IntList list : {args.stride, args.padding, args.dilation}) {
    if (std::ranges::max(list) > INT32_MAX)
      return call.unsupported("cuDNN takes a stride, padding and dilation below 2^31");
  }
  auto& cudnn = queue.gpu.shared<Cudnn>();
  if (!cudnn.problem().empty()) return call.unsupported(cudnn.problem().c_str());
  for (const Format format : formats_for(call)) {
    if (convolve_as(call, queue, cudnn, format)) return Status::Ok;
  }
  return call.unsupported("cuDNN has no deterministic engine of full precision for this");
}

#else

Status convolution(const Call& call, const Queue& /*queue*/) {
  return call.unsupported("the plugin was built without the headers of cuDNN 9");
}

#endif

}  // namespace

void register_convolution(Kernels& kernels) {
  kernels.add_product("aten::convolution", convolution);
}

}  // namespace opmux::cuda
