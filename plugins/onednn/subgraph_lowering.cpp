#include "subgraph_lowering.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>
#include <utility>

#include "limits.hpp"
#include "primitive.hpp"
#include "quantized.hpp"

namespace opmux::onednn {
namespace {

using dnnl::graph::logical_tensor;
using dnnl::graph::op;
using std::size_t;
using Ids = std::vector<size_t>;
using Sizes = logical_tensor::dims;

/// oneDNN caches packed weights by their address and their compiled partition, and equal graphs
/// share a compiled partition. Ids that are never reused make every graph different, so new weights
/// at an old address do not get the old ones' packed copy.
size_t next_id() {
  static constinit std::atomic<size_t> last{0};
  return ++last;
}

logical_tensor::data_type graph_type_of(DType dtype) {
  using Type = logical_tensor::data_type;
  if (dtype == DType::Int8) return Type::s8;
  // oneDNN never reads a tensor of any other dtype.
  return dtype == DType::UInt8 ? Type::u8 : Type::f32;
}

/// Products and quotients of a few such scales stay far from float32's limits.
bool is_usual_scale(double scale) { return scale >= 1e-12 && scale <= 1e6; }

/// The tensor's elements. They are all NaN if it is not constant, or has an unusual dtype.
std::vector<float> floats_in(TensorView constant) {
  std::vector<float> values(static_cast<size_t>(constant.numel()), NAN);
  const auto read = [&]<class T>() {
    if (constant.dtype() != kDTypeOf<T>) return;
    std::transform(constant.data<T>(), constant.data<T>() + values.size(), values.begin(),
                   [](T value) { return static_cast<float>(value); });
  };
  if (!constant.is_constant()) return values;
  read.operator()<float>();
  read.operator()<double>();
  read.operator()<int64_t>();
  read.operator()<std::int32_t>();
  read.operator()<std::int8_t>();
  return values;
}

/// A dequantisation that oneDNN can make a part of an int8 layer.
struct Scales {
  TensorView integers;
  std::vector<float> scales;
  int64_t zero_point;
  bool is_per_channel;
};

class Lowering {
 public:
  explicit Lowering(const Graph& graph) : graph_(graph) {
    // Otherwise an environment variable could make oneDNN round float32 to 16 bits.
    lowered_.graph.set_fpmath_mode(dnnl::fpmath_mode::strict);
  }

  LoweredGraph run() {
    for (const Node& node : graph_.nodes()) add(node);
    for (const TensorView output : graph_.outputs()) end_fusion_at(output);
    lowered_.graph.finalize();
    return std::move(lowered_);
  }

 private:
  // ---- Ports ----

  const logical_tensor& description(size_t port) const {
    return lowered_.ports.at(port).description;
  }

  bool is_channels_last(size_t port) const {
    const Port& image = lowered_.ports.at(port);
    return image.value.rank() == 4 && image.strides[1] == 1 && image.value.stride(1) != 1;
  }

  size_t new_port(TensorView value, bool channels_last) {
    // oneDNN has few kernels for tensors without dims.
    const Sizes sizes = value.rank() == 0 ? Sizes{1} : dims_of(value.sizes());
    Sizes strides = value.rank() == 0 ? Sizes{1} : dims_of(value.strides());
    if (channels_last && value.rank() == 4)
      strides = {strides[0], 1, sizes[3] * sizes[1], sizes[1]};
    const size_t id = next_id();
    const auto property = value.is_constant() ? logical_tensor::property_type::constant
                                              : logical_tensor::property_type::variable;
    lowered_.ports[id] = {
        value, strides, {id, graph_type_of(value.dtype()), sizes, strides, property}};
    return id;
  }

  size_t result_port(TensorView value, bool channels_last) {
    const bool is_output = graph_.outputs().contains(value.raw());
    return lowered_.ids[value.raw()] = new_port(value, channels_last && !is_output);
  }

  /// Creates the port if this is its first use. A dequantisation is lowered here, and not in its
  /// turn, because an int8 layer reads the integers and may leave it without a reader.
  size_t port_of(TensorView value) {
    if (!lowered_.ids.contains(value.raw())) {
      if (const Node* producer = graph_.producer(value)) {
        add_plugin_op(*producer, dequantize_kernel(*producer));
      } else {
        result_port(value, false);
      }
    }
    return lowered_.ids.at(value.raw());
  }

