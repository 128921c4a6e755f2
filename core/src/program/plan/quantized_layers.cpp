// Makes the quantised linear layers, convolutions and embeddings.
//
// Some recipes dequantise the operands of a product, and others scale its result. So a product
// first becomes a quantized_linear with the scales that came before it, or 1. That then takes in
// the casts, scales, reshapes and the bias that follow it, one node at a time.
#include <algorithm>
#include <set>

#include "program/plan/passes.hpp"
#include "program/plan/quantized.hpp"

namespace opmux::program {
namespace {

using Id = PatternMatcher::Id;
using Arguments = std::vector<Argument>;

/// A longer sum of products of bytes could wrap around in `_int_mm`, and would not in a fused op.
constexpr int64_t kLongestExactSum = 1 << 16;

/// `Op` is the view of `op`. `arguments` has all but the operands.
template <class Op>
bool try_layer(Rewriter& rewriter, Node& node, std::string_view op, const QuantizedOperand& input,
               const QuantizedOperand& weight, Arguments arguments) {
  arguments.resize(Op::kOutputRange + 1);
  arguments[Op::kInput] = input.values;
  arguments[Op::kInputScale] = input.scale;
  arguments[Op::kInputZeroPoint] = input.zero_point;
  arguments[Op::kWeight] = weight.values;
  arguments[Op::kWeightScale] = weight.scale;
  arguments[Op::kWeightZeroPoint] = weight.zero_point;
  arguments[Op::kOutDtype] = rewriter.graph.literal(rewriter.type(node.result()).dtype);
  MatchedNodes matched{&node};
  std::ranges::copy(input.matched, std::back_inserter(matched));
  std::ranges::copy(weight.matched, std::back_inserter(matched));
  return rewriter.try_fuse(node, matched, op, std::move(arguments));
}

/// The bytes of images that `id` dequantises and then pads with zeros. They get a padding of their
/// own, with the zero point.
std::optional<QuantizedOperand> padded_bytes(Rewriter& rewriter, ValueId id) {
  using Pad = schema::constant_pad_nd;
  const Node* pad = rewriter.fusable_producer(id, {"aten::constant_pad_nd"});
  if (pad == nullptr || !rewriter.graph.argument_equals(*pad, Pad::kValue, 0)) return std::nullopt;
  const auto from = static_dequantization(rewriter, rewriter.tensor_argument(*pad, Pad::kSelf));
  if (!from || from->zero_point < from->lowest || from->zero_point > from->highest)
    return std::nullopt;
  auto bytes = quantized_input(rewriter, from->node->result(), false);
  if (!bytes) return std::nullopt;
  TensorType type = rewriter.type(id);
  type.dtype = rewriter.type(from->input).dtype;
  const ValueIds padded = rewriter.try_insert(
      {pad}, "aten::constant_pad_nd",
      named_arguments({{Pad::kSelf, bytes->values},
                       {Pad::kPad, pad->arguments[Pad::kPad]},
                       {Pad::kValue, rewriter.graph.literal(from->zero_point)}}),
      {type});
  if (padded.empty()) return std::nullopt;
  bytes->values = as_argument(padded[0]);
  return bytes;
}

/// On the input's bytes if it has any, and else on its floats.
template <class Op>
void make_layer(Rewriter& rewriter, Node& node, std::string_view op, ValueId input,
                const QuantizedOperand& weight, const Arguments& arguments) {
  auto bytes = quantized_input(rewriter, input, op == kQuantizedLinear);
  if (!bytes) bytes = padded_bytes(rewriter, input);
  if (bytes && try_layer<Op>(rewriter, node, op, *bytes, weight, arguments)) return;
  const Argument none = rewriter.graph.literal({});
  try_layer<Op>(rewriter, node, op, {as_argument(input), none, none, {}}, weight, arguments);
}

/// The matrix that a decomposed matmul has repeated for a bmm.
Id repeated_matrix(const PatternMatcher& pattern, Id batch) {
  const Rewriter& rewriter = pattern.rewriter;
  const Id matrix =
      pattern.operand(rewriter.fusable_producer(pattern.before_reshapes(batch), {"aten::expand"}));
  if (!batch || !matrix) return std::nullopt;
  const TensorType& one = rewriter.type(*matrix);
  const TensorType& expanded = rewriter.type(pattern.before_reshapes(batch).value_or(*batch));
  const auto ends_in_it = [&](const TensorType& all) {
    return all.rank() >= 2 && all.has_size_of(-2, one, 0) && all.has_size_of(-1, one, 1);
  };
  return one.rank() == 2 && ends_in_it(expanded) && ends_in_it(rewriter.type(*batch)) ? matrix
                                                                                      : Id();
}

void fuse_product(Rewriter& rewriter, Node& node) {
  const PatternMatcher pattern(rewriter);
  Id input = pattern.operand(&node);
  Id matrix;
  Id bias;
  if (node.is("aten::linear")) {
    matrix = pattern.operand(&node, schema::linear::kWeight);
    bias = pattern.operand(&node, schema::linear::kBias);
  } else if (node.is("aten::addmm") && adds_a_bias(rewriter, node)) {
    bias = pattern.operand(&node, schema::addmm::kSelf);
    input = pattern.operand(&node, schema::addmm::kMat1);
    matrix = pattern.operand(&node, schema::addmm::kMat2);
  } else if (node.is("aten::mm") || node.is("aten::matmul")) {
    matrix = pattern.operand(&node, schema::kOther);
  } else if (node.is("aten::bmm")) {
    matrix = repeated_matrix(pattern, pattern.operand(&node, schema::bmm::kMat2));
  }
  if (!input || !matrix) return;
  if (bias && (rewriter.type(*bias).rank() != 1 ||
               !have_same_last_size(rewriter.type(*bias), rewriter.type(node.result()))))
    return;
  if (const auto weight = quantized_matrix(rewriter, matrix, !node.is("aten::linear"))) {
    make_layer<QuantizedLinear>(
        rewriter, node, kQuantizedLinear, *input, *weight,
        named_arguments({{QuantizedLinear::kBias, bias ? as_argument(*bias) : Argument()}}));
  }
}

void fuse_convolution(Rewriter& rewriter, Node& node) {
  using Plain = schema::convolution;
  using Fused = QuantizedConvolution;
  const Id input = rewriter.tensor_argument(node, Plain::kInput);
  if (!input || !rewriter.graph.argument_equals(node, Plain::kTransposed, false)) return;
  const auto weight = quantized_filters(rewriter, rewriter.tensor_argument(node, Plain::kWeight));
  if (!weight) return;
  const Arguments& given = node.arguments;
  make_layer<Fused>(rewriter, node, kQuantizedConvolution, *input, *weight,
                    named_arguments({{Fused::kBias, given_or_none(rewriter, given[Plain::kBias])},
                                     {Fused::kStride, given[Plain::kStride]},
                                     {Fused::kPadding, given[Plain::kPadding]},
                                     {Fused::kDilation, given[Plain::kDilation]},
                                     {Fused::kGroups, given[Plain::kGroups]}}));
}

/// The plugins that would run the nodes' calls. One of them is null if some call has no kernel.
std::set<const Plugin*> plugins_of(const Rewriter& rewriter, const MatchedNodes& nodes) {
  std::set<const Plugin*> plugins;
  for (const Node* node : nodes) {
    for (const RoutedCall& call : routed_calls(rewriter.graph, rewriter.target, *node))
      plugins.insert(call.route.kernels.empty() ? nullptr : call.route.kernels[0]->plugin);
  }
  return plugins;
}

void fuse_embedding(Rewriter& rewriter, Node& node) {
  using Plain = schema::embedding;
  using Fused = schema::opmux_quantized_embedding;
  constexpr std::string_view kOp = "opmux::quantized_embedding";
  auto table = quantized_matrix(rewriter, rewriter.tensor_argument(node, Plain::kWeight), false);
  if (!table || !rewriter.analysis.is_fusable(node)) return;
  table->matched.insert(table->matched.begin(), &node);
  const Arguments arguments = named_arguments(
      {{Fused::kWeight, table->values},
       {Fused::kWeightScale, table->scale},
       {Fused::kWeightZeroPoint, table->zero_point},
       {Fused::kIndices, node.arguments[Plain::kIndices]},
       {Fused::kOutDtype, rewriter.graph.literal(rewriter.type(node.result()).dtype)}});
  if (rewriter.try_fuse(node, table->matched, kOp, arguments)) return;
  // Even the op's parts dequantise only the rows that are looked up, and not the whole table. They
  // will do if no plugin is left without its share of the work.
  Node by_parts = node;
  by_parts.become(kOp, arguments);
  const std::set<const Plugin*> plugins = plugins_of(rewriter, {&by_parts});
  if (!plugins.empty() && !plugins.contains(nullptr) &&
      std::ranges::includes(plugins, plugins_of(rewriter, table->matched)))
    node = std::move(by_parts);
}

/// Whether `id` has the sums of the rows of `weight`, a constant [N, K], in at least 32 bits.
bool has_row_sums(PatternMatcher& pattern, Id id, const Argument& weight) {
  using Sum = schema::sum_dim_IntList;
  const Rewriter& rewriter = pattern.rewriter;
  const Node* sum = pattern.match(id, {"aten::sum.dim_IntList"});
  const Tensor* summed = constant_of(rewriter, pattern.operand(sum));
  const Tensor* rows = constant_of(rewriter, weight.values[0]);
  if (summed == nullptr || rows == nullptr || summed->rank() != 2 ||
      !(pattern.gives(sum, DType::Int32) || pattern.gives(sum, DType::Int64)))
    return false;
  const auto* dims = rewriter.graph.constant_as<Ints>(*sum, Sum::kDim);
  if (dims == nullptr || dims->size() != 1) return false;
  const TensorType given = TensorType::of(*summed);
  const TensorType by_rows = dims->front() % 2 == 0 ? given.transposed() : given;
  return summed->data() == rows->data() && summed->dtype() == DType::Int8 &&
         rows->dtype() == DType::Int8 && rows->sizes() == IntList(by_rows.sizes) &&
         rows->strides() == IntList(by_rows.strides) && rewriter.type(sum->result()).rank() > 0 &&
         rewriter.type(sum->result()).size(-1) == rows->sizes()[0];
}

/// A cast to floats of `_int_mm(a, b)`, or of `_int_mm(uint8(a + 128), b) - 128 * sum(b)`, which is
/// how torchao computes the same on processors that multiply unsigned bytes by signed ones.
bool fuse_integer_product(Rewriter& rewriter, Node& cast) {
  PatternMatcher pattern(rewriter);
  const Node* corrected = pattern.match_sub(pattern.operand(&cast));
  const Node* product =
      pattern.match(pattern.operand(corrected == nullptr ? &cast : corrected), {"aten::_int_mm"});
  Id input = pattern.operand(product);
  if (!input || rewriter.type(*input).rank() != 2 ||
      rewriter.type(*input).size(-1) > kLongestExactSum)
    return false;
  const auto weight = quantized_matrix(rewriter, pattern.operand(product, schema::kOther), true);
  if (!weight) return false;
  if (corrected != nullptr) {
    const Node* correction = pattern.match_mul(pattern.operand(corrected, schema::kOther));
    const Node* narrowed = pattern.match_cast(input);
    const Node* shifted = pattern.match_add(pattern.operand(narrowed));
    const Node* widened = pattern.match_cast(pattern.operand(shifted));
    input = pattern.operand(widened);
    if (!input || rewriter.type(*input).dtype != DType::Int8 ||
        !pattern.gives(widened, DType::Int32) || !pattern.gives(narrowed, DType::UInt8) ||
        pattern.number(shifted, schema::kOther) != 128 ||
        pattern.number(correction, schema::kOther) != 128 ||
        !pattern.gives(corrected, DType::Int32) ||
        !has_row_sums(pattern, pattern.operand(correction), weight->values))
      return false;
  }
  return try_layer<QuantizedLinear>(
      rewriter, cast, kQuantizedLinear,
      {as_argument(*input), constant_argument(rewriter, single(1, DType::Float32)),
       rewriter.graph.literal({}), pattern.matched},
      *weight, {});
}

/// A quantized_linear that may take in `node`, which alone reads its result.
class OpenLinear {
 public:
  OpenLinear(Rewriter& rewriter, Node& node, size_t side)
      : rewriter_(rewriter),
        node_(node),
        linear_(rewriter.single_use_producer(rewriter.tensor_argument(node, side),
                                             {kQuantizedLinear})) {
    if (linear_ != nullptr) arguments_ = linear_->arguments;
  }

