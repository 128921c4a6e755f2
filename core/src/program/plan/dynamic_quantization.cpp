// The quantisation of activations with scales that each run chooses.
#include <algorithm>
#include <cmath>

#include "program/plan/passes.hpp"
#include "program/plan/quantized.hpp"

namespace opmux::program {
namespace {

using Id = PatternMatcher::Id;
using Choose = schema::torchao_choose_qparams_affine;
using Quantize = schema::torchao_quantize_affine;

/// `clamp(round(input * (1 / scale)) + zero_point, lowest, highest)`, with parameters for each row.
struct RowQuantization {
  ValueId input;
  ValueId scale;
  ValueId zero_point;
  double lowest;
  double highest;
};

std::optional<RowQuantization> match_quantization(PatternMatcher& pattern, const Node& cast) {
  const Rewriter& rewriter = pattern.rewriter;
  const Node* clamp = pattern.match(pattern.operand(&cast), {"aten::clamp"});
  const Node* sum = pattern.match_add(pattern.operand(clamp));
  const Node* product =
      pattern.match_mul(pattern.operand(pattern.match(pattern.operand(sum), {"aten::round"})));
  const Node* by_one = pattern.match_mul(pattern.operand(product, schema::kOther));
  const Id scale = pattern.operand(pattern.match(pattern.operand(by_one), {"aten::reciprocal"}));
  const Id input = pattern.operand(product);
  const Id zero_point = pattern.operand(sum, schema::kOther);
  const std::optional<double> lowest = pattern.number(clamp, schema::clamp::kMin);
  const std::optional<double> highest = pattern.number(clamp, schema::clamp::kMax);
  if (!scale || !input || !zero_point || !lowest || !highest ||
      pattern.number(by_one, schema::kOther) != 1 || *lowest != std::trunc(*lowest) ||
      *highest != std::trunc(*highest) || std::max(-*lowest, *highest) > UINT8_MAX ||
      *lowest > *highest)
    return std::nullopt;
  const TensorType& rows = rewriter.type(*input);
  if (!is_column_of(rewriter.type(*scale), rows) ||
      !is_column_of(rewriter.type(*zero_point), rows) || !rows.is_fixed(-1) || rows.size(-1) < 2 ||
      !is_float(rewriter.type(*scale).dtype) || !is_integral(rewriter.type(*zero_point).dtype))
    return std::nullopt;
  return RowQuantization{*input, *scale, *zero_point, *lowest, *highest};
}

/// Matches how torchao chooses the parameters of a RowQuantization.
class ChoiceMatcher : public PatternMatcher {
 public:
  ChoiceMatcher(Rewriter& on, const RowQuantization& rows) : PatternMatcher(on), rows_(rows) {}

  /// "SYMMETRIC" or "ASYMMETRIC". Null if the two were chosen otherwise.
  const char* mapping(ValueId scale, ValueId zero_point) {
    const Node* floored = match(before_cast(scale), {"aten::clamp"});
    const Node* quotient = match(operand(floored), {"aten::div.Tensor"});
    const std::optional<double> floor = number(floored, schema::clamp::kMin);
    if (quotient == nullptr || !floor ||
        !rewriter.graph.argument_is_none(*floored, schema::clamp::kMax))
      return nullptr;
    eps = *floor;
    const Id points = before_cast(zero_point);
    const double steps = rows_.highest - rows_.lowest;
    if (const Node* range = match_sub(operand(quotient))) {
      const Id low = operand(range, schema::kOther);
      const bool fits = number(quotient, schema::kOther) == steps && is_low(low) &&
                        is_high(operand(range)) && is_offset(points, low, floored->result());
      return fits ? "ASYMMETRIC" : nullptr;
    }
    const Node* magnitude = match(operand(quotient), {"aten::maximum"});
    const bool fits = number(quotient, schema::kOther) == steps / 2 &&
                      is_low(operand(match(operand(magnitude), {"aten::neg"}))) &&
                      is_high(operand(magnitude, schema::kOther)) &&
                      is_filled(points, std::trunc((rows_.highest + rows_.lowest + 1) / 2));
    return fits ? "SYMMETRIC" : nullptr;
  }

  double eps = 0;

 private:
  Id before_cast(ValueId id) {
    const Node* cast = match_cast(id);
    return cast == nullptr ? id : before_reshapes(operand(cast));
  }

  bool is_filled(Id id, double value) {
    return number(match(id, {"aten::full_like"}), schema::full_like::kFillValue) == value;
  }

  /// Whether `id` is the extreme of each row and of 0.
  bool is_extreme(Id id, std::string_view of_two, std::string_view of_row) {
    const Node* with_zero = match(id, {of_two});
    const Node* extreme = match(operand(with_zero), {of_row});
    const Id zeros = operand(with_zero, schema::kOther);
    if (operand(extreme) != rows_.input || !zeros || !is_filled(zeros, 0)) return false;
    const TensorType& input = rewriter.type(rows_.input);
    const TensorType& type = rewriter.type(extreme->result());
    const auto* dims = rewriter.graph.constant_as<Ints>(*extreme, schema::amin::kDim);
    if (!keepdim_) keepdim_ = type.rank() == input.rank();
    return dims != nullptr && (*dims == Ints{-1} || *dims == Ints{input.rank() - 1}) &&
           keepdim_ == (type.rank() == input.rank()) &&
           rewriter.type(*zeros).has_dtype_and_shape_of(type);
  }
  bool is_low(Id id) { return is_extreme(id, "aten::minimum", "aten::amin"); }
  bool is_high(Id id) { return is_extreme(id, "aten::maximum", "aten::amax"); }

