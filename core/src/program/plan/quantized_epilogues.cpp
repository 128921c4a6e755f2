// What follows a quantised layer: its residual, its activation, and the quantisation of its result.
// Sums and average pools of dequantised values become such layers too.
#include <algorithm>
#include <cmath>

#include "program/plan/passes.hpp"
#include "program/plan/quantized.hpp"

namespace opmux::program {
namespace {

using Id = PatternMatcher::Id;
using Add = schema::opmux_quantized_add;

constexpr std::string_view kQuantizedAdd = "opmux::quantized_add";
constexpr std::string_view kQuantizedPool = "opmux::quantized_avg_pool2d";

/// A fused op whose result one node alone reads. The four ops have the same names for the arguments
/// of their epilogues, at different positions.
class Layer {
 public:
  Layer(Rewriter& rewriter, Id id)
      : rewriter_(rewriter),
        node_(rewriter.single_use_producer(
            id, {kQuantizedLinear, kQuantizedConvolution, kQuantizedAdd, kQuantizedPool})) {
    if (node_ != nullptr) arguments_ = node_->arguments;
  }
  /// For a node that is not in the graph yet.
  Layer(Rewriter& rewriter, const Node& node)
      : rewriter_(rewriter), node_(&node), arguments_(node.arguments) {}

  bool exists() const { return node_ != nullptr; }
  /// Whether the op has this argument, and the call does not give it.
  bool is_free(std::string_view name) const {
    return exists() && node_->op->schema.index_of(name) >= 0 &&
           arguments_[position(name)].values.empty();
  }
  const Value* constant(std::string_view name) const {
    return rewriter_.graph.constant(*node_, position(name));
  }
  void set(std::string_view name, Argument argument) {
    arguments_[position(name)] = std::move(argument);
  }
  void set(std::string_view name, Value value) {
    set(name, rewriter_.graph.literal(std::move(value)));
  }
  bool take_place_of(Node& node, MatchedNodes matched = {}) {
    matched.insert(matched.begin(), node_);
    return rewriter_.try_fuse(node, matched, node_->op->name(), arguments_);
  }

 private:
  size_t position(std::string_view name) const {
    return static_cast<size_t>(node_->op->schema.index_of(name));
  }

