#include "program/plan/quantized.hpp"

#include <algorithm>
#include <cmath>

#include "program/plan/passes.hpp"
#include "tensor/layout.hpp"

namespace opmux::program {
namespace {

int64_t lowest_of(DType byte) { return byte == DType::Int8 ? INT8_MIN : 0; }

/// `Op` is the view of the node's op, and `bytes` the dtype of its quantised side.
template <class Op>
std::optional<StaticQuantization> parameters_of(const Rewriter& rewriter, const Node& node,
                                                ValueId input, DType bytes) {
  const std::optional<double> scale = rewriter.number_argument(node, Op::kScale);
  const std::optional<double> zero_point = rewriter.number_argument(node, Op::kZeroPoint);
  // Within these limits, neither the scale nor its reciprocal can overflow or lose bits in float32.
  const bool is_ordinary = scale && *scale > 0x1p-100 && *scale < 0x1p100;
  if (!is_byte(bytes) || !is_ordinary || !zero_point || std::abs(*zero_point) > kLargestZeroPoint)
    return std::nullopt;
  return StaticQuantization{&node,
                            input,
                            *scale,
                            static_cast<int64_t>(*zero_point),
                            lowest_of(bytes),
                            lowest_of(bytes) + UINT8_MAX};
}

}  // namespace

bool widens_exactly(const Rewriter& rewriter, const Node& cast) {
  const std::optional<ValueId> from = rewriter.tensor_argument(cast, schema::kSelf);
  const DType to = rewriter.type(cast.result()).dtype;
  return from && is_quantized_dtype(rewriter.type(*from).dtype) && item_size(to) > 1 &&
         (is_float(to) || (is_integral(to) && is_byte(rewriter.type(*from).dtype)));
}

bool is_single(const TensorType& type) {
  return checked_numel(type.sizes) == 1 && type.has_fixed_shape();
}

bool is_column_of(const TensorType& column, const TensorType& rows) {
  return have_same_rows(column, rows) && column.is_fixed(-1) && column.size(-1) == 1;
}

Tensor single(double value, DType dtype) {
  return Tensor::borrow(&value, {1}, DType::Float64).copy_as(dtype);
}

Floats elements_of(const Tensor& tensor) {
  Floats elements(static_cast<size_t>(tensor.numel()));
  if (!elements.empty())
    Tensor::borrow(elements.data(), tensor.sizes(), DType::Float64).copy_from(on_cpu(tensor));
  return elements;
}

ValueId with_rows_of(Rewriter& rewriter, ValueId id, const Node& reshape) {
  TensorType wanted = rewriter.type(reshape.result());
  const TensorType& given = rewriter.type(id);
  const PatternMatcher pattern(rewriter);
  for (std::optional<ValueId> earlier = id;
       earlier && have_same_last_size(rewriter.type(*earlier), given);
       earlier = pattern.operand(rewriter.fusable_producer(earlier, {"aten::reshape"}))) {
    if (have_same_rows(rewriter.type(*earlier), wanted)) return *earlier;
  }
  wanted.dtype = given.dtype;
  wanted.sizes.back() = given.size(-1);
  const Dims strides = dense_strides(wanted.sizes, MemoryFormat::Contiguous);
  wanted.strides.assign(strides.begin(), strides.end());
  Argument shape = reshape.arguments[schema::reshape::kShape];
  if (const auto* fixed = rewriter.graph.constant_as<Ints>(reshape, schema::reshape::kShape)) {
    Ints sizes = *fixed;
    if (!sizes.empty()) sizes.back() = given.size(-1);
    shape = rewriter.graph.literal(sizes);
  } else if (!shape.values.empty()) {
    shape.values.back() = rewriter.graph.add_constant(given.size(-1));
  }
  return rewriter.insert_node("aten::reshape", {as_argument(id), shape}, wanted);
}

float StaticQuantization::dequantize(int64_t value) const {
  return static_cast<float>(value - zero_point) * static_cast<float>(scale);
}

int64_t StaticQuantization::quantize(float value) const {
  const float steps = std::nearbyint(value * static_cast<float>(1 / scale));
  return static_cast<int64_t>(std::clamp(steps + static_cast<float>(zero_point),
                                         static_cast<float>(lowest), static_cast<float>(highest)));
}

std::optional<StaticQuantization> static_quantization(const Rewriter& rewriter, const Node& node) {
  if (!node.is(kQuantizePerTensor)) return std::nullopt;
  const std::optional<ValueId> input = rewriter.tensor_argument(node, QuantizePerTensor::kInput);
  if (!input || rewriter.type(*input).dtype != DType::Float32) return std::nullopt;
  auto found =
      parameters_of<QuantizePerTensor>(rewriter, node, *input, rewriter.type(node.result()).dtype);
  const auto* lowest = rewriter.graph.constant_as<Scalar>(node, QuantizePerTensor::kQuantMin);
  const auto* highest = rewriter.graph.constant_as<Scalar>(node, QuantizePerTensor::kQuantMax);
  if (!found || lowest == nullptr || highest == nullptr) return std::nullopt;
  const auto low = lowest->to<int64_t>();
  const auto high = highest->to<int64_t>();
  if (low < found->lowest || high > found->highest || low > high) return std::nullopt;
  found->lowest = low;
  found->highest = high;
  return found;
}

std::optional<StaticQuantization> static_dequantization(const Rewriter& rewriter,
                                                        std::optional<ValueId> id) {
  const Node* node = rewriter.fusable_producer(id, {kDequantizePerTensor});
  if (node == nullptr || rewriter.type(node->result()).dtype != DType::Float32) return std::nullopt;
  const std::optional<ValueId> input = rewriter.tensor_argument(*node, DequantizePerTensor::kInput);
  if (!input) return std::nullopt;
  return parameters_of<DequantizePerTensor>(rewriter, *node, *input, rewriter.type(*input).dtype);
}

bool may_be_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.values, [](const ValueInfo& value) {
    return value.type && is_quantized_dtype(value.type->dtype);
  });
}

}  // namespace opmux::program
