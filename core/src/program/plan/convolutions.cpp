// The passes that are about convolutions alone.
#include <algorithm>
#include <cmath>

#include "program/plan/passes.hpp"
#include "tensor/layout.hpp"

namespace opmux::program {
namespace {

enum ConvolutionArgument : std::uint8_t {
  Input,
  Filters,
  Bias,
  Stride,
  Padding,
  Dilation,
  Transposed
};

/// A constant with one element for each channel, or None.
std::optional<Floats> per_channel(const Graph& graph, const Node& node, size_t index,
                                  int64_t channels, double neutral) {
  if (graph.is_none(node, index)) return Floats(static_cast<size_t>(channels), neutral);
  const auto* tensor = graph.constant_as<Tensor>(node, index);
  if (tensor == nullptr || tensor->sizes() != IntList{channels}) return std::nullopt;
  const Tensor wide = on_cpu(*tensor).copy_as(DType::Float64);
  return Floats(wide.data<double>(), wide.data<double>() + channels);
}

struct Affine {
  Floats scales;
  Floats shifts;
};

/// What the norm makes of a convolution's sums, before its bias.
std::optional<Affine> affine_of(const Rewriter& r, const Node& norm, const Node& conv,
                                int64_t channels) {
  const bool has_flag = norm.is("aten::batch_norm");
  if ((has_flag && !r.graph.equals(norm, 5, false)) || !r.tensor(norm, 3) || !r.tensor(norm, 4))
    return std::nullopt;
  const std::optional<double> eps = r.number(norm, has_flag ? 7 : 6);
  auto scales = per_channel(r.graph, norm, 1, channels, 1);
  auto shifts = per_channel(r.graph, norm, 2, channels, 0);
  const auto means = per_channel(r.graph, norm, 3, channels, 0);
  const auto variances = per_channel(r.graph, norm, 4, channels, 1);
  const auto biases = per_channel(r.graph, conv, Bias, channels, 0);
  if (!eps || !scales || !shifts || !means || !variances || !biases) return std::nullopt;
  for (size_t i = 0; i < scales->size(); ++i) {
    (*scales)[i] /= std::sqrt((*variances)[i] + *eps);
    (*shifts)[i] += ((*biases)[i] - (*means)[i]) * (*scales)[i];
    if (!std::isfinite((*scales)[i]) || !std::isfinite((*shifts)[i])) return std::nullopt;
  }
  return Affine{std::move(*scales), std::move(*shifts)};
}

/// In place, on dense filters whose outermost dim is the output channel.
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

void fold_batch_norm(Rewriter& r, Node& norm) {
  if (!norm.is("aten::batch_norm") && !norm.is("aten::_native_batch_norm_legit_no_training"))
    return;
  const Node* conv = r.sole(r.tensor(norm, 0), {"aten::convolution"});
  if (conv == nullptr || !r.graph.equals(*conv, Transposed, false)) return;
  const auto* filters = r.graph.constant_as<Tensor>(*conv, Filters);
  // 16-bit filters would be rounded a second time.
  if (filters == nullptr || filters->rank() < 3 || filters->numel() == 0 ||
      (filters->dtype() != DType::Float32 && filters->dtype() != DType::Float64))
    return;
  const int64_t channels = filters->sizes()[0];
  std::optional<Affine> affine = affine_of(r, norm, *conv, channels);
  if (!affine || !r.fuse(norm, {conv}, "aten::convolution", conv->arguments)) return;

  // Filters in the order of their images need no turning before they are packed.
  const std::optional<ValueId> input = r.tensor(norm, Input);
  const bool is_last = input && filters->rank() == 4 && has_channels_last(r.type(*input));
  const Tensor scaled =
      Tensor::empty_strided(filters->sizes(),
                            dense_strides(filters->sizes(), is_last ? MemoryFormat::ChannelsLast
                                                                    : MemoryFormat::Contiguous),
                            filters->dtype());
  scaled.copy_from(*filters);
  r.target.evict(*filters);
  (scaled.dtype() == DType::Float32 ? scale_filters<float> : scale_filters<double>)(scaled,
                                                                                    affine->scales);
  const Tensor bias =
      Tensor::borrow(affine->shifts.data(), {channels}, DType::Float64).copy_as(scaled.dtype());
  norm.arguments[Filters] = r.graph.literal(constant(r.target.placed(scaled)));
  norm.arguments[Bias] = r.graph.literal(constant(r.target.placed(bias)));
}

void fold_padding(Rewriter& r, Node& conv) {
  if (!conv.is("aten::convolution") || !r.graph.equals(conv, Transposed, false)) return;
  const Node* pad = r.sole(r.tensor(conv, Input), {"aten::constant_pad_nd", "aten::pad"});
  if (pad == nullptr || !r.tensor(*pad, 0)) return;
  const size_t fill = pad->arguments.size() - 1;
  const auto* mode = r.graph.constant_as<std::string>(*pad, 2);
  const auto* amounts = r.graph.constant_as<Ints>(*pad, 1);
  const auto* own = r.graph.constant_as<Ints>(conv, Padding);
  const int64_t dims = r.type(pad->result()).rank() - 2;
  if ((pad->is("aten::pad") && (mode == nullptr || *mode != "constant")) || amounts == nullptr ||
      own == nullptr || !(r.graph.is_none(*pad, fill) || r.graph.equals(*pad, fill, 0)) ||
      dims < 1 || std::cmp_not_equal(amounts->size(), 2 * dims) ||
      (own->size() != 1 && std::cmp_not_equal(own->size(), dims)))
    return;
  Ints total = own->size() == 1 ? Ints(static_cast<size_t>(dims), own->front()) : *own;
  for (size_t i = 0; i < total.size(); ++i) {
    // The amounts start at the last dim.
    const int64_t before = (*amounts)[2 * i];
    if (before < 0 || before != (*amounts)[(2 * i) + 1]) return;
    int64_t& sum = total[total.size() - 1 - i];
    sum = checked_add(sum, before);
  }
  std::vector<Argument> arguments = conv.arguments;
  arguments[Input] = pad->arguments[0];
  arguments[Padding] = r.graph.literal(total);
  const std::string module = conv.module;
  if (r.fuse(conv, {pad}, "aten::convolution", arguments)) conv.module = module;
}

bool is_image_convolution(const Graph& graph, const Node& node) {
  return node.is("aten::convolution") && !node.results.empty() &&
         graph.type_of(node.result()) != nullptr && graph.type_of(node.result())->rank() == 4;
}

void give_channels_last(Rewriter& r, Node& conv) {
  const std::optional<ValueId> input = r.tensor(conv, Input);
  if (!is_image_convolution(r.graph, conv) || !input || r.type(*input).rank() != 4 ||
      r.facts.is_pinned(conv.result()))
    return;
  // For any other kernel, core would copy the images back.
  const Kernel* kernel = first_kernel(r.graph, r.target, conv);
  if (kernel == nullptr || (kernel->takes & OPMUX_TAKES_STRIDES) == 0) return;
  TensorType type = r.type(*input);
  const Dims strides = dense_strides(type.sizes, MemoryFormat::ChannelsLast);
  type.strides.assign(strides.begin(), strides.end());
  conv.arguments[Input] =
      use(r.insert("aten::contiguous", {use(*input), r.graph.literal("channels_last")}, type));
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
  // One convolution would not win back the copy. What suits a device is unknown here.
  if (count > 1 && target.device == nullptr) Rewriter::apply(graph, target, give_channels_last);
}

}  // namespace opmux::program