  /// Whether there is one, and the node gives its shape.
  bool is_elementwise() const { return linear_ != nullptr && type().has_shape_of(result()); }
  const TensorType& type() const { return rewriter_.type(linear_->result()); }

  bool take_cast() { return is_elementwise() && has_integer_input() && commit(); }

  bool take_reshape() {
    if (linear_ == nullptr || !have_same_last_size(type(), result())) return false;
    Argument& input = arguments_[QuantizedLinear::kInput];
    input = as_argument(with_rows_of(rewriter_, input.values[0], node_));
    return commit();
  }

  bool take_bias(ValueId bias) {
    const TensorType& given = rewriter_.type(bias);
    if (!lacks(QuantizedLinear::kBias) || given.rank() != 1 || !is_float(given.dtype) ||
        !have_same_last_size(given, type()))
      return false;
    arguments_[QuantizedLinear::kBias] = as_argument(bias);
    return commit();
  }

  bool take_scale(ValueId scale) {
    const TensorType& given = rewriter_.type(scale);
    if (!lacks(QuantizedLinear::kBias) || !is_float(given.dtype)) return false;
    if (is_one(QuantizedLinear::kInputScale) && (is_single(given) || is_column_of(given, type()))) {
      arguments_[QuantizedLinear::kInputScale] = as_argument(scale);
      return commit();
    }
    const Tensor* row = constant_of(rewriter_, scale);
    if (row == nullptr || !is_one(QuantizedLinear::kWeightScale) ||
        !lacks(QuantizedLinear::kWeightZeroPoint) ||
        (row->numel() != 1 && (row->numel() != given.size(-1) || !row->is_contiguous())))
      return false;
    arguments_[QuantizedLinear::kWeightScale] = constant_argument(
        rewriter_, row->as_strided({row->numel(), 1}, {1, 1}, row->storage_offset()));
    return commit();
  }

