#include "libraries/passes.hpp"

#include "attention.hpp"
#include "convolution.hpp"
#include "epilogue.hpp"

namespace opmux::cuda {

void apply_epilogue(const Call& call, const Queue& queue, TensorView sums,
                    const Epilogue& epilogue) {
  // Adding -0 changes no number, not even a zero's sign.
  const Scalar nothing(-0.0);
  const auto operand = [&](TensorView tensor) {
    if (!tensor) return nothing.raw();
    opmux_value value = call.arg(0);
    value.as.tensor = tensor.raw();
    return value;
  };
  loops::apply<kFloats, loops::kModelFloats>(
      call, queue, loops::FinishLayer(epilogue.activation),
      {operand(sums), operand(epilogue.bias), operand(epilogue.residual)});
}

void convolve_directly(const Call& call, const Queue& queue) {
  if (is_integral(call.dtype())) return loops::direct_convolution<std::uint64_t>(call, queue);
  loops::direct_convolution<double>(call, queue);
}

void mask_to_bias(const Queue& queue, TensorView bias, TensorView mask) {
  loops::for_each_position<2>(
      queue, loops::StridedIterator::over({bias, mask}),
      loops::MaskToBias{bias.data<std::byte>(), mask.data<const std::uint8_t>(), bias.dtype()});
}

void repair_attention(const Queue& queue, const CudnnAttention& problem, bool is_bare_softmax) {
  constexpr int64_t kWidth = loops::RepairAttention::kWidth;
  const auto& [data, sizes, strides] = problem.output;
  loops::StridedIterator vectors;
  vectors.add_dim(sizes[3] / kWidth, {2 * kWidth, kWidth});
  vectors.add_dim(sizes[2], {2 * strides[2], 0, 1});
  vectors.add_dim(sizes[1], {2 * strides[1], 0, 0, 1});
  vectors.add_dim(sizes[0], {2 * strides[0], 0, 0, 0, 1});
  const int64_t heads = sizes[1];
  loops::for_each_position<5>(queue, vectors,
                              loops::RepairAttention{{problem.query, heads},
                                                     {problem.key, heads},
                                                     {problem.value, heads},
                                                     {problem.bias, heads},
                                                     static_cast<std::byte*>(data),
                                                     problem.dtype,
                                                     problem.key.sizes[2],
                                                     problem.key.sizes[3],
                                                     problem.scale,
                                                     problem.is_causal,
                                                     is_bare_softmax});
}

}  // namespace opmux::cuda
