// Matrix products with quantised weights.
#include <algorithm>
#include <cstdlib>
#include <limits>
#include <opmux/sdk/quantized_schema.hpp>

#include "products/flat.hpp"
#include "quantized/family.hpp"
#include "quantized/packed_weight.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantized_linear.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "quantized/linear-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// The tensor as a matrix, whose rows are its dims before `first` and whose columns are the others.
/// For None, the matrix has no data.
Matrix flat_input(const Call& call, TensorView tensor, int64_t first) {
  if (!tensor) return {};
  const FlatView flat(call, tensor, first, FlatView::Front::OneRun);
  flat.read();
  return flat.matrix();
}

/// A scale or a zero point, as a row vector with one value for each of the input's rows. If the
/// tensor has only one, the stride is 0.
Matrix by_row(const Call& call, TensorView tensor) {
  Matrix values = flat_input(call, tensor, 0);
  if (!tensor || tensor.numel() == 1) values.column_stride = 0;
  return values;
}

const float* contiguous_bias(const Call& call, TensorView bias) {
  if (!bias) return nullptr;
  if (bias.is_contiguous()) return bias.data<float>();
  auto* const copy = call.scratch<float>(bias.numel());
  call.convert(copy, DType::Float32, 1, bias.data(), DType::Float32, bias.stride(0), bias.numel());
  return copy;
}

/// Whether each group's sum fits int32, whatever the inputs and weights are.
bool sums_fit(const QuantizedProduct& p, const Matrix& zero_points) {
  const int64_t lowest = p.input.dtype == DType::Int8 ? -128 : 0;
  int64_t input = 0;
  for (int64_t row = 0; row < (zero_points.column_stride == 0 ? 1 : p.rows); ++row) {
    const int64_t zero_point =
        zero_points.data != nullptr ? *zero_points.from(0, row).as<std::int32_t>() : 0;
    input = std::max({input, zero_point - lowest, lowest + 255 - zero_point});
  }
  const int64_t weight = p.weight.has_zero_points() ? 255 : 128;
  return p.weight.shape().group_size <= std::numeric_limits<std::int32_t>::max() / (input * weight);
}

Status quantized_linear(const Call& call) {
  const schema::opmux_quantized_linear args{call};
  const bool has_integer_input = kBytes.contains(call.dtype());
  const int64_t depth = args.input.size(-1);
  if (depth == 0) return call.unsupported("the input's rows are empty");
  if (has_integer_input && !kBytes.contains(args.weight.dtype()))
    return call.unsupported("the input is 8-bit integers and the weight is float8");

  const int64_t groups = args.weight_scale.size(1);
  PackedQuantizedWeight weight(call, args.kWeight, Matrix::of(args.weight),
                               {args.weight.size(0), groups, depth / groups, kPanelColumns});
  if (!weight.is_finite()) return call.unsupported("a float8 weight is infinite or NaN");
  weight.pack_scales(call, args.kWeightScale);
  if (args.weight_zero_point) weight.pack_zero_points(call, args.kWeightZeroPoint);

  const int64_t leading = args.input.rank() - 1;
  const FlatView output(call, call.output(), leading, FlatView::Front::OneRun);
  QuantizedProduct p{
      .rows = args.input.numel() / depth,
      .input = flat_input(call, args.input, leading),
      .weight = weight,
      .epilogue = {
          .out = output.matrix(),
          .row_scales = by_row(call, args.input_scale),
          .bias = contiguous_bias(call, args.bias),
          .fusion = {activation_named(args.activation), flat_input(call, args.residual, leading)},
          .residual_scale = static_cast<float>(args.residual_scale),
          .residual_zero_point = static_cast<float>(args.residual_zero_point)}};
  if (kBytes.contains(p.epilogue.out.dtype)) p.epilogue.requantizer = Requantizer::of(args);
  if (has_integer_input) {
    const Matrix zero_points = by_row(call, args.input_zero_point);
    if (!sums_fit(p, zero_points)) return call.unsupported("a group's sum may overflow int32");
    multiply_integers(call, p, zero_points);
  } else {
    multiply_floats(call, p);
  }
  output.write_back();
  return Status::Ok;
}

/// Sums wrap around, as PyTorch's do.
Status int_mm(const Call& call) {
  const schema::_int_mm args{call};
  const int64_t depth = args.self.size(1);
  if (depth == 0) return call.unsupported("the rows are empty");
  const PackedQuantizedWeight weight(call, args.kMat2, Matrix::of(args.mat2).transposed(),
                                     {args.mat2.size(1), 1, depth, kPanelColumns});
  multiply_integers(
      call, {args.self.size(0), Matrix::of(args.self), weight, {.out = Matrix::of(call.output())}},
      {});
  return Status::Ok;
}

void register_quantized_linear(Registry& registry) {
  // No call is routed by float8, but the host hands over such weights only if it is named.
  registry.add("opmux::quantized_linear", kBytes | kUnquantized | kFloat8s, kTakesStrides,
               quantized_linear);
  registry.add("aten::_int_mm", kBytes, kTakesStrides, int_mm);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_DOT_FAMILY(quantized_linear)
#endif
