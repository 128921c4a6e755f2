#include "node_kernels.hpp"

#include <algorithm>
#include <opmux/sdk/sub_view.hpp>

#include "epilogue.hpp"
#include "quantized.hpp"

namespace opmux::onednn {
namespace {

using Inputs = std::vector<TensorView>;

void dequantize(const Call& call, TensorView output, TensorView input, TensorView scales,
                TensorView zero_points) {
  const auto run_block = [](const void* /*state*/, void* const* blocks, int64_t count) {
    auto* results = static_cast<float*>(blocks[0]);
    const auto* values = static_cast<const float*>(blocks[1]);
    const auto* factors = static_cast<const float*>(blocks[2]);
    const auto* zeros = static_cast<const float*>(blocks[3]);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) results[i] = (values[i] - zeros[i]) * factors[i];
  };
  constexpr DType kFloat = DType::Float32;
  for_each_block<4>(call,
                    {{{output, kFloat}, {input, kFloat}, {scales, kFloat}, {zero_points, kFloat}}},
                    {run_block});
}

}  // namespace

NodeKernel clamp_kernel(float low, float high) {
  return
      [clamp = Epilogue{{}, low, high}](const Call& call, TensorView output, const Inputs& inputs) {
        clamp.apply(call, output, inputs[0]);
      };
}

NodeKernel binary_kernel(bool adds) {
  return [adds](const Call& call, TensorView output, const Inputs& inputs) {
    const auto run_block = [](const void* state, void* const* blocks, int64_t count) {
      auto* results = static_cast<float*>(blocks[0]);
      const auto* left = static_cast<const float*>(blocks[1]);
      const auto* right = static_cast<const float*>(blocks[2]);
      if (*static_cast<const bool*>(state)) {
        std::transform(left, left + count, right, results, std::plus());
      } else {
        std::transform(left, left + count, right, results, std::multiplies());
      }
    };
    constexpr DType kFloat = DType::Float32;
    for_each_block<3>(call, {{{output, kFloat}, {inputs[0], kFloat}, {inputs[1], kFloat}}},
                      {run_block, &adds});
  };
}

NodeKernel quantize_kernel(const Quantize& args) {
  const Quantizer quantizer{static_cast<float>(1 / args.scale), args.zero_point, args.quant_min,
                            args.quant_max};
  return [quantizer](const Call& call, TensorView output, const Inputs& inputs) {
    const auto run_block = [](const void* state, void* const* blocks, int64_t count) {
      static_cast<const Quantizer*>(state)->run(static_cast<std::uint8_t*>(blocks[0]),
                                                static_cast<const float*>(blocks[1]), count);
    };
    for_each_block<2>(call, {{{output, output.dtype()}, {inputs[0], DType::Float32}}},
                      {run_block, &quantizer});
  };
}

NodeKernel dequantize_kernel(const Node& node) {
  if (node.op() == kDequantize) {
    return [args = Dequantize{node}](const Call& call, TensorView output, const Inputs& inputs) {
      auto scale = static_cast<float>(args.scale);
      auto zero_point = static_cast<float>(args.zero_point);
      const opmux_tensor scales = scalar_tensor(scale);
      const opmux_tensor zero_points = scalar_tensor(zero_point);
      dequantize(call, output, inputs[0], &scales, &zero_points);
    };
  }
  const DequantizeChannels args{node};
  const int64_t axis = args.axis < 0 ? args.axis + args.input.rank() : args.axis;
  return [axis](const Call& call, TensorView output, const Inputs& inputs) {
    Dims sizes = Dims::filled(output.rank(), 1);
    sizes[axis] = output.size(axis);
    const Dims strides = Dims::filled(output.rank(), 1);
    float zero = 0;
    const opmux_tensor zeros = scalar_tensor(zero);
    SubView scales(inputs[1], sizes, strides);
    if (inputs.size() == 2) return dequantize(call, output, inputs[0], scales.at(0), &zeros);
    SubView zero_points(inputs[2], sizes, strides);
    dequantize(call, output, inputs[0], scales.at(0), zero_points.at(0));
  };
}

}  // namespace opmux::onednn