  // ---- Ops ----

  /// A convolution's result is channels-last, and so is that of an elementwise op on such an image.
  /// The caller sets the op's attributes, and then adds it to the graph.
  op new_op(op::kind kind, const Ids& inputs, TensorView result) {
    const bool channels_last =
        kind == op::kind::Convolution ||
        (kind != op::kind::MatMul && kind != op::kind::LayerNorm &&
         std::ranges::any_of(inputs, [&](size_t input) { return is_channels_last(input); }));
    op made(next_id(), kind);
    for (const size_t input : inputs) made.add_input(description(input));
    const size_t output = result_port(result, channels_last);
    made.add_output(description(output));
    for (const size_t input : inputs) {
      if (const auto found = residual_dtypes_.find(input); found != residual_dtypes_.end() &&
                                                           kind != op::kind::Convolution &&
                                                           kind != op::kind::MatMul)
        residual_dtypes_[output] = residual_dtypes_[output] | found->second;
    }
    return made;
  }

  /// Keeps oneDNN from fusing across the value, which thus becomes the output of a partition.
  void end_fusion_at(TensorView value) {
    const size_t port = port_of(value);
    if (!ended_ports_.insert(port).second) return;
    const size_t id = next_id();
    lowered_.graph.add_op(op(id, op::kind::End, {description(port)}, {}));
    lowered_.ends.insert(id);
  }

  /// oneDNN sees the node as an op of an unknown kind, and gives it a partition of its own.
  void add_plugin_op(const Node& node, NodeKernel kernel) {
    Ids inputs;
    for (const TensorView input : node.inputs()) inputs.push_back(port_of(input));
    const bool channels_last =
        std::ranges::any_of(inputs, [&](size_t input) { return is_channels_last(input); });
    const size_t output = result_port(node.output(), channels_last);
    const size_t id = next_id();
    op unknown(id, op::kind::Wildcard);
    for (const size_t input : inputs) unknown.add_input(description(input));
    unknown.add_output(description(output));
    lowered_.graph.add_op(unknown);
    lowered_.plugin_ops[id] = {std::move(kernel), inputs, output};
  }

  // ---- int8 ----

  std::optional<Scales> scales_of(TensorView value) const {
    const Node* node = graph_.producer(value);
    if (node == nullptr || !has_vnni()) return std::nullopt;
    std::optional<Scales> found;
    if (node->op() == kDequantize) {
      const Dequantize args{*node};
      if (is_value_of(args.dtype, args.zero_point))
        found = {args.input, {static_cast<float>(args.scale)}, args.zero_point, false};
    } else if (node->op() == kDequantizeChannels) {
      const DequantizeChannels args{*node};
      const auto is_zero = [](float zero_point) { return zero_point == 0; };
      if (args.axis == 0 &&
          (!args.zero_points || std::ranges::all_of(floats_in(args.zero_points), is_zero)))
        found = {args.input, floats_in(args.scales), 0, true};
    }
    return found && std::ranges::all_of(found->scales, is_usual_scale) ? found : std::nullopt;
  }

  static void set_scales(op& made, const Scales& scales) {
    made.set_attr<std::string>(op::attr::qtype,
                               scales.is_per_channel ? "per_channel" : "per_tensor");
    if (scales.is_per_channel) made.set_attr<int64_t>(op::attr::axis, 0);
    made.set_attr(op::attr::scales, scales.scales);
    made.set_attr(op::attr::zps, std::vector<int64_t>(scales.scales.size(), scales.zero_point));
  }

  /// oneDNN fuses a dequantisation only with its one reader, so each reader gets its own.
  size_t fused_port(TensorView value, const Scales& scales) {
    const size_t input = port_of(scales.integers);
    const size_t port = new_port(value, is_channels_last(input));
    op made(next_id(), op::kind::Dequantize, {description(input)}, {description(port)});
    set_scales(made, scales);
    lowered_.graph.add_op(made);
    return port;
  }

  /// A bound on the magnitude of the value's elements. It is infinite if they could be anything,
  /// which includes NaN.
  double magnitude_bound(TensorView value) const {
    if (const auto found = bounds_.find(value.raw()); found != bounds_.end()) return found->second;
    const std::optional<Scales> scales = scales_of(value);
    return scales ? 256 * double{std::ranges::max(scales->scales)} : HUGE_VAL;
  }
  bool is_finite(TensorView value) const { return magnitude_bound(value) < 1e18; }