  /// `clamp(lowest - round(low / scale), lowest, highest)`.
  bool is_offset(Id id, Id low, ValueId scale) {
    const Node* clamp = match(id, {"aten::clamp"});
    const Node* difference = match_sub(operand(clamp));
    const Node* round = match(operand(difference, schema::kOther), {"aten::round"});
    const Node* quotient = match(operand(round), {"aten::div.Tensor"});
    return quotient != nullptr && operand(quotient) == low &&
           operand(quotient, schema::kOther) == scale &&
           number(difference, schema::kSelf) == rows_.lowest &&
           number(clamp, schema::clamp::kMin) == rows_.lowest &&
           number(clamp, schema::clamp::kMax) == rows_.highest;
  }

  const RowQuantization& rows_;
  std::optional<bool> keepdim_;
};

Ints block_of_one_row(const TensorType& rows) {
  Ints block(rows.sizes.size(), 1);
  block.back() = rows.size(-1);
  return block;
}

/// Gives `rows`, and all later nodes, the results of a choose_qparams_affine if that is what they
/// are.
void recover_choice(Rewriter& rewriter, RowQuantization& rows, DType bytes) {
  ChoiceMatcher matcher(rewriter, rows);
  const ValueId scale = matcher.before_reshapes(rows.scale).value_or(rows.scale);
  const ValueId zero_point = matcher.before_reshapes(rows.zero_point).value_or(rows.zero_point);
  const char* mapping = matcher.mapping(scale, zero_point);
  const TensorType& input = rewriter.type(rows.input);
  const TensorType& scales = rewriter.type(scale);
  const TensorType& zero_points = rewriter.type(zero_point);
  const bool keepdim = is_column_of(scales, input);
  TensorType column = scales;
  column.sizes.push_back(1);
  column.symbolic_sizes.emplace_back();
  if (mapping == nullptr || !scales.has_shape_of(zero_points) ||
      !(keepdim || is_column_of(column, input)) || rewriter.analysis.is_written(scale) ||
      rewriter.analysis.is_written(zero_point))
    return;
  Graph& graph = rewriter.graph;
  const ValueIds chosen = rewriter.try_insert(
      matcher.matched, "torchao::choose_qparams_affine",
      named_arguments({{Choose::kInput, as_argument(rows.input)},
                       {Choose::kMappingType, graph.literal(mapping)},
                       {Choose::kBlockSize, graph.literal(block_of_one_row(input))},
                       {Choose::kTargetDtype, graph.literal(bytes)},
                       {Choose::kQuantMin, graph.literal(static_cast<int64_t>(rows.lowest))},
                       {Choose::kQuantMax, graph.literal(static_cast<int64_t>(rows.highest))},
                       {Choose::kEps, graph.literal(matcher.eps)},
                       {Choose::kScaleDtype, graph.literal(scales.dtype)},
                       {Choose::kZeroPointDtype, graph.literal(zero_points.dtype)},
                       {Choose::kKeepdim, graph.literal(keepdim)}}),
      {scales, zero_points});
  if (chosen.empty()) return;
  rewriter.replace_later_uses(scale, chosen[0]);
  rewriter.replace_later_uses(zero_point, chosen[1]);
  rows.scale = chosen[0];
  rows.zero_point = chosen[1];
}

void recover(Rewriter& rewriter, Node& cast) {
  const DType bytes = rewriter.type(cast.result()).dtype;
  if (!is_cast(cast) || !is_byte(bytes)) return;
  PatternMatcher pattern(rewriter);
  std::optional<RowQuantization> rows = match_quantization(pattern, cast);
  if (!rows) return;
  recover_choice(rewriter, *rows, bytes);
  Graph& graph = rewriter.graph;
  rewriter.try_fuse(
      cast, pattern.matched, "torchao::quantize_affine",
      named_arguments(
          {{Quantize::kInput, as_argument(rows->input)},
           {Quantize::kBlockSize, graph.literal(block_of_one_row(rewriter.type(rows->input)))},
           {Quantize::kScale, as_argument(rows->scale)},
           {Quantize::kZeroPoint, as_argument(rows->zero_point)},
           {Quantize::kOutputDtype, graph.literal(bytes)},
           {Quantize::kQuantMin, graph.literal(static_cast<int64_t>(rows->lowest))},
           {Quantize::kQuantMax, graph.literal(static_cast<int64_t>(rows->highest))}}));
}

bool quantizes(const Node& node) {
  const std::string_view name = node.target;
  return (name.starts_with("torchao::") || name.starts_with("quantized_decomposed::")) &&
         (name.find("::quantize_") != std::string::npos ||
          name.find("::choose_qparams") != std::string::npos);
}

}  // namespace

void recover_quantization(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, recover);
}

void share_quantization(Graph& graph, const Target& target) {
  merge_equal_nodes(graph, target, quantizes);
}

}  // namespace opmux::program