  Rewriter& rewriter_;
  const Node* node_;
  std::vector<Argument> arguments_;
};

/// The arguments of a quantized_add that gives floats.
std::vector<Argument> sum_of(Graph& graph, const StaticQuantization& a,
                             const StaticQuantization& b) {
  return named_arguments({{Add::kInput, as_argument(a.input)},
                          {Add::kInputScale, graph.literal(a.scale)},
                          {Add::kInputZeroPoint, graph.literal(a.zero_point)},
                          {Add::kOther, as_argument(b.input)},
                          {Add::kOtherScale, graph.literal(b.scale)},
                          {Add::kOtherZeroPoint, graph.literal(b.zero_point)},
                          {Add::kOutDtype, graph.literal(DType::Float32)}});
}

bool fuse_sum_of_bytes(Rewriter& rewriter, Node& sum) {
  const auto a = static_dequantization(rewriter, rewriter.tensor_argument(sum, schema::kSelf));
  const auto b = static_dequantization(rewriter, rewriter.tensor_argument(sum, schema::kOther));
  return a && b && rewriter.type(a->input).dtype == rewriter.type(b->input).dtype &&
         rewriter.try_fuse(sum, {&sum, a->node, b->node}, kQuantizedAdd,
                           sum_of(rewriter.graph, *a, *b));
}

void fuse_sum(Rewriter& rewriter, Node& sum) {
  const auto is_whole = [&](size_t side) {
    const Id id = rewriter.tensor_argument(sum, side);
    return id && rewriter.type(*id).has_dtype_and_shape_of(rewriter.type(sum.result()));
  };
  if (!rewriter.graph.argument_equals(sum, schema::add_Tensor::kAlpha, 1) ||
      !std::ranges::all_of(kBinaryOperands, is_whole) || fuse_sum_of_bytes(rewriter, sum))
    return;
  for (const size_t side : kBinaryOperands) {
    Layer layer(rewriter, rewriter.tensor_argument(sum, side));
    if (!layer.is_free("residual") || !layer.is_free("activation")) continue;
    MatchedNodes matched;
    layer.set("residual", sum.arguments[other_operand(side)]);
    if (const auto bytes =
            static_dequantization(rewriter, rewriter.tensor_argument(sum, other_operand(side)))) {
      layer.set("residual", as_argument(bytes->input));
      layer.set("residual_scale", Value(bytes->scale));
      layer.set("residual_zero_point", Value(bytes->zero_point));
      matched.push_back(bytes->node);
    }
    if (layer.take_place_of(sum, matched)) return;
  }
}

bool averages_whole_images(const Graph& graph, const Node& node) {
  if (node.is("aten::adaptive_avg_pool2d") || node.is("aten::_adaptive_avg_pool2d")) {
    const auto* size = graph.constant_as<Ints>(node, schema::adaptive_avg_pool2d::kOutputSize);
    return size != nullptr && *size == Ints{1, 1};
  }
  if (!node.is("aten::mean.dim") || !graph.argument_equals(node, schema::mean_dim::kKeepdim, true))
    return false;
  const auto* dims = graph.constant_as<Ints>(node, schema::mean_dim::kDim);
  const auto has = [&](int64_t dim) {
    return std::ranges::count(*dims, dim) + std::ranges::count(*dims, dim - 4) == 1;
  };
  return dims != nullptr && dims->size() == 2 && has(2) && has(3);
}

void fuse_average_pool(Rewriter& rewriter, Node& node) {
  using Plain = schema::avg_pool2d;
  using Pool = schema::opmux_quantized_avg_pool2d;
  Graph& graph = rewriter.graph;
  const bool has_windows =
      node.is("aten::avg_pool2d") && graph.argument_is_none(node, Plain::kDivisorOverride);
  if (!has_windows && !averages_whole_images(graph, node)) return;
  const auto bytes = static_dequantization(rewriter, rewriter.tensor_argument(node, schema::kSelf));
  if (!bytes || rewriter.type(bytes->input).rank() != 4) return;
  const auto window = [&](size_t position, Value of_whole_image) {
    if (!has_windows) return graph.literal(std::move(of_whole_image));
    const Value* fixed = graph.constant(node, position);
    return fixed != nullptr ? graph.literal(*fixed) : node.arguments[position];
  };
  rewriter.try_fuse(
      node, {&node, bytes->node}, kQuantizedPool,
      named_arguments({{Pool::kInput, as_argument(bytes->input)},
                       {Pool::kInputScale, graph.literal(bytes->scale)},
                       {Pool::kInputZeroPoint, graph.literal(bytes->zero_point)},
                       {Pool::kKernelSize, window(Plain::kKernelSize, Ints{})},
                       {Pool::kStride, window(Plain::kStride, Ints{})},
                       {Pool::kPadding, window(Plain::kPadding, Ints{0, 0})},
                       {Pool::kCeilMode, window(Plain::kCeilMode, false)},
                       {Pool::kCountIncludePad, window(Plain::kCountIncludePad, true)},
                       {Pool::kOutDtype, graph.literal(rewriter.type(node.result()).dtype)}}));
}

void fuse_float_epilogue(Rewriter& rewriter, Node& node) {
  if (!kLayerFloats.contains(rewriter.type(node.result()).dtype)) return;
  if (node.is("aten::add.Tensor")) return fuse_sum(rewriter, node);
  const char* activation = activation_of(rewriter, node);
  if (activation == nullptr && !is_cast(node)) return fuse_average_pool(rewriter, node);
  const Id input = rewriter.tensor_argument(node, schema::kSelf);
  Layer layer(rewriter, input);
  if (!input || !layer.exists() || !is_float(rewriter.type(*input).dtype)) return;
  if (activation == nullptr) {
    // Decompositions compute a 16-bit activation between two casts.
    layer.set("out_dtype", Value(rewriter.type(node.result()).dtype));
    layer.take_place_of(node);
    return;
  }
  if (!layer.is_free("activation")) return;
  layer.set("activation", Value(activation));
  layer.take_place_of(node);
}

/// The limits to which relu, hardtanh or clamp keeps a value.
struct Limits {
  float low = -HUGE_VALF;
  float high = HUGE_VALF;
};

/// Moves `id` to the input of the node that clamps it, if there is one.
Limits match_clamp(PatternMatcher& pattern, ValueId& id) {
  const Rewriter& rewriter = pattern.rewriter;
  const Node* node = rewriter.single_use_producer(
      id, {"aten::relu", "aten::relu6", "aten::hardtanh", "aten::clamp"});
  const Id input = pattern.operand(node);
  if (!input || rewriter.type(*input).dtype != DType::Float32) return {};
  Limits limits{0, node->is("aten::relu6") ? 6 : HUGE_VALF};
  if (node->is("aten::hardtanh") || node->is("aten::clamp")) {
    static_assert(schema::hardtanh::kMinVal == schema::clamp::kMin &&
                  schema::hardtanh::kMaxVal == schema::clamp::kMax);
    const auto limit = [&](size_t position, double of_none) {
      return static_cast<float>(rewriter.graph.argument_is_none(*node, position)
                                    ? of_none
                                    : pattern.number(node, position).value_or(NAN));
    };
    limits = {limit(schema::clamp::kMin, -HUGE_VAL), limit(schema::clamp::kMax, HUGE_VAL)};
    if (!(limits.low <= limits.high)) return {};
  }
  pattern.matched.push_back(node);
  id = *input;
  return limits;
}

/// A quantisation, and the clamp before it if there is one.
struct Rounding {
  StaticQuantization to;
  ValueId floats;
  Limits limits;
  MatchedNodes matched;

  int64_t of(float value) const { return to.quantize(std::clamp(value, limits.low, limits.high)); }

