#include "program/plan/projections.hpp"

#include <algorithm>

#include "program/plan/equal_nodes.hpp"
#include "program/plan/quantized.hpp"
#include "program/run/layouts.hpp"
#include "tensor/layout.hpp"

namespace opmux::program {
namespace {

using FusedLinear = schema::opmux_fused_linear;

/// All of a group's results are alive at once.
constexpr size_t kMostInAGroup = 8;
/// No model has more views between a layer and its reader. The limit also bounds the recursion.
constexpr int kMostViews = 16;

/// Where an op has its operands.
struct Positions {
  size_t input;
  size_t weight;
  std::optional<size_t> bias{};
  std::optional<size_t> residual{};
  std::optional<size_t> activation{};
  bool is_transposed = false;  ///< whether the weight is [K, N]
};

std::optional<Positions> positions_in(const Node& node) {
  if (node.is("aten::linear"))
    return Positions{schema::linear::kInput, schema::linear::kWeight, schema::linear::kBias};
  static_assert(schema::mm::kMat2 == schema::matmul::kOther);
  if (node.is("aten::mm") || node.is("aten::matmul"))
    return Positions{
        .input = schema::mm::kSelf, .weight = schema::mm::kMat2, .is_transposed = true};
  if (node.is("aten::addmm")) {
    return Positions{.input = schema::addmm::kMat1,
                     .weight = schema::addmm::kMat2,
                     .bias = schema::addmm::kSelf,
                     .is_transposed = true};
  }
  const auto of_fused = []<class Op>(std::type_identity<Op>) {
    return Positions{Op::kInput, Op::kWeight, Op::kBias, Op::kResidual, Op::kActivation};
  };
  if (node.is("opmux::fused_linear")) return of_fused(std::type_identity<FusedLinear>());
  if (node.is(kQuantizedLinear)) return of_fused(std::type_identity<QuantizedLinear>());
  return std::nullopt;
}

/// False unless the argument is None or a constant tensor.
bool read_parameter(const Graph& graph, const Node& node, size_t position, Tensor& parameter) {
  const auto* tensor = graph.constant_as<Tensor>(node, position);
  if (tensor != nullptr) parameter = *tensor;
  return tensor != nullptr || graph.argument_is_none(node, position);
}

ValueId before_flattening(const Rewriter& rewriter, ValueId input) {
  const Node* reshape = rewriter.fusable_producer(input, {"aten::reshape"});
  if (reshape == nullptr || rewriter.type(input).rank() != 2) return input;
  const std::optional<ValueId> before = rewriter.tensor_argument(*reshape, schema::kSelf);
  const bool fits = before && !rewriter.analysis.is_written(*before) &&
                    have_same_last_size(rewriter.type(*before), rewriter.type(input));
  return fits ? *before : input;
}

std::optional<Projection> projection_of(const Rewriter& rewriter, const Node& node,
                                        const Positions& at) {
  const Graph& graph = rewriter.graph;
  const std::optional<ValueId> input = rewriter.tensor_argument(node, at.input);
  const auto* weight = graph.constant_as<Tensor>(node, at.weight);
  if (!input || graph.constant(*input) != nullptr || weight == nullptr || weight->rank() != 2 ||
      weight->numel() == 0 || (at.residual && !graph.argument_is_none(node, *at.residual)) ||
      (node.is("aten::addmm") && !adds_a_bias(rewriter, node)))
    return std::nullopt;
  const TensorType matrix =
      at.is_transposed ? TensorType::of(*weight).transposed() : TensorType::of(*weight);
  Projection layer{&node, *input, before_flattening(rewriter, *input),
                   weight->as_strided(matrix.sizes, matrix.strides, matrix.offset)};
  if (at.bias && !read_parameter(graph, node, *at.bias, layer.bias)) return std::nullopt;
  if (layer.bias.defined() && layer.bias.sizes() != IntList{layer.width()}) return std::nullopt;
  if (at.activation) {
    const auto* activation = graph.constant_as<std::string>(node, *at.activation);
    if (activation == nullptr) return std::nullopt;
    layer.activation = *activation;
  }
  const bool is_read =
      node.is(kQuantizedLinear)
          ? read_parameter(graph, node, QuantizedLinear::kWeightScale, layer.scale) &&
                read_parameter(graph, node, QuantizedLinear::kWeightZeroPoint, layer.zero_point)
          : is_float(matrix.dtype) && (!layer.bias.defined() || layer.bias.dtype() == matrix.dtype);
  return is_read ? std::optional(layer) : std::nullopt;
}

/// All that the layers of one group must have in common.
std::string kind_of(const Graph& graph, const Projection& layer, const Plugin& plugin) {
  std::string kind = text(plugin.name(), " %", layer.unflattened, " ", layer.weight.dtype(), " ",
                          layer.weight.sizes()[1]);
  if (!layer.scale.defined()) return kind;
  kind += text(" ", layer.scale.dtype(), layer.scale.sizes().drop(1));
  using Op = QuantizedLinear;
  for (const size_t position : {Op::kInputScale, Op::kInputZeroPoint, Op::kOutDtype,
                                Op::kOutputScale, Op::kOutputZeroPoint, Op::kOutputRange})
    kind += ";" + key_of(graph, *layer.node, position);
  return kind;
}

class GroupFinder {
 public:
  explicit GroupFinder(const Graph& graph) : users_(graph.values.size()) {
    for_each_block(graph.main, [&](const Block& block) {
      for (const Node& node : block.nodes)
        node.for_each_input([&](ValueId id) { users_[id].push_back(&node); });
    });
  }

