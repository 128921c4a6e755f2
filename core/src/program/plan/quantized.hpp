// What the passes for quantised models share: the ways in which files spell a quantised operand.
#pragma once

#include <opmux/sdk/quantized_schema.hpp>

#include "program/plan/layers.hpp"
#include "program/plan/pattern_matcher.hpp"

namespace opmux::program {

inline constexpr std::string_view kQuantizedLinear = "opmux::quantized_linear";
inline constexpr std::string_view kQuantizedConvolution = "opmux::quantized_convolution";
inline constexpr std::string_view kQuantizePerTensor = "quantized_decomposed::quantize_per_tensor";
inline constexpr std::string_view kDequantizePerTensor =
    "quantized_decomposed::dequantize_per_tensor";

using QuantizedLinear = schema::opmux_quantized_linear;
using QuantizedConvolution = schema::opmux_quantized_convolution;
using QuantizePerTensor = schema::quantized_decomposed_quantize_per_tensor;
using DequantizePerTensor = schema::quantized_decomposed_dequantize_per_tensor;

/// The floats that the fused ops take and give.
inline constexpr DTypeSet kLayerFloats = kHalves | DType::Float32;

/// Kernels must be right for the zero points of activations up to this magnitude.
inline constexpr double kLargestZeroPoint = 256;

constexpr bool is_byte(DType dtype) { return dtype == DType::Int8 || dtype == DType::UInt8; }
inline bool is_quantized_dtype(DType dtype) {
  return item_size(dtype) == 1 && dtype != DType::Bool;
}

/// Whether the cast keeps every value of an 8-bit dtype.
bool widens_exactly(const Rewriter& rewriter, const Node& cast);

/// Whether the tensor has one element in every run.
bool is_single(const TensorType& type);
/// Whether `column` has one element for each row of `rows`, and would broadcast along it.
bool is_column_of(const TensorType& column, const TensorType& rows);

/// A tensor of one element.
Tensor single(double value, DType dtype);
/// The tensor's elements in row-major order.
Floats elements_of(const Tensor& tensor);

/// The rows of `id` in the shape that `reshape`, which keeps the last size of its own input, gives.
ValueId with_rows_of(Rewriter& rewriter, ValueId id, const Node& reshape);

/// An operand as the fused ops take it.
struct QuantizedOperand {
  Argument values;
  Argument scale;
  Argument zero_point;
  MatchedNodes matched;
};

/// A constant matrix of 8 or 4 bits that `id` dequantises. With `is_transposed`, `id` is [K, N].
/// The scale is 1 if the graph applies none before the product.
std::optional<QuantizedOperand> quantized_matrix(Rewriter& rewriter, std::optional<ValueId> id,
                                                 bool is_transposed);
/// Likewise for a convolution's filters.
std::optional<QuantizedOperand> quantized_filters(Rewriter& rewriter, std::optional<ValueId> id);

/// The 8-bit activations that `id` dequantises, with one scale or, if `by_rows`, one for each row.
std::optional<QuantizedOperand> quantized_input(Rewriter& rewriter, ValueId id, bool by_rows);

/// A scale and a zero point that are numbers in the graph, and the values of 8 bits that they map.
struct StaticQuantization {
  const Node* node;
  ValueId input;
  double scale;
  int64_t zero_point;
  int64_t lowest;
  int64_t highest;

  float dequantize(int64_t value) const;
  int64_t quantize(float value) const;
};

/// If the node quantises float32 so.
std::optional<StaticQuantization> static_quantization(const Rewriter& rewriter, const Node& node);
/// If `id` is dequantised so, to float32. Its range is the whole of its input's dtype.
std::optional<StaticQuantization> static_dequantization(const Rewriter& rewriter,
                                                        std::optional<ValueId> id);

/// Whether `id` comes from a quantised op that cannot meet an infinity or a NaN, since it reads
/// only bytes and small constants.
bool is_always_finite(const Rewriter& rewriter, ValueId id);

/// Quantises before the views, paddings, max pools and concatenations, which then move bytes.
void quantize_early(Rewriter& rewriter, Node& node);

}  // namespace opmux::program
