// A linear layer or a convolution, with what follows it: a bias, a residual and an activation, or
// else a chain of elementwise nodes.
#include "program/plan/epilogues.hpp"

#include <algorithm>
#include <opmux/sdk/fusion_schema.hpp>

#include "program/plan/attention.hpp"
#include "program/plan/layers.hpp"
#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

constexpr std::string_view kLinear = "opmux::fused_linear";
constexpr std::string_view kConvolution = "opmux::fused_convolution";

using FusedLinear = schema::opmux_fused_linear;
using FusedConvolution = schema::opmux_fused_convolution;

// The ops that take an expression have it, and its tensors, in the places of the activation and the
// residual.
static_assert(schema::opmux_linear_elementwise::kOthers == FusedLinear::kResidual &&
              schema::opmux_linear_elementwise::kExpression == FusedLinear::kActivation);
static_assert(schema::opmux_convolution_elementwise::kOthers == FusedConvolution::kResidual &&
              schema::opmux_convolution_elementwise::kExpression == FusedConvolution::kActivation);

/// On the CPU, a smaller result is still in the cache when the next node reads it.
constexpr int64_t kFewestElements = 64 << 10;

/// A call of one of the two fused ops, as far as it has been matched.
struct Layer {
  std::string_view op;
  std::vector<Argument> arguments;
  MatchedNodes matched;
  bool has_residual = false;

  size_t residual_position() const {
    return op == kLinear ? FusedLinear::kResidual : FusedConvolution::kResidual;
  }
  size_t activation_position() const {
    return op == kLinear ? FusedLinear::kActivation : FusedConvolution::kActivation;
  }
  bool lacks_linear_bias(const Graph& graph) const {
    if (op != kLinear) return false;
    const ValueIds& bias = arguments[FusedLinear::kBias].values;
    return bias.empty() || graph.type_of(bias[0]) == nullptr;
  }
  void set(size_t position, Argument argument) {
    if (arguments.size() <= position) arguments.resize(position + 1);
    arguments[position] = std::move(argument);
  }
};

/// The layer for a product with `matrix`, which is [K, N].
Layer linear_by(Rewriter& rewriter, const Node& product, ValueId input, ValueId matrix,
                const Argument& bias = {}) {
  const ValueId weight =
      rewriter.insert_node("aten::t", {as_argument(matrix)}, rewriter.type(matrix).transposed());
  return {kLinear,
          named_arguments({{FusedLinear::kInput, as_argument(input)},
                           {FusedLinear::kWeight, as_argument(weight)},
                           {FusedLinear::kBias, bias}}),
          {&product}};
}

/// The one matrix that the right operand of a bmm repeats. A linear layer is decomposed so if its
/// input is not contiguous.
std::optional<ValueId> repeated_matrix(Rewriter& rewriter, const Node& bmm) {
  const std::optional<ValueId> batch = rewriter.tensor_argument(bmm, schema::bmm::kMat2);
  if (!batch || rewriter.type(*batch).rank() != 3) return std::nullopt;
  if (const auto* folded = rewriter.graph.constant_as<Tensor>(bmm, schema::bmm::kMat2)) {
    if (folded->numel() == 0 || folded->strides()[0] != 0) return std::nullopt;
    return rewriter.graph.add_constant(folded->as_strided(
        folded->sizes().drop(1), folded->strides().drop(1), folded->storage_offset()));
  }
  const Node* expand = rewriter.fusable_producer(batch, {"aten::expand"});
  const std::optional<ValueId> matrix =
      expand == nullptr ? std::nullopt : rewriter.tensor_argument(*expand, schema::kSelf);
  const bool fits =
      matrix && have_same_last_two_dims(rewriter.type(*matrix), rewriter.type(*batch));
  return fits ? matrix : std::nullopt;
}

/// A matmul or a bmm whose right operand is one matrix.
std::optional<Layer> batched_linear(Rewriter& rewriter, const Node& product) {
  const std::optional<ValueId> input = rewriter.tensor_argument(product, schema::kSelf);
  const std::optional<ValueId> matrix =
      product.is("aten::bmm") ? repeated_matrix(rewriter, product)
                              : rewriter.tensor_argument(product, schema::matmul::kOther);
  if (!input || !matrix || rewriter.type(*matrix).rank() != 2) return std::nullopt;
  return linear_by(rewriter, product, *input, *matrix);
}

