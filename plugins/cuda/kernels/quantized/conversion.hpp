// Quantises floats to bytes and back, in one pass, and rounds where the ops' parts do.
#pragma once

#include <cmath>
#include <opmux/sdk/quantized_schema.hpp>

#include "loops/float_access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::quantized {

using loops::FloatAccess;
using loops::Floats;
using loops::make_floats;
using loops::OffsetsAt;
using loops::StridedIterator;

inline constexpr DTypeSet kUnquantized = kHalves | DType::Float32;
inline constexpr DTypeSet kBytes = DType::Int8 | DType::UInt8;
inline constexpr size_t kWidth = FloatAccess::kVectorWidth;

/// Gives the integer that stands for a value.
struct Quantizer {
  float reciprocal = 1;
  float zero_point = 0;
  float low = 0;
  float high = 0;

  Quantizer() = default;
  Quantizer(double scale, int64_t zero, int64_t lowest, int64_t highest)
      : reciprocal(static_cast<float>(1 / scale)),
        zero_point(static_cast<float>(zero)),
        low(static_cast<float>(lowest)),
        high(static_cast<float>(highest)) {}

  OPMUX_DEVICE float operator()(float value) const {
    const float steps = std::nearbyint(value * reciprocal) + zero_point;
    return std::isnan(steps) ? 0 : std::fmin(std::fmax(steps, low), high);
  }
};

template <size_t Width>
struct Quantize {
  FloatAccess to;
  FloatAccess from;
  Quantizer quantizer;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    const Floats<Width> values = from.load<Width>(at[1]);
    to.store<Width>(at[0], make_floats<Width>([&](size_t i) { return quantizer(values[i]); }));
  }
};

inline Status quantize_per_tensor(const Call& call, const Queue& queue) {
  const schema::quantized_decomposed_quantize_per_tensor args{call};
  if (!kBytes.contains(args.dtype)) return call.unsupported("it quantises only to 8 bits");
  const FloatAccess to(call.output());
  const FloatAccess from(args.input);
  const Quantizer quantizer(args.scale, args.zero_point, args.quant_min, args.quant_max);
  StridedIterator iter = StridedIterator::over({call.output(), args.input});
  if (loops::can_vectorize(iter, {to.operand(), from.operand()}, kWidth))
    loops::for_each_position<2>(queue, iter.take_vectors(kWidth),
                                Quantize<kWidth>{to, from, quantizer});
  loops::for_each_position<2>(queue, iter, Quantize<1>{to, from, quantizer});
  return Status::Ok;
}

/// A scale and a zero point: the tensors' at some byte offsets, or else the numbers.
struct Parameters {
  float scale = 1;
  float zero_point = 0;
  DType difference_dtype = DType::Float32;  ///< what value - zero point is rounded to
  std::byte* scales = nullptr;              ///< float32
  std::byte* zero_points = nullptr;
  DType zero_point_dtype = DType::Int64;
};

/// `at` holds the byte offsets into the output, the input, the scales and the zero points.
template <size_t Width>
struct Dequantize {
  FloatAccess to;
  FloatAccess from;
  Parameters given;

  OPMUX_DEVICE void operator()(const OffsetsAt<4>& at) const {
    const Floats<Width> values = from.load<Width>(at[1]);
    const float scale =
        given.scales != nullptr ? loops::item_at<float>(given.scales + at[2]) : given.scale;
    const float zero_point = given.zero_points != nullptr
                                 ? static_cast<float>(loops::load<int64_t>(
                                       given.zero_points + at[3], given.zero_point_dtype))
                                 : given.zero_point;
    to.store<Width>(at[0], make_floats<Width>([&](size_t i) {
                      return loops::rounded_to(given.difference_dtype, values[i] - zero_point) *
                             scale;
                    }));
  }
};

inline Status dequantize(const Call& call, const Queue& queue, TensorView input,
                         StridedIterator iter, const Parameters& given) {
  if (!kUnquantized.contains(call.output().dtype())) return call.unsupported("a float64 output");
  const FloatAccess to(call.output());
  const FloatAccess from(input);
  iter.merge_dims();
  const loops::Offsets& along_row = iter.dims()[0].strides;
  if (along_row[2] == 0 && along_row[3] == 0 &&
      loops::can_vectorize(iter, {to.operand(), from.operand()}, kWidth))
    loops::for_each_position<4>(queue, iter.take_vectors(kWidth),
                                Dequantize<kWidth>{to, from, given});
  loops::for_each_position<4>(queue, iter, Dequantize<1>{to, from, given});
  return Status::Ok;
}

inline Status dequantize_per_tensor(const Call& call, const Queue& queue) {
  const schema::quantized_decomposed_dequantize_per_tensor args{call};
  return dequantize(
      call, queue, args.input, StridedIterator::over({call.output(), args.input}),
      {static_cast<float>(args.scale), static_cast<float>(args.zero_point), call.output().dtype()});
}

inline Status dequantize_per_channel(const Call& call, const Queue& queue) {
  const schema::quantized_decomposed_dequantize_per_channel args{call};
  const TensorView zero_points = args.zero_points;
  if (args.scales.dtype() != DType::Float32 || args.scales.rank() != 1)
    return call.unsupported("its scales are a vector of float32");
  if (zero_points &&
      (!(DType::Int32 | DType::Int64).contains(zero_points.dtype()) || zero_points.rank() != 1))
    return call.unsupported("its zero points are a vector of int32 or int64");
  const TensorView out = call.output();
  const int64_t axis = args.axis < 0 ? args.axis + out.rank() : args.axis;
  StridedIterator iter;
  for (int64_t dim = 0; dim < out.rank(); ++dim) {
    iter.add_dim(out.size(dim),
                 {loops::byte_stride(out, dim), loops::byte_stride(args.input, dim),
                  dim == axis ? loops::byte_stride(args.scales, 0) : 0,
                  dim == axis && zero_points ? loops::byte_stride(zero_points, 0) : 0});
  }
  Parameters given;
  given.scales = args.scales.data<std::byte>();
  if (zero_points) {
    given.zero_points = zero_points.data<std::byte>();
    given.zero_point_dtype = zero_points.dtype();
  }
  return dequantize(call, queue, args.input, iter, given);
}

inline void register_conversion(Kernels& kernels) {
  kernels.add("quantized_decomposed::quantize_per_tensor", kUnquantized, kTakesStrides,
              quantize_per_tensor);
  kernels.add("quantized_decomposed::dequantize_per_tensor", kBytes, kTakesStrides,
              dequantize_per_tensor);
  kernels.add("quantized_decomposed::dequantize_per_channel", kBytes, kTakesStrides,
              dequantize_per_channel);
}

}  // namespace opmux::cuda::quantized