  /// The ports of a layer's input, weight and bias. With `may_be_int8`, the first two are in int8
  /// if the graph quantises them so.
  Ids layer_ports(const Node& node, TensorView input, TensorView weight, TensorView bias,
                  bool may_be_int8) {
    const std::optional<Scales> of_input = scales_of(input);
    const std::optional<Scales> of_weight = scales_of(weight);
    const int64_t depth = weight.numel() / weight.size(0);
    Ids ports;
    if (may_be_int8 && of_input && !of_input->is_per_channel && of_weight &&
        of_weight->zero_point == 0 && of_weight->integers.dtype() == DType::Int8 &&
        of_weight->integers.is_constant() && !of_input->integers.is_constant() &&
        why_sums_are_inexact(depth) == nullptr) {
      ports = {fused_port(input, *of_input), fused_port(weight, *of_weight)};
      int8_inputs_[node.output().raw()] = of_input->integers.raw();
      double bound = static_cast<double>(depth) * magnitude_bound(input) * magnitude_bound(weight);
      for (const float term : bias ? floats_in(bias) : std::vector<float>())
        bound += std::abs(term);
      bounds_[node.output().raw()] = std::isnan(bound) ? HUGE_VAL : bound;
    } else {
      ports = {port_of(input), port_of(weight)};
    }
    if (bias) ports.push_back(port_of(bias));
    return ports;
  }

  // ---- Nodes ----

  op convolution(const Node& node) {
    const schema::convolution args{node};
    // oneDNN 3.13 fuses a depthwise convolution with any 1x1 convolution before it, and then fails
    // to compile some of those pairs.
    if (args.weight.size(1) == 1 && graph_.producer(args.input) != nullptr &&
        !scales_of(args.input))
      end_fusion_at(args.input);
    op made = new_op(op::kind::Convolution,
                     layer_ports(node, args.input, args.weight, args.bias,
                                 why_int8_is_unreliable(args) == nullptr),
                     node.output());
    made.set_attr(op::attr::strides, dims_of(args.stride));
    made.set_attr(op::attr::pads_begin, dims_of(args.padding));
    made.set_attr(op::attr::pads_end, dims_of(args.padding));
    made.set_attr(op::attr::dilations, dims_of(args.dilation));
    made.set_attr<int64_t>(op::attr::groups, args.groups);
    made.set_attr<std::string>(op::attr::data_format, "NCX");
    made.set_attr<std::string>(op::attr::weights_format, "OIX");
    return made;
  }

  op product(const Node& node) {
    Ids ports;
    if (node.op() == "aten::linear") {
      const schema::linear args{node};
      ports = layer_ports(node, args.input, args.weight, args.bias, true);
    } else if (node.op() == "aten::addmm") {
      const schema::addmm args{node};
      ports = layer_ports(node, args.mat1, args.mat2, args.self, false);
    } else {
      const schema::mm args{node};
      ports = layer_ports(node, args.self, args.mat2, {}, false);
    }
    op made = new_op(op::kind::MatMul, ports, node.output());
    made.set_attr(op::attr::transpose_b, node.op() == "aten::linear");
    return made;
  }

  void add_binary(const Node& node) {
    const std::vector<TensorView> operands = node.inputs();
    const bool adds = node.op() == "aten::add.Tensor";
    if (adds)
      bounds_[node.output().raw()] = magnitude_bound(operands[0]) + magnitude_bound(operands[1]);
    // oneDNN 3.13 gives wrong results for many of the broadcasts that it fuses into another op.
    if (operands[0].sizes() != operands[1].sizes()) return add_plugin_op(node, binary_kernel(adds));
    const auto port_for = [&](TensorView operand, TensorView other) {
      const std::optional<Scales> scales =
          adds && is_finite(node.output()) ? scales_of(operand) : std::nullopt;
      const auto layer = int8_inputs_.find(other.raw());
      // oneDNN 3.13 is wrong, or fails to compile, where an int8 layer's input is its residual too.
      if (!scales || scales->is_per_channel || layer == int8_inputs_.end() ||
          layer->second == scales->integers.raw())
        return port_of(operand);
      const size_t port = fused_port(operand, *scales);
      residual_dtypes_[port] = scales->integers.dtype();
      return port;
    };
    lowered_.graph.add_op(new_op(
        adds ? op::kind::Add : op::kind::Multiply,
        {port_for(operands[0], operands[1]), port_for(operands[1], operands[0])}, node.output()));
  }