  /// Makes it the layer's own. Quantising keeps the order of values, so a clamp is a narrower
  /// range.
  bool fuse_into(Layer& layer, const Rewriter& rewriter, Node& node) const {
    layer.set("out_dtype", Value(rewriter.type(node.result()).dtype));
    layer.set("output_scale", Value(to.scale));
    layer.set("output_zero_point", Value(to.zero_point));
    layer.set("output_range", Value(Ints{of(-HUGE_VALF), of(HUGE_VALF)}));
    return layer.take_place_of(node, matched);
  }
};

/// Replaces a round trip through floats that only clamps its bytes to these limits.
void clamp_bytes(Rewriter& rewriter, Node& node, const Rounding& rounding,
                 const StaticQuantization& from, int64_t low, int64_t high) {
  const GraphAnalysis& analysis = rewriter.analysis;
  if (low == from.lowest && high == from.highest) {
    if (analysis.is_fusable(node) && !analysis.is_written(node.result()) &&
        !analysis.is_written(from.input) && !analysis.escapes(node.result()))
      rewriter.replace_result_with(from.input);
    return;
  }
  Layer layer(rewriter, analysis.use_count(rounding.floats) == 1 ? Id(from.input) : std::nullopt);
  const Ints* range = layer.exists() ? layer.constant("output_range")->get_if<Ints>() : nullptr;
  // A NaN gives the byte 0 whatever the range, which the round trip would then clamp.
  if (range != nullptr && range->size() == 2 &&
      ((low <= 0 && high >= 0) || is_always_finite(rewriter, from.input))) {
    layer.set("output_range", Value(Ints{std::clamp(range->front(), low, high),
                                         std::clamp(range->back(), low, high)}));
    if (layer.take_place_of(node, rounding.matched)) return;
  }
  rewriter.try_fuse(node, rounding.matched, "aten::clamp",
                    named_arguments({{schema::clamp::kSelf, as_argument(from.input)},
                                     {schema::clamp::kMin, rewriter.graph.literal(low)},
                                     {schema::clamp::kMax, rewriter.graph.literal(high)}}));
}

/// Dequantising, clamping and quantising again is often one clamp of the bytes, or nothing at all,
/// which trying all 256 of them shows. Otherwise it is a quantized_add of nothing, which at least
/// writes no floats.
void shorten_round_trip(Rewriter& rewriter, Node& node, Rounding rounding) {
  const auto from = static_dequantization(rewriter, rounding.floats);
  if (!from) return;
  rounding.matched.push_back(from->node);
  const int64_t low = rounding.of(from->dequantize(from->lowest));
  const int64_t high = rounding.of(from->dequantize(from->highest));
  bool only_clamps = rewriter.type(from->input).dtype == rewriter.type(node.result()).dtype;
  for (int64_t byte = from->lowest; only_clamps && byte <= from->highest; ++byte)
    only_clamps = rounding.of(from->dequantize(byte)) == std::clamp(byte, low, high);
  if (only_clamps) return clamp_bytes(rewriter, node, rounding, *from, low, high);

  StaticQuantization nothing = *from;
  nothing.scale = 0;
  Node sum{.module = node.module};
  sum.become(kQuantizedAdd, sum_of(rewriter.graph, *from, nothing));
  Layer layer(rewriter, sum);
  rounding.fuse_into(layer, rewriter, node);
}

void fuse_quantization(Rewriter& rewriter, Node& node) {
  const std::optional<StaticQuantization> to = static_quantization(rewriter, node);
  if (!to) return;
  PatternMatcher pattern(rewriter);
  ValueId floats = to->input;
  const Limits limits = match_clamp(pattern, floats);
  const Rounding rounding{*to, floats, limits, pattern.matched};
  Layer layer(rewriter, floats);
  if (layer.exists()) {
    rounding.fuse_into(layer, rewriter, node);
  } else {
    shorten_round_trip(rewriter, node, rounding);
  }
}

}  // namespace

bool is_always_finite(const Rewriter& rewriter, ValueId id) {
  const Node* node = rewriter.analysis.producer(id);
  if (node == nullptr || node->kind != Node::Kind::Op || rewriter.analysis.is_written(id) ||
      !(node->target.starts_with("opmux::quantized_") || node->is(kDequantizePerTensor)))
    return false;
  // Sums of products of bytes and of such numbers cannot overflow.
  const auto is_small = [](double number) { return std::abs(number) < 0x1p30; };
  return std::ranges::all_of(inputs_of(*node), [&](ValueId input) {
    const TensorType* type = rewriter.graph.type_of(input);
    if (type != nullptr && is_byte(type->dtype)) return true;
    const Value* value = rewriter.graph.constant(input);
    if (value == nullptr) return false;
    if (const auto* number = value->get_if<Scalar>()) return is_small(number->to<double>());
    return type == nullptr || (!is_quantized_dtype(type->dtype) &&
                               std::ranges::all_of(elements_of(value->tensor()), is_small));
  });
}

void fuse_quantized_epilogues(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, fuse_float_epilogue);
  Rewriter::apply(graph, target, quantize_early);
  share_quantization(graph, target);
  Rewriter::apply(graph, target, fuse_quantization);
}

}  // namespace opmux::program