  /// Takes in `- zero_point * input_scale * sum(weight)`.
  bool take_zero_point(Id correction) {
    if (!has_integer_input() || !is_one(QuantizedLinear::kWeightScale) ||
        !lacks(QuantizedLinear::kBias) || !lacks(QuantizedLinear::kInputZeroPoint) ||
        !lacks(QuantizedLinear::kWeightZeroPoint))
      return false;
    PatternMatcher pattern(rewriter_);
    const auto before_float_cast = [&](Id id) {
      const Node* cast = pattern.match_cast(id);
      const DType dtype = cast == nullptr ? DType::Bool : rewriter_.type(cast->result()).dtype;
      return is_float(dtype) && item_size(dtype) > 1 ? pattern.operand(cast) : id;
    };
    const Node* outer = pattern.match_mul(before_float_cast(correction));
    const Node* inner = pattern.match_mul(pattern.operand(outer));
    const Id zero_point = before_float_cast(pattern.operand(inner));
    const Id scale = pattern.operand(inner, schema::kOther);
    if (!zero_point || !scale || !is_byte(rewriter_.type(*zero_point).dtype) ||
        !is_float(rewriter_.type(inner->result()).dtype))
      return false;
    const TensorType& column = rewriter_.type(*zero_point);
    if (!(is_single(column) || is_column_of(column, type())) ||
        !column.has_shape_of(rewriter_.type(*scale)) || !is_input_scale(pattern, *scale) ||
        !has_row_sums(pattern, before_float_cast(pattern.operand(outer, schema::kOther)),
                      arguments_[QuantizedLinear::kWeight]))
      return false;
    arguments_[QuantizedLinear::kInputZeroPoint] = as_argument(*zero_point);
    return commit(pattern.matched);
  }

