// Finds the 8-bit activations that a graph dequantises on their way into a layer.
#include <algorithm>
#include <cmath>

#include "program/plan/quantized.hpp"

namespace opmux::program {
namespace {

using Id = PatternMatcher::Id;

struct Dequantized {
  Id values;
  Id scale;
  Id zero_point;  ///< empty for 0
  bool is_by_rows = false;
};

/// Whether the node chooses parameters for a dtype of 8 bits.
bool chooses_for_bytes(const Graph& graph, const Node& node) {
  if (node.kind != Node::Kind::Op || node.target.find("::choose_qparams") == std::string::npos)
    return false;
  const Schema& schema = node.op->schema;
  const int64_t position = std::max(schema.index_of("dtype"), schema.index_of("target_dtype"));
  const auto* dtype =
      position < 0 ? nullptr : graph.constant_as<DType>(node, static_cast<size_t>(position));
  return dtype != nullptr && is_byte(*dtype);
}

/// Whether the values are integers for which kernels must be right, in every run.
bool are_zero_points(const PatternMatcher& pattern, ValueId id) {
  const Rewriter& rewriter = pattern.rewriter;
  if (is_byte(rewriter.type(id).dtype)) return true;
  if (const Value* given = rewriter.graph.constant(id)) {
    return !is_complex(rewriter.type(id).dtype) &&
           std::ranges::all_of(elements_of(given->tensor()), [](double point) {
             return std::abs(point) <= kLargestZeroPoint && point == std::trunc(point);
           });
  }
  const ValueId origin = pattern.before_reshapes(id).value_or(id);
  const Node* chooser = rewriter.analysis.producer(origin);
  return chooser != nullptr && chooses_for_bytes(rewriter.graph, *chooser) &&
         origin != chooser->result() && !rewriter.analysis.is_written(origin);
}

/// Whether the blocks of a dequantize_affine are the rows of its input.
bool has_rows_for_blocks(const Rewriter& rewriter, const Node& node) {
  const TensorType& type = rewriter.type(node.result());
  const auto* block =
      rewriter.graph.constant_as<Ints>(node, schema::torchao_dequantize_affine::kBlockSize);
  if (block == nullptr || type.rank() == 0 || !type.is_fixed(-1)) return false;
  Ints row(type.sizes.size(), 1);
  row.back() = type.size(-1);
  return *block == row;
}

/// `(values.to(float) - zero_point.to(float)) * scale`, as a decomposition writes it.
std::optional<Dequantized> spelled_out(PatternMatcher& pattern, ValueId id) {
  const Rewriter& rewriter = pattern.rewriter;
  const Node* product = pattern.match_mul(id);
  const Node* difference = pattern.match_sub(pattern.operand(product));
  const Node* cast =
      pattern.match_cast(pattern.operand(difference == nullptr ? product : difference));
  if (cast == nullptr || !widens_exactly(rewriter, *cast)) return std::nullopt;
  Dequantized found{pattern.operand(cast), pattern.operand(product, schema::kOther), std::nullopt};
  if (difference != nullptr) {
    found.zero_point = pattern.operand(difference, schema::kOther);
    const Node* widened = pattern.match_cast(found.zero_point);
    if (widened != nullptr && widens_exactly(rewriter, *widened))
      found.zero_point = pattern.operand(widened);
    if (!found.zero_point) return std::nullopt;
  }
  for (const Id parameter : {found.scale, found.zero_point}) {
    if (!parameter || is_single(rewriter.type(*parameter))) continue;
    if (!is_column_of(rewriter.type(*parameter), rewriter.type(id))) return std::nullopt;
    found.is_by_rows = true;
  }
  return found;
}

std::optional<Dequantized> dequantized(PatternMatcher& pattern, ValueId id) {
  Rewriter& rewriter = pattern.rewriter;
  const auto of = [&](const Node* node, size_t scale, size_t zero_point) {
    Dequantized found{pattern.operand(node), pattern.operand(node, scale),
                      pattern.operand(node, zero_point)};
    found.is_by_rows = found.scale && !is_single(rewriter.type(*found.scale));
    return found;
  };
  if (const Node* node = pattern.match(id, {kDequantizePerTensor})) {
    const std::optional<double> scale = pattern.number(node, DequantizePerTensor::kScale);
    const std::optional<double> zero_point = pattern.number(node, DequantizePerTensor::kZeroPoint);
    if (!scale || !zero_point || std::abs(*zero_point) > kLargestZeroPoint) return std::nullopt;
    const auto add = [&](double value, DType dtype) {
      return constant_argument(rewriter, single(value, dtype)).values[0];
    };
    return Dequantized{pattern.operand(node), add(*scale, DType::Float32),
                       add(*zero_point, DType::Int32)};
  }
  if (const Node* node = pattern.match(id, {"quantized_decomposed::dequantize_per_tensor.tensor"}))
    return of(node, DequantizePerTensor::kScale, DequantizePerTensor::kZeroPoint);
  if (const Node* node = pattern.match(id, {"quantized_decomposed::dequantize_per_token"})) {
    using Op = schema::quantized_decomposed_dequantize_per_token;
    const Dequantized found = of(node, Op::kScales, Op::kZeroPoints);
    const auto fits = [&](Id part) {
      return part && is_column_of(rewriter.type(*part), rewriter.type(id));
    };
    return fits(found.scale) && fits(found.zero_point) ? std::optional(found) : std::nullopt;
  }
  if (const Node* node = pattern.match(id, {"torchao::dequantize_affine"})) {
    using Op = schema::torchao_dequantize_affine;
    const Dequantized found = of(node, Op::kScale, Op::kZeroPoint);
    const bool fits = !found.is_by_rows || has_rows_for_blocks(rewriter, *node);
    return fits ? std::optional(found) : std::nullopt;
  }
  return spelled_out(pattern, id);
}

}  // namespace

std::optional<QuantizedOperand> quantized_input(Rewriter& rewriter, ValueId id, bool by_rows) {
  PatternMatcher pattern(rewriter);
  const TensorType& type = rewriter.type(id);
  const Node* reshape = rewriter.fusable_producer(id, {"aten::reshape"});
  const ValueId source = pattern.before_reshapes(id).value_or(id);
  if (reshape != nullptr &&
      (!have_same_last_size(rewriter.type(source), type) || !type.is_fixed(-1)))
    return std::nullopt;
  const std::optional<Dequantized> found = dequantized(pattern, source);
  if (!found || !found->values || !found->scale || (found->is_by_rows && !by_rows))
    return std::nullopt;
  const TensorType& bytes = rewriter.type(*found->values);
  if (!is_byte(bytes.dtype) || !bytes.has_shape_of(rewriter.type(source)) ||
      !is_float(rewriter.type(*found->scale).dtype) ||
      (found->zero_point && !are_zero_points(pattern, *found->zero_point)))
    return std::nullopt;
  return QuantizedOperand{
      as_argument(reshape == nullptr ? *found->values
                                     : with_rows_of(rewriter, *found->values, *reshape)),
      as_argument(*found->scale),
      found->zero_point ? as_argument(*found->zero_point) : rewriter.graph.literal({}),
      std::move(pattern.matched)};
}

}  // namespace opmux::program
