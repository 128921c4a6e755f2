// A linear layer or a convolution, with the residual and the activation that follow it.
#include "program/plan/layers.hpp"
#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

constexpr std::string_view kLinear = "opmux::fused_linear";
constexpr std::string_view kConvolution = "opmux::fused_convolution";

using FusedLinear = schema::opmux_fused_linear;
using FusedConvolution = schema::opmux_fused_convolution;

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
  void set(size_t position, Argument argument) {
    if (arguments.size() <= position) arguments.resize(position + 1);
    arguments[position] = std::move(argument);
  }
};

/// An mm or addmm, alone or between the reshapes that flatten its rows.
std::optional<Layer> decomposed_linear(Rewriter& rewriter, ValueId id) {
  const Node* unflatten = rewriter.single_use_producer(id, {"aten::reshape"});
  const Node* product = rewriter.single_use_producer(
      unflatten == nullptr ? id : rewriter.tensor_argument(*unflatten, schema::kSelf),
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
        !have_the_same_rows(rewriter.type(*unflattened), rewriter.type(id)))
      return std::nullopt;
    input = unflattened;
  }
  const ValueId transposed_weight =
      rewriter.insert_node("aten::t", {as_argument(*weight)}, rewriter.type(*weight).transposed());
  return Layer{kLinear,
               named_arguments({{FusedLinear::kInput, as_argument(*input)},
                                {FusedLinear::kWeight, as_argument(transposed_weight)},
                                {FusedLinear::kBias,
                                 adds ? product->arguments[schema::addmm::kSelf] : Argument()}}),
               {product}};
}

std::optional<Layer> layer_of(Rewriter& rewriter, std::optional<ValueId> id) {
  if (!id || !is_float(rewriter.type(*id).dtype)) return std::nullopt;
  if (const Node* fused = rewriter.single_use_producer(id, {kLinear, kConvolution})) {
    Layer layer{fused->op->name(), fused->arguments, {fused}};
    const auto* activation =
        rewriter.graph.constant_as<std::string>(*fused, layer.activation_position());
    if (activation == nullptr || *activation != "none") return std::nullopt;
    layer.has_residual = !rewriter.graph.argument_is_none(*fused, layer.residual_position());
    return layer;
  }
  if (const Node* linear = rewriter.single_use_producer(id, {"aten::linear"})) {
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
  if (const Node* conv = rewriter.single_use_producer(id, {"aten::convolution"})) {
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
  return decomposed_linear(rewriter, *id);
}

void fuse_residual(Rewriter& rewriter, Node& sum) {
  if (!sum.is("aten::add.Tensor") ||
      !rewriter.graph.argument_equals(sum, schema::add_Tensor::kAlpha, 1))
    return;
  for (const size_t side : kBinaryOperands) {
    const std::optional<ValueId> layer_result = rewriter.tensor_argument(sum, side);
    const std::optional<ValueId> residual = rewriter.tensor_argument(sum, other_operand(side));
    if (!layer_result || !residual ||
        !rewriter.type(*layer_result).has_dtype_and_shape_of(rewriter.type(*residual)))
      return;
    std::optional<Layer> layer = layer_of(rewriter, layer_result);
    if (!layer || layer->has_residual) continue;
    layer->set(layer->residual_position(), as_argument(*residual));
    if (rewriter.try_fuse(sum, layer->matched, layer->op, layer->arguments)) return;
  }
}

void fuse_epilogue(Rewriter& rewriter, Node& node) {
  const char* activation = activation_of(rewriter, node);
  if (activation == nullptr) return fuse_residual(rewriter, node);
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

}  // namespace opmux::program
