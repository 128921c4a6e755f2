// A depthwise convolution, with the padding and the pointwise convolution before it. The image
// between the two is the largest in a mobile network, and a kernel need never hold all of it.
#include <algorithm>
#include <opmux/sdk/fusion_schema.hpp>

#include "program/plan/layers.hpp"
#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

constexpr std::string_view kBlock = "opmux::depthwise_block";
constexpr std::string_view kPlain = "aten::convolution";
constexpr std::string_view kFused = "opmux::fused_convolution";

using DepthwiseBlock = schema::opmux_depthwise_block;
using Plain = schema::convolution;
using Fused = schema::opmux_fused_convolution;

// The two convolutions differ only from `transposed` on.
static_assert(Plain::kInput == Fused::kInput && Plain::kWeight == Fused::kWeight &&
              Plain::kBias == Fused::kBias && Plain::kStride == Fused::kStride &&
              Plain::kPadding == Fused::kPadding && Plain::kDilation == Fused::kDilation);

/// A convolution of images that is neither transposed nor dilated, and has no residual.
struct ImageConvolution {
  const Node* node;
  ValueId input;
  Ints filters;  ///< the weight's shape
  Ints stride;
  Ints padding;
  int64_t groups;
  std::string activation;
};

std::optional<ImageConvolution> image_convolution(const Rewriter& rewriter, const Node* node) {
  if (node == nullptr || !(node->is(kPlain) || node->is(kFused))) return std::nullopt;
  const Graph& graph = rewriter.graph;
  const bool is_fused = node->is(kFused);
  if (is_fused ? !graph.argument_is_none(*node, Fused::kResidual)
               : !graph.argument_equals(*node, Plain::kTransposed, false))
    return std::nullopt;
  const auto pair_at = [&](size_t index) {
    const auto* list = graph.constant_as<Ints>(*node, index);
    return list == nullptr || list->empty() || list->size() > 2 ? Ints()
                                                                : Ints{list->front(), list->back()};
  };
  const std::optional<ValueId> input = rewriter.tensor_argument(*node, Plain::kInput);
  const std::optional<ValueId> weight = rewriter.tensor_argument(*node, Plain::kWeight);
  const auto* groups = graph.constant_as<Scalar>(*node, is_fused ? Fused::kGroups : Plain::kGroups);
  const auto* activation =
      is_fused ? graph.constant_as<std::string>(*node, Fused::kActivation) : nullptr;
  if (!input || !weight || rewriter.type(*weight).rank() != 4 || groups == nullptr ||
      (is_fused && activation == nullptr) || pair_at(Plain::kDilation) != Ints{1, 1})
    return std::nullopt;
  ImageConvolution found{node,
                         *input,
                         {},
                         pair_at(Plain::kStride),
                         pair_at(Plain::kPadding),
                         groups->to<int64_t>(),
                         is_fused ? *activation : "none"};
  for (int64_t dim = 0; dim < 4; ++dim) {
    if (!rewriter.type(*weight).is_fixed(dim)) return std::nullopt;
    found.filters.push_back(rewriter.type(*weight).size(dim));
  }
  if (found.stride.empty() || found.padding.empty()) return std::nullopt;
  return found;
}

/// The filters of mobile networks, which a kernel of the block can be expected to have.
bool is_usual_depthwise(const ImageConvolution& conv) {
  const auto is_usual = [](int64_t size) { return size == 3 || size == 5 || size == 7; };
  return conv.groups > 1 && conv.filters[0] == conv.groups && conv.filters[1] == 1 &&
         is_usual(conv.filters[2]) && is_usual(conv.filters[3]) &&
         std::ranges::max(conv.stride) <= 2;
}

bool is_pointwise(const ImageConvolution& conv) {
  return conv.groups == 1 && conv.filters[2] == 1 && conv.filters[3] == 1 &&
         conv.stride == Ints{1, 1} && conv.padding == Ints{0, 0};
}

/// Goes back from `image` over one of `ops`, if that is what made it. Returns that node.
const Node* step_back(const Rewriter& rewriter, ValueId& image,
                      std::initializer_list<std::string_view> ops) {
  const Node* node = rewriter.single_use_producer(image, ops);
  const std::optional<ValueId> source =
      node == nullptr ? std::nullopt : rewriter.tensor_argument(*node, schema::kSelf);
  if (!source) return nullptr;
  image = *source;
  return node;
}