/// An mm or addmm, alone or between the reshapes that flatten its rows.
std::optional<Layer> decomposed_linear(Rewriter& rewriter, ValueId id) {
  const Node* unflatten = rewriter.fusable_producer(id, {"aten::reshape"});
  const Node* product =
      unflatten == nullptr
          ? rewriter.fusable_producer(id, {"aten::addmm", "aten::mm"})
          : rewriter.single_use_producer(rewriter.tensor_argument(*unflatten, schema::kSelf),
                                         {"aten::addmm", "aten::mm"});
  if (product == nullptr) return std::nullopt;
  const bool adds = product->is("aten::addmm");
  std::optional<ValueId> input =
      rewriter.tensor_argument(*product, adds ? schema::addmm::kMat1 : schema::mm::kSelf);
  const std::optional<ValueId> weight =
      rewriter.tensor_argument(*product, adds ? schema::addmm::kMat2 : schema::mm::kMat2);
  if (!input || !weight || rewriter.type(*weight).rank() != 2) return std::nullopt;
  if (adds && !adds_a_bias(rewriter, *product)) return std::nullopt;
  if (unflatten != nullptr) {
    const Node* flatten = rewriter.fusable_producer(input, {"aten::reshape"});
    const std::optional<ValueId> unflattened =
        flatten == nullptr ? std::nullopt : rewriter.tensor_argument(*flatten, schema::kSelf);
    if (!unflattened || !have_same_last_size(rewriter.type(*unflattened), rewriter.type(*input)) ||
        !have_same_rows(rewriter.type(*unflattened), rewriter.type(id)))
      return std::nullopt;
    input = unflattened;
  }
  return linear_by(rewriter, *product, *input, *weight,
                   adds ? product->arguments[schema::addmm::kSelf] : Argument());
}

/// The layer whose result is `id`, if that has no more uses than the caller takes in.
std::optional<Layer> layer_of(Rewriter& rewriter, std::optional<ValueId> id, int64_t uses = 1) {
  if (!id || !is_float(rewriter.type(*id).dtype) || rewriter.analysis.use_count(*id) != uses)
    return std::nullopt;
  if (const Node* fused = rewriter.fusable_producer(id, {kLinear, kConvolution})) {
    Layer layer{fused->op->name(), fused->arguments, {fused}};
    const auto* activation =
        rewriter.graph.constant_as<std::string>(*fused, layer.activation_position());
    if (activation == nullptr || *activation != "none") return std::nullopt;
    layer.has_residual = !rewriter.graph.argument_is_none(*fused, layer.residual_position());
    return layer;
  }
  if (const Node* linear = rewriter.fusable_producer(id, {"aten::linear"})) {
    using Linear = schema::linear;
    const std::optional<ValueId> weight = rewriter.tensor_argument(*linear, Linear::kWeight);
    const std::optional<ValueId> bias = rewriter.tensor_argument(*linear, Linear::kBias);
    if (!weight || rewriter.type(*weight).rank() != 2 || (bias && rewriter.type(*bias).rank() != 1))
      return std::nullopt;
    const std::vector<Argument>& given = linear->arguments;
    return Layer{kLinear,
                 named_arguments({{FusedLinear::kInput, given[Linear::kInput]},
                                  {FusedLinear::kWeight, given[Linear::kWeight]},
                                  {FusedLinear::kBias, given[Linear::kBias]}}),
                 {linear}};
  }
  if (const Node* conv = rewriter.fusable_producer(id, {"aten::convolution"})) {
    using Convolution = schema::convolution;
    if (!rewriter.graph.argument_equals(*conv, Convolution::kTransposed, false))
      return std::nullopt;
    const std::vector<Argument>& given = conv->arguments;
    return Layer{kConvolution,
                 named_arguments(
                     {{FusedConvolution::kInput, given[Convolution::kInput]},
                      {FusedConvolution::kWeight, given[Convolution::kWeight]},
                      {FusedConvolution::kBias, given_or_none(rewriter, given[Convolution::kBias])},
                      {FusedConvolution::kStride, given[Convolution::kStride]},
                      {FusedConvolution::kPadding, given[Convolution::kPadding]},
                      {FusedConvolution::kDilation, given[Convolution::kDilation]},
                      {FusedConvolution::kGroups, given[Convolution::kGroups]}}),
                 {conv}};
  }
  if (const Node* product = rewriter.fusable_producer(id, {"aten::matmul", "aten::bmm"}))
    return batched_linear(rewriter, *product);
  return decomposed_linear(rewriter, *id);
}