 private:
  const TensorType& result() const { return rewriter_.type(node_.result()); }
  bool lacks(size_t position) const { return rewriter_.graph.argument_is_none(*linear_, position); }
  bool has_integer_input() const { return !lacks(QuantizedLinear::kInputScale); }

  bool is_one(size_t position) const {
    const auto* scale = rewriter_.graph.constant_as<Tensor>(*linear_, position);
    return scale != nullptr && scale->numel() == 1 && scale->at(0) == 1;
  }

  bool is_input_scale(const PatternMatcher& pattern, ValueId id) const {
    const ValueId own = arguments_[QuantizedLinear::kInputScale].values[0];
    const Tensor* a = constant_of(rewriter_, id);
    const Tensor* b = constant_of(rewriter_, own);
    if (a != nullptr && b != nullptr) return elements_of(*a) == elements_of(*b);
    return pattern.before_reshapes(id) == pattern.before_reshapes(own) &&
           !rewriter_.analysis.is_written(id);
  }

  bool commit(MatchedNodes matched = {}) {
    arguments_[QuantizedLinear::kOutDtype] = rewriter_.graph.literal(result().dtype);
    matched.insert(matched.begin(), linear_);
    return rewriter_.try_fuse(node_, matched, kQuantizedLinear, arguments_);
  }

