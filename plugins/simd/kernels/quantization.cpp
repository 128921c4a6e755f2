// Quantises to bytes and dequantises them, with a scale for the tensor or for each block. Every
// step rounds as in the op's parts, so the results are the same bit for bit.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <opmux/sdk/quantized_schema.hpp>
#include <span>

#include "common/workspace.hpp"
#include "quantized/dtypes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantization.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "quantized/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// How many elements pass through a buffer at once.
constexpr int64_t kPiece = 1024;

/// One scale and one zero point for each block. Without block sizes, the tensor is one block.
struct Blocks {
  IntList sizes;
  const float* scales;
  std::span<const float> zero_points;

  bool has_zero_points_within(float low, float high) const {
    return std::ranges::all_of(zero_points, [&](float value) HWY_ATTR {
      return value >= low && value <= high && value == std::floor(value);
    });
  }
};

/// Visits the elements in the order of the output's memory. Its three offsets are an element's in
/// the input and in the output, and the index of its block.
StridedWalk<3> iterator_over_blocks(TensorView input, TensorView output, IntList block_size) {
  const int64_t rank = input.rank();
  Dims order = Dims::filled(rank, 0);
  Dims block_strides = Dims::filled(rank, 0);
  for (int64_t dim = rank - 1, stride = 1; dim >= 0; --dim) {
    order[dim] = dim;
    block_strides[dim] = stride;
    if (!block_size.empty()) stride *= input.size(dim) / block_size[dim];
  }
  std::ranges::sort(
      order, [&](int64_t a, int64_t b) HWY_ATTR { return output.stride(a) > output.stride(b); });
  StridedWalk<3> walk;
  for (const int64_t dim : order) {
    const int64_t block = block_size.empty() ? input.size(dim) : block_size[dim];
    walk.add_dim(input.size(dim) / block,
                 {block * input.stride(dim), block * output.stride(dim), block_strides[dim]});
    walk.add_dim(block, {input.stride(dim), output.stride(dim), 0});
  }
  return walk;
}

/// Calls `body(to, from, count, block)` on contiguous runs of at most kPiece, each within a block.
template <class From, class To, class Body>
Status for_each_run(const Call& call, TensorView input, IntList block_size, const Body& body) {
  const TensorView output = call.output();
  const StridedWalk<3> walk = iterator_over_blocks(input, output, block_size);
  const std::array<int64_t, 3> strides = walk.row_strides();
  if (strides[2] != 0) return call.unsupported("neighbouring elements are in different blocks");
  // Floats are computed in float32, and bytes stay as they are.
  const DType from_dtype = sizeof(From) == 1 ? input.dtype() : DType::Float32;
  const DType to_dtype = sizeof(To) == 1 ? output.dtype() : DType::Float32;
  const bool reads_in_place = strides[0] == 1 && from_dtype == input.dtype();
  const bool writes_in_place = strides[1] == 1 && to_dtype == output.dtype();
  call.parallel_for(walk.count(), kWorkPerThread, [&](int64_t begin, int64_t end) HWY_ATTR {
    HWY_ALIGN std::array<From, kPiece> read;
    HWY_ALIGN std::array<To, kPiece> written;
    walk.for_each_row(begin, end, [&](const auto& offsets, int64_t length) HWY_ATTR {
      for (int64_t done = 0; done < length; done += kPiece) {
        const int64_t count = std::min(kPiece, length - done);
        void* const from = input.address(offsets[0] + (done * strides[0]));
        void* const to = output.address(offsets[1] + (done * strides[1]));
        if (!reads_in_place)
          convert(call, read.data(), from_dtype, 1, from, input.dtype(), strides[0], count);
        body(writes_in_place ? static_cast<To*>(to) : written.data(),
             reads_in_place ? static_cast<const From*>(from) : read.data(), count, offsets[2]);
        if (!writes_in_place)
          convert(call, to, output.dtype(), strides[1], written.data(), to_dtype, 1, count);
      }
    });
  });
  return Status::Ok;
}

/// The scales are reciprocals. The products with them are rounded to `product_dtype`.
Status quantize(const Call& call, TensorView input, const Blocks& blocks, int64_t low, int64_t high,
                DType product_dtype = DType::Float32) {
  if (!kBytes.contains(call.output().dtype())) return call.unsupported("the output is not 8-bit");
  // Then a sum with one is exact wherever it is not clamped, even in bfloat16.
  if (!blocks.has_zero_points_within(-256, 256))
    return call.unsupported("a zero point is not an integer from -256 to 256");
  const auto run = [&](std::uint8_t* to, const float* from, int64_t count, int64_t block) HWY_ATTR {
    const float zero_point = blocks.zero_points[static_cast<size_t>(block)];
    Requantizer requantizer{blocks.scales[block], static_cast<float>(low) - zero_point,
                            static_cast<float>(high) - zero_point,
                            static_cast<std::int32_t>(zero_point)};
    if (product_dtype == DType::Float32) return requantize_run(requantizer, to, from, count);
    const hn::ScalableTag<float> d;
    const auto factor = hn::Set(d, std::exchange(requantizer.inverse_scale, 1));
    HWY_ALIGN std::array<float, kPiece> products;
    HWY_ALIGN std::array<std::uint16_t, kPiece> halves;
    for_each_span(d, count, [&](auto span) HWY_ATTR {
      span.store(hn::Mul(span.load(d, from), factor), d, products.data());
    });
    convert(call, halves.data(), product_dtype, 1, products.data(), DType::Float32, 1, count);
    convert(call, products.data(), DType::Float32, 1, halves.data(), product_dtype, 1, count);
    requantize_run(requantizer, to, products.data(), count);
  };
  return for_each_run<float, std::uint8_t>(call, input, blocks.sizes, run);
}