/// Takes in a sum with a residual, or with a linear layer's bias.
void fuse_sum(Rewriter& rewriter, Node& sum) {
  if (!sum.is("aten::add.Tensor") ||
      !rewriter.graph.argument_equals(sum, schema::add_Tensor::kAlpha, 1))
    return;
  for (const size_t side : kBinaryOperands) {
    const std::optional<ValueId> layer_result = rewriter.tensor_argument(sum, side);
    const std::optional<ValueId> added = rewriter.tensor_argument(sum, other_operand(side));
    if (!layer_result || !added) return;
    const TensorType& result = rewriter.type(*layer_result);
    const TensorType& term = rewriter.type(*added);
    const bool is_residual = term.has_shape_of(result);
    const bool is_bias = term.rank() == 1 && have_same_last_size(term, result);
    if (term.dtype != result.dtype || (!is_residual && !is_bias)) continue;
    std::optional<Layer> layer = layer_of(rewriter, layer_result);
    if (!layer || layer->has_residual ||
        (!is_residual && !layer->lacks_linear_bias(rewriter.graph)))
      continue;
    layer->set(is_residual ? layer->residual_position() : FusedLinear::kBias, as_argument(*added));
    if (rewriter.try_fuse(sum, layer->matched, layer->op, layer->arguments)) return;
  }
}

void fuse_epilogue(Rewriter& rewriter, Node& node) {
  const char* activation = activation_of(rewriter, node);
  if (activation == nullptr) return fuse_sum(rewriter, node);
  if (std::optional<Layer> layer =
          layer_of(rewriter, rewriter.tensor_argument(node, schema::kSelf))) {
    layer->set(layer->activation_position(), rewriter.graph.literal(activation));
    rewriter.try_fuse(node, layer->matched, layer->op, layer->arguments);
  }
}

}  // namespace

void fuse_epilogues(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, fuse_epilogue);
}

bool suits_an_epilogue(const Rewriter& rewriter, const Node& last, ValueId id) {
  const TensorType& result = rewriter.type(last.result());
  const TensorType& input = rewriter.type(id);
  if (!input.has_dtype_and_shape_of(result)) return false;
  double elements = 1;
  for (size_t dim = 0; dim < result.sizes.size(); ++dim) {
    if (result.sizes[dim] > 1 && result.strides[dim] != input.strides[dim]) return false;
    elements *= static_cast<double>(result.sizes[dim]);
  }
  return rewriter.target.device != nullptr || elements >= kFewestElements ||
         !result.has_fixed_shape();
}

bool try_fuse_with_layer(Rewriter& rewriter, Node& last, const ChainAfterLayer& chain) {
  std::optional<Layer> layer = layer_of(rewriter, chain.inputs.front(), chain.reads);
  // A bmm reads its batch where it lies, which a linear layer might have to copy.
  if (!layer || layer->has_residual || layer->matched.front()->is("aten::bmm")) return false;
  layer->set(layer->residual_position(), {{chain.inputs.begin() + 1, chain.inputs.end()}, true});
  layer->set(layer->activation_position(), rewriter.graph.literal(chain.expression));
  static_assert(FusedLinear::kBias == FusedConvolution::kBias);
  layer->set(FusedLinear::kBias, given_or_none(rewriter, layer->arguments[FusedLinear::kBias]));
  layer->matched.insert(layer->matched.end(), chain.earlier.begin(), chain.earlier.end());
  return rewriter.try_fuse(
      last, layer->matched,
      layer->op == kLinear ? "opmux::linear_elementwise" : "opmux::convolution_elementwise",
      layer->arguments);
}

}  // namespace opmux::program