  Rewriter& rewriter_;
  Node& node_;
  const Node* linear_;
  Arguments arguments_;
};

void extend_by_arithmetic(Rewriter& rewriter, Node& node) {
  const bool scales = node.is("aten::mul.Tensor");
  const bool adds = node.is("aten::add.Tensor");
  if (!scales && !rewriter.graph.argument_equals(node, schema::add_Tensor::kAlpha, 1)) return;
  for (const size_t side : kBinaryOperands) {
    OpenLinear linear(rewriter, node, side);
    const Id other = rewriter.tensor_argument(node, other_operand(side));
    if (!linear.is_elementwise() || !other) continue;
    if (scales && linear.take_scale(*other)) return;
    if (adds && linear.take_bias(*other)) return;
    if (!scales && !adds && side == schema::kSelf && linear.take_zero_point(other)) return;
  }
}

void fuse_layer(Rewriter& rewriter, Node& node) {
  if (node.in_place || !kLayerFloats.contains(rewriter.type(node.result()).dtype)) return;
  if (node.is("aten::convolution")) {
    fuse_convolution(rewriter, node);
  } else if (node.is("aten::embedding")) {
    fuse_embedding(rewriter, node);
  } else if (node.is("aten::reshape")) {
    OpenLinear(rewriter, node, schema::kSelf).take_reshape();
  } else if (is_cast(node)) {
    if (!fuse_integer_product(rewriter, node))
      OpenLinear(rewriter, node, schema::kSelf).take_cast();
  } else if (node.is("aten::mul.Tensor") || node.is("aten::add.Tensor") ||
             node.is("aten::sub.Tensor")) {
    extend_by_arithmetic(rewriter, node);
  } else {
    fuse_product(rewriter, node);
  }
}

}  // namespace

void fuse_quantized_layers(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, fuse_layer);
}

}  // namespace opmux::program