Status dequantize(const Call& call, TensorView input, const Blocks& blocks) {
  const DType dtype = call.output().dtype();
  const bool is_signed = input.dtype() == DType::Int8;
  if (dtype == DType::Float64) return call.unsupported("the output is float64");
  if (dtype != DType::Float32 &&
      !blocks.has_zero_points_within(is_signed ? -128 : 0, is_signed ? 127 : 255))
    return call.unsupported("a difference from a zero point may not fit 16 bits");
  const auto run = [&](float* to, const std::uint8_t* from, int64_t count, int64_t block) HWY_ATTR {
    const hn::ScalableTag<float> d;
    const auto scale = hn::Set(d, blocks.scales[block]);
    const auto zero_point = hn::Set(d, blocks.zero_points[static_cast<size_t>(block)]);
    for_each_span(d, count, [&, is_signed](auto span) HWY_ATTR {
      span.store(hn::Mul(hn::Sub(load_bytes(span, d, from, is_signed), zero_point), scale), d, to);
    });
  };
  return for_each_run<std::uint8_t, float>(call, input, blocks.sizes, run);
}

template <class T>
T only_element(const Call& call, TensorView tensor) {
  T value{};
  call.convert(&value, kDTypeOf<T>, 1, tensor.data(), tensor.dtype(), 1, 1);
  return value;
}

template <class Args>
std::pair<double, float> scale_and_zero_point(const Call& call, const Args& args) {
  if constexpr (std::is_same_v<decltype(args.scale), double>) {
    return {args.scale, static_cast<float>(args.zero_point)};
  } else {
    return {only_element<double>(call, args.scale), only_element<float>(call, args.zero_point)};
  }
}

template <class Args>
Status quantize_per_tensor(const Call& call) {
  const Args args{call};
  const auto [scale, zero_point] = scale_and_zero_point(call, args);
  const auto reciprocal = static_cast<float>(1 / scale);
  return quantize(call, args.input, {{}, &reciprocal, {&zero_point, 1}}, args.quant_min,
                  args.quant_max);
}

template <class Args>
Status dequantize_per_tensor(const Call& call) {
  const Args args{call};
  const auto [scale, zero_point] = scale_and_zero_point(call, args);
  const auto factor = static_cast<float>(scale);
  return dequantize(call, args.input, {{}, &factor, {&zero_point, 1}});
}

/// A tensor's `count` elements, in row-major order. None gives zeros.
std::span<float> floats_of(const Call& call, TensorView tensor, int64_t count,
                           Workspace& workspace) {
  const std::span<float> values(workspace.take<float>(count), static_cast<size_t>(count));
  if (!tensor) {
    std::ranges::fill(values, 0);
    return values;
  }
  const StridedWalk<1> walk(tensor.sizes(), {tensor.strides()});
  float* to = values.data();
  walk.for_each_row(0, count, [&](const auto& offsets, int64_t length) HWY_ATTR {
    convert(call, to, DType::Float32, 1, tensor.address(offsets[0]), tensor.dtype(),
            walk.row_strides()[0], length);
    to += length;
  });
  return values;
}

Status quantize_affine(const Call& call) {
  const schema::torchao_quantize_affine args{call};
  const DType scale_dtype = args.scale.dtype();
  if (scale_dtype == DType::Float64 || args.zero_point.dtype() == DType::Float64)
    return call.unsupported("the scale or the zero point is float64");
  Workspace workspace(call);
  const int64_t count = args.scale.numel();
  const std::span<float> scales = floats_of(call, args.scale, count, workspace);
  for (float& scale : scales) scale = rounded_to(scale_dtype, 1 / scale);
  return quantize(
      call, args.input,
      {args.block_size, scales.data(), floats_of(call, args.zero_point, count, workspace)},
      args.quant_min->to<int64_t>(), args.quant_max->to<int64_t>(),
      scale_dtype == call.dtype() ? scale_dtype : DType::Float32);
}

Status dequantize_affine(const Call& call) {
  const schema::torchao_dequantize_affine args{call};
  if (args.scale.dtype() == DType::Float64) return call.unsupported("the scale is float64");
  Workspace workspace(call);
  const int64_t count = args.scale.numel();
  return dequantize(call, args.input,
                    {args.block_size, floats_of(call, args.scale, count, workspace).data(),
                     floats_of(call, args.zero_point, count, workspace)});
}

void register_quantization(Registry& registry) {
  registry.add("quantized_decomposed::quantize_per_tensor", kUnquantized, kTakesStrides,
               quantize_per_tensor<schema::quantized_decomposed_quantize_per_tensor>);
  registry.add("quantized_decomposed::quantize_per_tensor.tensor", kUnquantized, kTakesStrides,
               quantize_per_tensor<schema::quantized_decomposed_quantize_per_tensor_tensor>);
  registry.add("quantized_decomposed::dequantize_per_tensor", kBytes, kTakesStrides,
               dequantize_per_tensor<schema::quantized_decomposed_dequantize_per_tensor>);
  registry.add("quantized_decomposed::dequantize_per_tensor.tensor", kBytes, kTakesStrides,
               dequantize_per_tensor<schema::quantized_decomposed_dequantize_per_tensor_tensor>);
  registry.add("torchao::quantize_affine", kUnquantized, kTakesStrides, quantize_affine);
  registry.add("torchao::dequantize_affine", kBytes, kTakesStrides, dequantize_affine);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(quantization)
#endif