/// The amounts of a node that only puts zeros around images. Else null.
const Ints* zero_padding(const Graph& graph, const Node& pad) {
  const std::optional<size_t> fill = fill_position(graph, pad);
  if (!fill || (!graph.argument_is_none(pad, *fill) && !graph.argument_equals(pad, *fill, 0)))
    return nullptr;
  const auto* amounts = graph.constant_as<Ints>(pad, schema::pad::kPad);
  return amounts != nullptr && amounts->size() == 4 && std::ranges::min(*amounts) >= 0 ? amounts
                                                                                       : nullptr;
}

bool has_pixels(const TensorType& images) {
  return images.is_fixed(2) && images.is_fixed(3) && images.size(2) > 0 && images.size(3) > 0;
}

void fuse_block(Rewriter& rewriter, Node& node) {
  const std::optional<ImageConvolution> depthwise = image_convolution(rewriter, &node);
  if (!depthwise || !is_usual_depthwise(*depthwise)) return;
  Graph& graph = rewriter.graph;
  MatchedNodes matched;
  ValueId image = depthwise->input;
  step_back(rewriter, image, {"aten::contiguous"});

  const Ints& padding = depthwise->padding;
  Ints pad{padding[1], padding[1], padding[0], padding[0]};
  if (const Node* padded = step_back(rewriter, image, {"aten::constant_pad_nd", "aten::pad"})) {
    const Ints* amounts = zero_padding(graph, *padded);
    if (amounts == nullptr || rewriter.type(image).rank() != 4) return;
    std::ranges::transform(pad, *amounts, pad.begin(),
                           [](int64_t a, int64_t b) { return checked_add(a, b); });
    matched.push_back(padded);
  }

  ValueId sums = image;
  const Node* hardswish = step_back(rewriter, sums, {"aten::hardswish"});
  const std::optional<ImageConvolution> pointwise =
      image_convolution(rewriter, rewriter.single_use_producer(sums, {kPlain, kFused}));
  const bool expands = pointwise && is_pointwise(*pointwise) &&
                       (hardswish == nullptr || pointwise->activation == "none");
  // The block refuses an empty image, which the padding would have filled.
  if (!expands && (matched.empty() || !has_pixels(rewriter.type(image)))) return;

  std::vector<Argument> arguments = named_arguments(
      {{DepthwiseBlock::kInput, as_argument(expands ? pointwise->input : image)},
       {DepthwiseBlock::kWeight, node.arguments[Plain::kWeight]},
       {DepthwiseBlock::kBias, given_or_none(rewriter, node.arguments[Plain::kBias])},
       {DepthwiseBlock::kStride, graph.literal(depthwise->stride)},
       {DepthwiseBlock::kPad, graph.literal(pad)},
       {DepthwiseBlock::kActivation, graph.literal(depthwise->activation)},
       {DepthwiseBlock::kExpandActivation, graph.literal("none")}});
  if (expands) {
    const std::vector<Argument>& given = pointwise->node->arguments;
    arguments[DepthwiseBlock::kExpandWeight] = given[Plain::kWeight];
    arguments[DepthwiseBlock::kExpandBias] = given[Plain::kBias];
    arguments[DepthwiseBlock::kExpandActivation] =
        graph.literal(hardswish != nullptr ? "hardswish" : pointwise->activation);
    matched.insert(matched.begin(), pointwise->node);
    if (hardswish != nullptr) matched.push_back(hardswish);
  }
  rewriter.try_fuse(node, matched, kBlock, arguments);
}

/// A fused convolution lacks this activation, so no earlier pass has taken it.
void fuse_hardswish(Rewriter& rewriter, Node& node) {
  const Node* block =
      rewriter.single_use_producer(rewriter.tensor_argument(node, schema::kSelf), {kBlock});
  if (block == nullptr) return;
  const auto* activation =
      rewriter.graph.constant_as<std::string>(*block, DepthwiseBlock::kActivation);
  if (activation == nullptr || *activation != "none") return;
  std::vector<Argument> arguments = block->arguments;
  arguments[DepthwiseBlock::kActivation] = rewriter.graph.literal("hardswish");
  rewriter.try_fuse(node, {block}, kBlock, arguments);
}

}  // namespace

void fuse_depthwise_blocks(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, [](Rewriter& rewriter, Node& node) {
    (node.is("aten::hardswish") ? fuse_hardswish : fuse_block)(rewriter, node);
  });
}

}  // namespace opmux::program