  /// Only layers that follow one another are grouped. The keys of all of a decoder's
  /// cross-attention layers share an input too, but would then take memory throughout.
  void see(const Rewriter& rewriter, const Node& node) {
    const std::optional<Positions> positions = positions_in(node);
    if (!positions) return;
    const std::optional<Projection> layer = projection_of(rewriter, node, *positions);
    const Plugin* plugin = layer ? plugin_of_product(rewriter, node) : nullptr;
    const std::string kind =
        layer && plugin != nullptr ? kind_of(rewriter.graph, *layer, *plugin) : "";
    if (kind != kind_ || open_.size() == kMostInAGroup ||
        (!open_.empty() && !rewriter.analysis.is_unchanged_until(*open_.front().node, node)))
      close_group();
    kind_ = kind;
    if (layer && !kind.empty()) open_.push_back(*layer);
    // Most layers share their input with no other, and are spared the checks of their readers.
    while (open_.size() > 1 && checked_ < open_.size()) {
      if (may_be_a_view(rewriter, open_[checked_])) {
        ++checked_;
      } else {
        open_.erase(open_.begin() + static_cast<std::ptrdiff_t>(checked_));
      }
    }
  }

  std::vector<ProjectionGroup> finish() {
    close_group();
    return std::move(groups_);
  }

 private:
  void close_group() {
    if (open_.size() > 1) groups_.push_back(open_);
    open_.clear();
    checked_ = 0;
  }

  bool may_be_a_view(const Rewriter& rewriter, const Projection& layer) const {
    const GraphAnalysis& analysis = rewriter.analysis;
    const ValueId id = layer.node->result();
    const TensorType& type = rewriter.type(id);
    if (!analysis.is_fusable(*layer.node) || analysis.is_written(id) || analysis.escapes(id) ||
        type.rank() == 0 || type.size(-1) != layer.width())
      return false;
    if (layer.activation != "none") return is_gate(rewriter, layer);
    const TensorType wider = with_last_size(type, checked_mul(2, layer.width()));
    return is_read_in_place(rewriter, id, placeholder(type.sizes, wider.strides, type.dtype), 0);
  }

  /// Whether the result is only multiplied by another, as in a gated MLP, by a plugin that fuses
  /// elementwise ops. The activation then moves into that pass, and costs none of its own.
  bool is_gate(const Rewriter& rewriter, const Projection& layer) const {
    const ValueId id = layer.node->result();
    const TensorType& type = rewriter.type(id);
    if (rewriter.analysis.use_count(id) != 1 || users_[id].size() != 1 || !is_float(type.dtype) ||
        layer.activation == "relu6")
      return false;
    const Node& product = *users_[id].front();
    if (!product.is("aten::mul.Tensor") || product.results.size() != 1) return false;
    const TensorType* gated = rewriter.graph.type_of(product.result());
    if (gated == nullptr || !gated->has_dtype_and_shape_of(type)) return false;
    const Kernel* kernel = first_kernel(rewriter.graph, rewriter.target, product);
    const OpDef& chain = *OpTable::builtin().find("opmux::elementwise")->op;
    return kernel != nullptr &&
           kernel->plugin->kernel_for(chain, type.dtype, OPMUX_DEVICE_CPU) != nullptr;
  }

  /// Whether no reader of `id` would make a new copy of it, if it had the strides of `view`.
  bool is_read_in_place(const Rewriter& rewriter, ValueId id, const Tensor& view, int depth) const {
    if (view.is_contiguous()) return true;
    const Graph& graph = rewriter.graph;
    if (depth == kMostViews || rewriter.analysis.last_use(id) == GraphAnalysis::kEnd) return false;
    const bool was_contiguous = placeholder_for(rewriter.type(id)).is_contiguous();
    const auto takes_strides = [](const RoutedCall& call) {
      return !call.route.kernels.empty() &&
             (call.route.kernels[0]->takes & OPMUX_TAKES_STRIDES) != 0;
    };
    return std::ranges::all_of(users_[id], [&](const Node* user) {
      DryRunResult run = dry_run(graph, rewriter.target, *user, {{id, view}});
      if (!run.calls.empty()) {
        return run.calls.size() <= routed_calls(graph, rewriter.target, *user).size() &&
               (!was_contiguous || std::ranges::all_of(run.calls, takes_strides));
      }
      for (size_t i = 0; i < user->results.size() && std::cmp_less(i, run.results.size()); ++i) {
        const Tensor& result = run.results[static_cast<int64_t>(i)];
        if (result.defined() && graph.type_of(user->results[i]) != nullptr &&
            !is_read_in_place(rewriter, user->results[i], result, depth + 1))
          return false;
      }
      return true;
    });
  }

  std::vector<MatchedNodes> users_;  ///< by ValueId
  std::vector<ProjectionGroup> groups_;
  ProjectionGroup open_;
  size_t checked_ = 0;  ///< how many of the open group's layers are known to fit
  std::string kind_;
};

}  // namespace

const Plugin* plugin_of_product(const Rewriter& rewriter, const Node& node) {
  // A copy of the input may come before the product.
  const std::vector<RoutedCall> calls = routed_calls(rewriter.graph, rewriter.target, node);
  return calls.empty() || calls.back().route.kernels.empty()
             ? nullptr
             : calls.back().route.kernels[0]->plugin;
}

TensorType with_last_size(TensorType type, int64_t size) {
  type.sizes.back() = size;
  type.symbolic_sizes.back().clear();
  const Dims strides = dense_strides(type.sizes);
  type.strides.assign(strides.begin(), strides.end());
  type.offset = 0;
  type.symbolic_offset.clear();
  return type;
}

std::vector<ProjectionGroup> find_projection_groups(Graph& graph, const Target& target) {
  GroupFinder finder(graph);
  Rewriter::apply(graph, target,
                  [&](Rewriter& rewriter, Node& node) { finder.see(rewriter, node); });
  return finder.finish();
}

}  // namespace opmux::program