  op layer_norm(const Node& node) {
    const schema::layer_norm args{node};
    Ids ports;
    for (const TensorView input : node.inputs()) ports.push_back(port_of(input));
    op made = new_op(op::kind::LayerNorm, ports, node.output());
    made.set_attr(op::attr::keep_stats, false);
    made.set_attr(op::attr::use_affine, static_cast<bool>(args.weight));
    made.set_attr(op::attr::epsilon, static_cast<float>(args.eps));
    return made;
  }

  void add_clamp(const Node& node, float low, float high) {
    const TensorView input = node.tensor(schema::kSelf);
    if (!is_finite(input) || std::abs(low) > 1e18)
      return add_plugin_op(node, clamp_kernel(low, high));
    bounds_[node.output().raw()] = magnitude_bound(input) + std::abs(low) + (high < 0 ? -high : 0);
    const bool is_relu = node.op() == "aten::relu";
    op made = new_op(is_relu ? op::kind::ReLU : op::kind::Clamp, {port_of(input)}, node.output());
    if (!is_relu) made.set_attr(op::attr::min, low).set_attr(op::attr::max, high);
    lowered_.graph.add_op(made);
  }

  void add_quantize(const Node& node) {
    const Quantize args{node};
    // oneDNN clamps only to the dtype's own range. It adds a fused residual after copying it into
    // the result, which changes it unless their dtypes are the same.
    const bool spoils_residual = !(residual_dtypes_[port_of(args.input)] - args.dtype).empty();
    if (spoils_residual || !is_finite(args.input) || args.quant_max - args.quant_min != 255 ||
        !is_usual_scale(args.scale) || !is_value_of(args.dtype, args.zero_point))
      return add_plugin_op(node, quantize_kernel(args));
    op made = new_op(op::kind::Quantize, {port_of(args.input)}, node.output());
    set_scales(made, {{}, {static_cast<float>(args.scale)}, args.zero_point, false});
    lowered_.graph.add_op(made);
  }

  op activation(const Node& node) {
    const TensorView input = node.tensor(schema::kSelf);
    bounds_[node.output().raw()] = magnitude_bound(input) + 1;
    if (node.op() == "aten::tanh") return new_op(op::kind::Tanh, {port_of(input)}, node.output());
    op made = new_op(op::kind::GELU, {port_of(input)}, node.output());
    made.set_attr<std::string>(op::attr::mode, "gelu_tanh");
    return made;
  }

  op op_for(const Node& node) {
    const std::string_view name = node.op();
    if (name == "aten::convolution") return convolution(node);
    if (name == "aten::linear" || name.ends_with("mm")) return product(node);
    return name == "aten::layer_norm" ? layer_norm(node) : activation(node);
  }

  void add(const Node& node) {
    if (node.op() == kDequantize || node.op() == kDequantizeChannels) return;
    if (node.op() == kQuantize) return add_quantize(node);
    if (node.op() == "aten::add.Tensor" || node.op() == "aten::mul.Tensor") return add_binary(node);
    if (node.op() == "aten::relu") return add_clamp(node, 0, HUGE_VALF);
    if (node.op() == "aten::hardtanh") {
      const schema::hardtanh args{node};
      return add_clamp(node, args.min_val.to<float>(), args.max_val.to<float>());
    }
    lowered_.graph.add_op(op_for(node));
    // oneDNN 3.13 would fuse an add into a layer norm, and then fail to compile that.
    if (node.op() == "aten::layer_norm") end_fusion_at(node.output());
  }

  const Graph& graph_;
  LoweredGraph lowered_;
  ValueMap<double> bounds_;                    ///< see `magnitude_bound`
  ValueMap<const opmux_tensor*> int8_inputs_;  ///< the integers that each int8 layer reads
  /// For each port, the dtypes of the quantised residuals that oneDNN may fuse into the op that
  /// writes it.
  std::map<size_t, DTypeSet> residual_dtypes_;
  std::set<size_t> ended_ports_;
};

}  // namespace

LoweredGraph lower(const Graph& graph) { return Lowering(graph).run(); }

}  // namespace opmux::onednn
