// Chooses scales and zero points for bytes. Every step rounds as in the op's parts, so the results
// are the same bit for bit.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <opmux/sdk/quantized_schema.hpp>

#include "common/workspace.hpp"
#include "quantized/dtypes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantization_parameters.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "common/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// The least and the greatest value, widened to include 0. A NaN makes both NaN.
struct Extremes {
  float low = 0;
  float high = 0;

  void include(const Extremes& other) {
    if (other.low < low || std::isnan(other.low)) low = other.low;
    if (other.high > high || std::isnan(other.high)) high = other.high;
  }
};

Extremes extremes_of(const float* values, int64_t count) {
  const hn::ScalableTag<float> d;
  auto low = hn::Zero(d);
  auto high = hn::Zero(d);
  auto is_nan = hn::MaskFalse(d);
  for_each_span(d, count, [&](auto span) HWY_ATTR {
    const auto value = span.load(d, values);
    low = hn::Min(low, value);
    high = hn::Max(high, value);
    is_nan = hn::Or(is_nan, hn::IsNaN(value));
  });
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  if (!hn::AllFalse(d, is_nan)) return {kNan, kNan};
  return {hn::ReduceMin(d, low), hn::ReduceMax(d, high)};
}

/// For each run of `size` elements of a contiguous tensor. Threads share a long run by its pieces.
const Extremes* extremes_of_runs(const Call& call, TensorView input, int64_t size,
                                 Workspace& workspace) {
  constexpr int64_t kPiece = 2048;
  const int64_t runs = input.numel() / size;
  const int64_t pieces = ceil_div(size, kPiece);
  auto* const found = workspace.take<Extremes>(runs * pieces);
  const auto scan = [&](int64_t begin, int64_t end) HWY_ATTR {
    HWY_ALIGN std::array<float, kPiece> widened;
    for (int64_t item = begin; item < end; ++item) {
      const int64_t start = item % pieces * kPiece;
      const int64_t count = std::min(kPiece, size - start);
      const void* from = input.address((item / pieces * size) + start);
      if (input.dtype() != DType::Float32) {
        convert(call, widened.data(), DType::Float32, 1, from, input.dtype(), 1, count);
        from = widened.data();
      }
      found[item] = extremes_of(static_cast<const float*>(from), count);
    }
  };
  call.parallel_for(runs * pieces, grain_for(std::min(size, kPiece)), scan);
  for (int64_t run = 0; run < runs; ++run) {
    Extremes all;
    for (int64_t piece = 0; piece < pieces; ++piece) all.include(found[(run * pieces) + piece]);
    found[run] = all;
  }
  return found;
}

/// The arithmetic of a scale, in the input's dtype. Its clamps keep a NaN.
struct QuantizedRange {
  DType dtype;
  float low;
  float high;

  float quotient(float a, float b) const { return rounded_to(dtype, a / b); }
  float asymmetric_step(Extremes values) const {
    return quotient(rounded_to(dtype, values.high - values.low), high - low);
  }
  float symmetric_step(Extremes values) const {
    return quotient(std::max(values.high, -values.low), (high - low) / 2);
  }
  float unclipped_step(Extremes values) const {
    return std::max(quotient(values.high, high), quotient(values.low, low));
  }
  float zero_point(float steps) const {
    return std::min(std::max(low - std::nearbyint(steps), low), high);
  }
};

template <bool Symmetric>
Status choose_per_tensor(const Call& call) {
  const schema::quantized_decomposed_choose_qparams_tensor args{call};
  if (args.quant_max - args.quant_min > 255) return call.unsupported("the range is not 8-bit");
  Workspace workspace(call);
  const Extremes values = *extremes_of_runs(call, args.input, args.input.numel(), workspace);
  const QuantizedRange range{call.dtype(), static_cast<float>(args.quant_min),
                             static_cast<float>(args.quant_max)};
  const float scale =
      std::max(Symmetric ? range.symmetric_step(values) : range.asymmetric_step(values),
               static_cast<float>(args.eps));
  int64_t zero_point = args.dtype == DType::UInt8 ? 128 : 0;
  if (!Symmetric) {
    const float steps = values.low / scale;
    if (!(std::abs(steps) < 0x1p24F)) return call.unsupported("the scale is 0 or not finite");
    zero_point = static_cast<int64_t>(range.zero_point(steps));
  }
  *call.output(0).data<double>() = scale;
  *call.output(1).data<int64_t>() = zero_point;
  return Status::Ok;
}

/// How many elements a block has, or 0 if those are not one run of a contiguous tensor.
int64_t run_length(TensorView input, IntList block_size) {
  int64_t length = 1;
  bool is_cut = false;
  for (int64_t dim = input.rank() - 1; dim >= 0; --dim) {
    if (is_cut && block_size[dim] != 1) return 0;
    is_cut |= block_size[dim] != input.size(dim);
    length *= block_size[dim];
  }
  return length;
}

Status choose_affine(const Call& call) {
  const schema::torchao_choose_qparams_affine args{call};
  const int64_t size = run_length(args.input, args.block_size);
  if (size == 0) return call.unsupported("a block is not one run of elements");
  if (!kBytes.contains(args.target_dtype)) return call.unsupported("the range is not 8-bit");
  Workspace workspace(call);
  const Extremes* const found = extremes_of_runs(call, args.input, size, workspace);
  const int64_t count = args.input.numel() / size;
  auto* const scales = workspace.take<float>(count);
  auto* const zero_points = workspace.take<float>(count);
  const QuantizedRange range{call.dtype(), args.quant_min->to<float>(),
                             args.quant_max->to<float>()};
  const float eps = rounded_to(range.dtype, static_cast<float>(*args.eps));
  const bool is_asymmetric = args.mapping_type == "ASYMMETRIC";
  auto step = args.mapping_type == "SYMMETRIC" ? &QuantizedRange::symmetric_step
                                               : &QuantizedRange::unclipped_step;
  if (is_asymmetric) step = &QuantizedRange::asymmetric_step;
  // Adding 0 makes a negative zero positive.
  const float middle = std::trunc((range.low + range.high + 1) / 2) + 0.0F;
  for (int64_t i = 0; i < count; ++i) {
    scales[i] = std::max((range.*step)(found[i]), eps);
    zero_points[i] =
        is_asymmetric ? range.zero_point(range.quotient(found[i].low, scales[i])) : middle;
  }
  call.convert(call.output(0).data(), call.output(0).dtype(), 1, scales, DType::Float32, 1, count);
  call.convert(call.output(1).data(), call.output(1).dtype(), 1, zero_points, DType::Float32, 1,
               count);
  return Status::Ok;
}

void register_quantization_parameters(Registry& registry) {
  registry.add("quantized_decomposed::choose_qparams.tensor", kUnquantized,
               choose_per_tensor<false>);
  registry.add("quantized_decomposed::choose_qparams_symmetric.tensor", kUnquantized,
               choose_per_tensor<true>);
  registry.add("torchao::choose_qparams_affine", kUnquantized, choose_affine);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(quantization_parameters)
#endif
