// Moves a quantisation up past the ops that only move or choose elements. It then meets the layer
// that made the floats, or the dequantisation that it undoes, and those ops work on bytes.
#include <algorithm>
#include <cmath>

#include "program/plan/quantized.hpp"

namespace opmux::program {
namespace {

/// Bounds the recursion.
constexpr int kDeepest = 16;

bool pads(const Node& node) { return node.is("aten::pad") || node.is("aten::constant_pad_nd"); }

class QuantizationMover {
 public:
  QuantizationMover(Rewriter& rewriter, const StaticQuantization& to)
      : rewriter_(rewriter), to_(to) {}

  /// The node that gives `id`, if the quantisation can and should come before it.
  const Node* passable(ValueId id, int depth) const {
    const Node* node = rewriter_.single_use_producer(
        id, {"aten::reshape", "aten::flatten.using_ints", "aten::permute", "aten::transpose.int",
             "aten::t", "aten::unsqueeze", "aten::squeeze.dim", "aten::squeeze.dims", "aten::pad",
             "aten::constant_pad_nd", "aten::max_pool2d", "aten::cat"});
    if (node == nullptr || depth > kDeepest || (pads(*node) && !fill_of(*node))) return nullptr;
    const auto gains = [&](ValueId input) {
      const TensorType* type = rewriter_.graph.type_of(input);
      if (type == nullptr || type->dtype != DType::Float32) return false;
      // A convolution may take in the padding. A max pool hands on a NaN, but not its byte.
      if (pads(*node)) return true;
      if (node->is("aten::max_pool2d")) return is_undilated(*node) && is_finite(input, depth);
      return absorbs(input) || passable(input, depth + 1) != nullptr;
    };
    const ValueIds& inputs = node->arguments[schema::kSelf].values;
    return !inputs.empty() && std::ranges::all_of(inputs, gains) && keeps_its_plugin(*node)
               ? node
               : nullptr;
  }

  /// The arguments of the same op on bytes. The nodes that give these are added.
  std::vector<Argument> arguments_in_bytes(const Node& node, int depth) {
    std::vector<Argument> arguments = with_quantized_fill(node);
    for (ValueId& input : arguments[schema::kSelf].values) input = quantized(input, depth + 1);
    return arguments;
  }

  static std::string op_in_bytes(const Node& node) {
    return pads(node) ? "aten::constant_pad_nd" : node.target;
  }

 private:
  TensorType in_bytes(ValueId id) const {
    TensorType type = rewriter_.type(id);
    type.dtype = rewriter_.type(to_.node->result()).dtype;
    return type;
  }

  ValueId quantized(ValueId id, int depth) {
    if (const Node* node = passable(id, depth))
      return rewriter_.insert_node(op_in_bytes(*node), arguments_in_bytes(*node, depth),
                                   in_bytes(id));
    std::vector<Argument> arguments = to_.node->arguments;
    arguments[QuantizePerTensor::kInput] = as_argument(id);
    return rewriter_.insert_node(kQuantizePerTensor, arguments, in_bytes(id));
  }

  /// Whether a quantisation of `id` would cost nothing.
  bool absorbs(ValueId id) const {
    if (const auto from = static_dequantization(rewriter_, id))
      return from->scale == to_.scale && from->zero_point == to_.zero_point;
    return rewriter_.single_use_producer(
               id, {kQuantizedLinear, kQuantizedConvolution, "opmux::quantized_add",
                    "opmux::quantized_avg_pool2d"}) != nullptr;
  }

  bool is_finite(ValueId id, int depth) const {
    const Node* node = passable(id, depth + 1);
    if (node == nullptr) return is_always_finite(rewriter_, id);
    return std::ranges::all_of(node->arguments[schema::kSelf].values,
                               [&](ValueId input) { return is_finite(input, depth + 1); });
  }

  /// A dilated window may hold only padding, whose value depends on the dtype.
  bool is_undilated(const Node& pool) const {
    const auto* dilation = rewriter_.graph.constant_as<Ints>(pool, schema::max_pool2d::kDilation);
    return dilation != nullptr && std::ranges::count(*dilation, 1) == std::ssize(*dilation);
  }

  /// Empty unless the node pads with a finite number.
  std::optional<float> fill_of(const Node& pad) const {
    const std::optional<size_t> position = fill_position(rewriter_.graph, pad);
    if (!position) return std::nullopt;
    if (rewriter_.graph.argument_is_none(pad, *position)) return 0.0F;
    const std::optional<double> fill = rewriter_.number_argument(pad, *position);
    return fill && std::abs(*fill) < 0x1p100 ? std::optional(static_cast<float>(*fill))
                                             : std::nullopt;
  }

  std::vector<Argument> with_quantized_fill(const Node& node) const {
    using Pad = schema::constant_pad_nd;
    if (!pads(node)) return node.arguments;
    return named_arguments(
        {{Pad::kSelf, node.arguments[Pad::kSelf]},
         {Pad::kPad, node.arguments[Pad::kPad]},
         {Pad::kValue, rewriter_.graph.literal(to_.quantize(fill_of(node).value_or(0)))}});
  }

  /// Whether the plugin that has the node's work on floats would have it on bytes too.
  bool keeps_its_plugin(const Node& node) const {
    if (!aliased_by(node).empty() && !pads(node)) return true;
    Graph& graph = rewriter_.graph;
    Node trial = node;
    trial.become(op_in_bytes(node), with_quantized_fill(node));
    for (ValueId& input : trial.arguments[schema::kSelf].values)
      input = graph.add({in_bytes(input)});
    const Kernel* before = first_kernel(graph, rewriter_.target, node);
    const Kernel* after = first_kernel(graph, rewriter_.target, trial);
    return before != nullptr && after != nullptr && before->plugin == after->plugin;
  }

  Rewriter& rewriter_;
  const StaticQuantization& to_;
};

}  // namespace

void quantize_early(Rewriter& rewriter, Node& node) {
  const std::optional<StaticQuantization> to = static_quantization(rewriter, node);
  if (!to || !rewriter.analysis.is_fusable(node) || rewriter.analysis.is_written(node.result()))
    return;
  QuantizationMover mover(rewriter, *to);
  const Node* last = mover.passable(to->input, 0);
  if (last == nullptr) return;
  node.become(QuantizationMover::op_in_bytes(*last), mover.arguments_in_bytes(*last, 0));
  node.module = last->module;
}

}  // namespace opmux::program
