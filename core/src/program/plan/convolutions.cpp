// The passes that are about convolutions alone.
#include <algorithm>
#include <cmath>

#include "program/plan/passes.hpp"
#include "program/plan/quantized.hpp"
#include "program/run/layouts.hpp"
#include "tensor/layout.hpp"

namespace opmux::program {
namespace {

using Convolution = schema::convolution;
using BatchNorm = schema::batch_norm;
using InferenceBatchNorm = schema::_native_batch_norm_legit_no_training;

/// Reads an argument that is a constant with one element for each channel. None reads as `neutral`.
std::optional<Floats> per_channel(const Graph& graph, const Node& node, size_t index,
                                  int64_t channels, double neutral) {
  if (graph.argument_is_none(node, index)) return Floats(static_cast<size_t>(channels), neutral);
  const auto* tensor = graph.constant_as<Tensor>(node, index);
  if (tensor == nullptr || tensor->sizes() != IntList{channels}) return std::nullopt;
  const Tensor wide = on_cpu(*tensor).copy_as(DType::Float64);
  return Floats(wide.data<double>(), wide.data<double>() + channels);
}

struct Affine {
  Floats scales;
  Floats shifts;
};

/// Writes the convolution's bias and the batch norm together as `sum * scale + shift`, where `sum`
/// is the convolution without its bias. `Norm` is the view of the batch norm's op.
template <class Norm>
std::optional<Affine> affine_of(const Rewriter& rewriter, const Node& norm, const Node& conv,
                                int64_t channels) {
  if (!rewriter.tensor_argument(norm, Norm::kRunningMean) ||
      !rewriter.tensor_argument(norm, Norm::kRunningVar))
    return std::nullopt;
  const std::optional<double> eps = rewriter.number_argument(norm, Norm::kEps);
  auto scales = per_channel(rewriter.graph, norm, Norm::kWeight, channels, 1);
  auto shifts = per_channel(rewriter.graph, norm, Norm::kBias, channels, 0);
  const auto means = per_channel(rewriter.graph, norm, Norm::kRunningMean, channels, 0);
  const auto variances = per_channel(rewriter.graph, norm, Norm::kRunningVar, channels, 1);
  const auto biases = per_channel(rewriter.graph, conv, Convolution::kBias, channels, 0);
  if (!eps || !scales || !shifts || !means || !variances || !biases) return std::nullopt;
  for (size_t i = 0; i < scales->size(); ++i) {
    (*scales)[i] /= std::sqrt((*variances)[i] + *eps);
    (*shifts)[i] += ((*biases)[i] - (*means)[i]) * (*scales)[i];
    if (!std::isfinite((*scales)[i]) || !std::isfinite((*shifts)[i])) return std::nullopt;
  }
  return Affine{std::move(*scales), std::move(*shifts)};
}

/// Works in place, on dense filters whose outermost dim is the output channel.
template <class T>
void scale_filters(const Tensor& filters, const Floats& scales) {
  const int64_t length = filters.numel() / filters.sizes()[0];
  T* element = filters.data<T>();
  for (const double scale : scales) {
    for (int64_t i = 0; i < length; ++i, ++element) *element = static_cast<T>(*element * scale);
  }
}

bool has_channels_last(const TensorType& image) {
  return image.rank() == 4 && image.size(1) > 1 && image.strides[1] == 1 && image.strides[3] > 1;
}

void fold_batch_norm(Rewriter& rewriter, Node& norm) {
  const bool has_training_flag = norm.is("aten::batch_norm");
  const bool is_inference = has_training_flag
                                ? rewriter.graph.argument_equals(norm, BatchNorm::kTraining, false)
                                : norm.is("aten::_native_batch_norm_legit_no_training");
  if (!is_inference) return;
  const Node* conv = rewriter.single_use_producer(rewriter.tensor_argument(norm, BatchNorm::kInput),
                                                  {"aten::convolution"});
  if (conv == nullptr || !rewriter.graph.argument_equals(*conv, Convolution::kTransposed, false))
    return;
  const auto* filters = rewriter.graph.constant_as<Tensor>(*conv, Convolution::kWeight);
  // 16-bit filters would be rounded a second time.
  if (filters == nullptr || filters->rank() < 3 || filters->numel() == 0 ||
      (filters->dtype() != DType::Float32 && filters->dtype() != DType::Float64))
    return;
  const int64_t channels = filters->sizes()[0];
  std::optional<Affine> affine =
      has_training_flag ? affine_of<BatchNorm>(rewriter, norm, *conv, channels)
                        : affine_of<InferenceBatchNorm>(rewriter, norm, *conv, channels);
  if (!affine || !rewriter.try_fuse(norm, {conv}, "aten::convolution", conv->arguments)) return;

  // From here on, `norm` is the convolution. Filters that have their images' memory format need no
  // permuting before a kernel packs them.
  const std::optional<ValueId> input = rewriter.tensor_argument(norm, Convolution::kInput);
  const bool channels_last =
      input && filters->rank() == 4 && has_channels_last(rewriter.type(*input));
  const Tensor scaled = Tensor::empty_strided(
      filters->sizes(),
      dense_strides(filters->sizes(),
                    channels_last ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous),
      filters->dtype());
  scaled.copy_from(*filters);
  rewriter.target.evict(*filters);
  (scaled.dtype() == DType::Float32 ? scale_filters<float> : scale_filters<double>)(scaled,
                                                                                    affine->scales);
  const Tensor bias =
      Tensor::borrow(affine->shifts.data(), {channels}, DType::Float64).copy_as(scaled.dtype());
  norm.arguments[Convolution::kWeight] = rewriter.graph.literal(rewriter.target.new_weight(scaled));
  norm.arguments[Convolution::kBias] =
      rewriter.graph.literal(constant(rewriter.target.placed(bias)));
}

/// `Conv` is the view of the node's op, and `zero` the element of its input that stands for 0.
template <class Conv>
void fold_padding_with(Rewriter& rewriter, Node& conv, const Scalar& zero) {
  const Node* pad = rewriter.single_use_producer(rewriter.tensor_argument(conv, Conv::kInput),
                                                 {"aten::constant_pad_nd", "aten::pad"});
  if (pad == nullptr || !rewriter.tensor_argument(*pad, schema::kSelf)) return;
  const std::optional<size_t> fill = fill_position(rewriter.graph, *pad);
  const auto* amounts = rewriter.graph.constant_as<Ints>(*pad, schema::pad::kPad);
  const auto* padding = rewriter.graph.constant_as<Ints>(conv, Conv::kPadding);
  const int64_t dims = rewriter.type(pad->result()).rank() - 2;
  if (!fill || amounts == nullptr || padding == nullptr ||
      !((rewriter.graph.argument_is_none(*pad, *fill) && zero == 0) ||
        rewriter.graph.argument_equals(*pad, *fill, zero)) ||
      dims < 1 || std::cmp_not_equal(amounts->size(), 2 * dims) ||
      (padding->size() != 1 && std::cmp_not_equal(padding->size(), dims)))
    return;
  const TensorType& unpadded = rewriter.type(pad->arguments[schema::kSelf].values[0]);
  if (unpadded.rank() != dims + 2) return;
  Ints total = padding->size() == 1 ? Ints(static_cast<size_t>(dims), padding->front()) : *padding;
  for (size_t i = 0; i < total.size(); ++i) {
    // The amounts start at the last dim.
    const int64_t before = (*amounts)[2 * i];
    if (before < 0 || before != (*amounts)[(2 * i) + 1]) return;
    // A convolution refuses an empty image, which the padding would have filled.
    const int64_t dim = -1 - static_cast<int64_t>(i);
    if (before > 0 && (!unpadded.is_fixed(dim) || unpadded.size(dim) == 0)) return;
    int64_t& sum = total[total.size() - 1 - i];
    sum = checked_add(sum, before);
  }
  std::vector<Argument> arguments = conv.arguments;
  arguments[Conv::kInput] = pad->arguments[schema::kSelf];
  arguments[Conv::kPadding] = rewriter.graph.literal(total);
  const std::string module = conv.module;
  if (rewriter.try_fuse(conv, {pad}, conv.op->name(), arguments)) conv.module = module;
}

void fold_padding(Rewriter& rewriter, Node& conv) {
  const Graph& graph = rewriter.graph;
  if (conv.is("aten::convolution") && graph.argument_equals(conv, Convolution::kTransposed, false))
    return fold_padding_with<Convolution>(rewriter, conv, 0);
  if (!conv.is(kQuantizedConvolution)) return;
  const auto* zero = graph.constant_as<Tensor>(conv, QuantizedConvolution::kInputZeroPoint);
  if (zero != nullptr || graph.argument_is_none(conv, QuantizedConvolution::kInputZeroPoint))
    fold_padding_with<QuantizedConvolution>(rewriter, conv,
                                            zero != nullptr ? zero->at(0) : Scalar(0));
}

bool is_image_convolution(const Graph& graph, const Node& node) {
  static_assert(Convolution::kInput == QuantizedConvolution::kInput);
  return (node.is("aten::convolution") || node.is(kQuantizedConvolution)) &&
         !node.results.empty() && graph.type_of(node.result()) != nullptr &&
         graph.type_of(node.result())->rank() == 4;
}

/// A CPU kernel packs its filters once, in any case. A device's library reads them where they lie,
/// and wants them in the images' memory format.
void give_channels_last_filters(Rewriter& rewriter, Node& conv) {
  const auto* filters = rewriter.graph.constant_as<Tensor>(conv, Convolution::kWeight);
  if (!conv.is("aten::convolution") || filters == nullptr || filters->rank() != 4) return;
  const Dims strides = dense_strides(filters->sizes(), MemoryFormat::ChannelsLast);
  if (has_strides(*filters, strides)) return;
  conv.arguments[Convolution::kWeight] =
      rewriter.graph.literal(constant(rewriter.target.copied(*filters, strides)));
}

void give_channels_last(Rewriter& rewriter, Node& conv) {
  const std::optional<ValueId> input = rewriter.tensor_argument(conv, Convolution::kInput);
  if (!is_image_convolution(rewriter.graph, conv) || !input || rewriter.type(*input).rank() != 4 ||
      rewriter.analysis.strides_matter(conv.result()))
    return;
  // For any other kernel, core would copy the images back.
  const Kernel* kernel = first_kernel(rewriter.graph, rewriter.target, conv);
  if (kernel == nullptr || (kernel->takes & OPMUX_TAKES_STRIDES) == 0 || kernel->plugin->graphs)
    return;
  if (rewriter.target.device != nullptr) give_channels_last_filters(rewriter, conv);
  TensorType type = rewriter.type(*input);
  const Dims strides = dense_strides(type.sizes, MemoryFormat::ChannelsLast);
  type.strides.assign(strides.begin(), strides.end());
  conv.arguments[Convolution::kInput] = as_argument(rewriter.insert_node(
      "aten::contiguous",
      named_arguments(
          {{schema::contiguous::kSelf, as_argument(*input)},
           {schema::contiguous::kMemoryFormat, rewriter.graph.literal("channels_last")}}),
      type));
}

}  // namespace

void fold_paddings(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, fold_padding);
}

void fold_batch_norms(Graph& graph, const Target& target) {
  Rewriter::apply(graph, target, fold_batch_norm);
}

void use_channels_last(Graph& graph, const Target& target) {
  int64_t count = 0;
  for_each_block(graph.main, [&](const Block& block) {
    count += std::ranges::count_if(
        block.nodes, [&](const Node& node) { return is_image_convolution(graph, node); });
  });
  // One convolution would not win back the copy.
  if (count > 1) Rewriter::apply(graph, target, give_channels_last);
}

}  // namespace opmux::program
