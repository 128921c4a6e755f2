#include <algorithm>
#include <set>

#include "program/plan/passes.hpp"

namespace opmux::program {
namespace {

bool is_any(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.target) > 0;
}

/// Whether two views of one storage, with the same shape, address the same elements.
bool have_the_same_elements(const TensorType& a, const TensorType& b) {
  for (size_t dim = 0; dim < a.sizes.size(); ++dim) {
    if (a.sizes[dim] != 1 && a.strides[dim] != b.strides[dim]) return false;
  }
  return a.offset == b.offset;
}

/// `To` is the view of one form of aten::to.
template <class To>
bool forces_no_copy(const Graph& graph, const Node& node) {
  return graph.argument_equals(node, To::kCopy, false) &&
         graph.argument_is_none(node, To::kMemoryFormat);
}

/// Whether PyTorch gives the first argument itself, or a view that is just like it.
bool is_identity(const Rewriter& rewriter, const Node& node, ValueId self) {
  const Graph& graph = rewriter.graph;
  if (is_any(node, {"aten::dropout", "aten::dropout_"}))
    return graph.argument_equals(node, schema::dropout::kTrain, false) ||
           graph.argument_equals(node, schema::dropout::kP, 0);
  if (!rewriter.type(self).has_dtype_and_shape_of(rewriter.type(node.result()))) return false;
  // Decompositions use as_strided to restate the strides of dims of size 1. If it stayed, no pass
  // could change the strides of any value before it.
  if (node.is("aten::as_strided"))
    return have_the_same_elements(rewriter.type(self), rewriter.type(node.result())) &&
           !rewriter.analysis.shape_may_differ(self);
  if (is_any(node, {"aten::to.dtype"})) return forces_no_copy<schema::to_dtype>(graph, node);
  if (is_any(node, {"aten::to.device"})) return forces_no_copy<schema::to_device>(graph, node);
  if (is_any(node, {"aten::to.dtype_layout"}))
    return forces_no_copy<schema::to_dtype_layout>(graph, node);
  return is_any(node, {"aten::alias", "aten::detach", "aten::type_as"}) ||
         (is_any(node, {"aten::expand", "aten::view", "aten::reshape"}) &&
          !rewriter.analysis.strides_matter(node.result()) &&
          !rewriter.analysis.shape_may_differ(node.result()));
}

void drop_identity(Rewriter& rewriter, Node& node) {
  const std::optional<ValueId> self = rewriter.tensor_argument(node, schema::kSelf);
  if (!self || !is_identity(rewriter, node, *self)) return;
  rewriter.replace_result_with(*self);
  node.become("aten::alias", {as_argument(*self)});
}

/// An assertion on neither sizes nor strides only repeats what the check of the inputs has shown.
void drop_type_assertions(Graph& graph) {
  for_each_block(graph.main, [&](Block& block) {
    block.nodes.remove_if([&](const Node& node) {
      return node.is("aten::_assert_tensor_metadata") &&
             graph.argument_is_none(node, schema::_assert_tensor_metadata::kSize) &&
             graph.argument_is_none(node, schema::_assert_tensor_metadata::kStride);
    });
  });
}

/// An in-place op casts its result to self's dtype and keeps self's strides. Its functional form
/// may not.
bool functional_form_gives_the_same(const Graph& graph, const Target& target, const Node& node) {
  const TensorType* self = graph.type_of(node.arguments[schema::kSelf].values[0]);
  const std::optional<TensorType> plain = type_of_functional_result(graph, target, node);
  return self != nullptr && plain && plain->dtype == self->dtype && plain->sizes == self->sizes &&
         plain->strides == self->strides;
}

/// `x += y` is `x + y` if the graph made x, took no view of it, and does not use it again.
void make_functional(const Graph& graph, const Target& target, Block& block) {
  std::map<ValueId, const Node*> last_use;
  for (const Node& node : block.nodes)
    node.for_each_input([&](ValueId id) { last_use[id] = &node; });
  for (const ValueId id : block.outputs) last_use[id] = nullptr;
  std::set<ValueId> unshared;
  for (Node& node : block.nodes) {
    if (node.in_place && node.op->is_elementwise && node.arguments[schema::kSelf].is_single()) {
      const ValueId self = node.arguments[schema::kSelf].values[0];
      if (unshared.contains(self) && last_use[self] == &node &&
          functional_form_gives_the_same(graph, target, node)) {
        node.in_place = false;
        node.target = node.op->name();
      }
    }
    if (node.kind == Node::Kind::Op && !may_alias(node)) {
      unshared.insert(node.results.begin(), node.results.end());
    } else if (node.kind == Node::Kind::Op) {
      for (const ValueId id : node.arguments[schema::kSelf].values) unshared.erase(id);
    } else {
      node.for_each_input([&](ValueId id) { unshared.erase(id); });
    }
  }
}

void avoid_copy(Rewriter& rewriter, Node& node) {
  const std::optional<ValueId> self = rewriter.tensor_argument(node, schema::kSelf);
  if (!self || node.in_place) return;
  // Other passes change strides, after which a view may need to copy.
  if (node.is("aten::view") && !rewriter.analysis.strides_matter(node.result()))
    return node.become("aten::reshape", node.arguments);
  if (node.is("aten::view_as") && !rewriter.analysis.strides_matter(node.result()))
    return node.become("aten::reshape_as", node.arguments);
  const auto escapes = [&](ValueId id) { return rewriter.analysis.escapes(id); };
  if (!rewriter.analysis.is_fusable(node) || std::ranges::any_of(node.results, escapes)) return;
  const bool is_clone = node.is("aten::clone");
  if (is_clone || (node.is("aten::_to_copy") &&
                   rewriter.type(*self).dtype == rewriter.type(node.result()).dtype)) {
    const size_t format = is_clone ? schema::clone::kMemoryFormat : schema::_to_copy::kMemoryFormat;
    const auto* name = rewriter.graph.constant_as<std::string>(node, format);
    if (name == nullptr || *name == "preserve_format") return rewriter.replace_result_with(*self);
    return node.become(
        "aten::contiguous",
        named_arguments({{schema::contiguous::kSelf, as_argument(*self)},
                         {schema::contiguous::kMemoryFormat, node.arguments[format]}}));
  }
  const std::string_view stem = stem_of(node.target);
  if (!stem.ends_with("_copy")) return;
  std::string plain = std::string(node.target).erase(stem.size() - 5, 5);
  if (plain == "aten::view") plain = "aten::reshape";
  const OpForm* view = OpTable::builtin().find(plain);
  if (view != nullptr && view->op->kind == OpKind::View &&
      view->op->schema.parameters.size() == node.arguments.size())
    node.become(plain, node.arguments);
}

/// Turns conv1d, conv2d and conv3d into convolution, and drops the unused indices of a max pool, so
/// that the other passes need match only one form of each.
void canonicalize(Rewriter& rewriter, Node& node) {
  using Conv = schema::conv2d;  // conv1d and conv3d have the same arguments
  using Convolution = schema::convolution;
  const std::vector<Argument> given = node.arguments;
  if (node.is("aten::max_pool2d_with_indices")) {
    rewriter.try_fuse(node, {}, "aten::max_pool2d", given);
    return;
  }
  const std::optional<ValueId> input = rewriter.tensor_argument(node, Conv::kInput);
  if (!input || rewriter.analysis.shape_may_differ(*input)) return;
  const int64_t rank = rewriter.type(*input).rank();
  if ((node.is("aten::conv1d") && rank == 3) || (node.is("aten::conv2d") && rank == 4) ||
      (node.is("aten::conv3d") && rank == 5)) {
    const std::vector<RoutedCall> calls = routed_calls(rewriter.graph, rewriter.target, node);
    // The node stays if a plugin has a kernel for this very op, or a route names it.
    if (calls.empty() || calls[0].op == node.op || calls[0].is_ruled_by_whole) return;
    const auto or_default = [&](size_t index) {
      return given[index].is_list || !given[index].values.empty()
                 ? given[index]
                 : rewriter.graph.literal(*rewriter.graph.constant(node, index));
    };
    node.become("aten::convolution",
                named_arguments({{Convolution::kInput, given[Conv::kInput]},
                                 {Convolution::kWeight, given[Conv::kWeight]},
                                 {Convolution::kBias, or_default(Conv::kBias)},
                                 {Convolution::kStride, or_default(Conv::kStride)},
                                 {Convolution::kPadding, or_default(Conv::kPadding)},
                                 {Convolution::kDilation, or_default(Conv::kDilation)},
                                 {Convolution::kTransposed, rewriter.graph.literal(false)},
                                 {Convolution::kOutputPadding, rewriter.graph.literal(Ints{0})},
                                 {Convolution::kGroups, or_default(Conv::kGroups)}}));
  }
}

}  // namespace

void simplify(Graph& graph, const Target& target) {
  drop_type_assertions(graph);
  Rewriter::apply(graph, target, drop_identity);
  for_each_block(graph.main, [&](Block& block) { make_functional(graph, target, block); });
  Rewriter::apply(graph, target, avoid_copy);
  Rewriter::apply(graph, target, canonicalize);
}

}  // namespace opmux::program
