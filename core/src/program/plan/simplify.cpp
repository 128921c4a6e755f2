#include <algorithm>
#include <ranges>

#include "program/plan/passes.hpp"
#include "tensor/layout.hpp"

namespace opmux::program {
namespace {

bool is_any(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.target) > 0;
}

/// Whether two views of one storage, with the same shape, address the same elements in every run.
bool have_same_elements(const TensorType& a, const TensorType& b) {
  for (size_t dim = 0; dim < a.sizes.size(); ++dim) {
    if (a.sizes[dim] == 1 && a.symbolic_sizes[dim].empty()) continue;
    if (a.strides[dim] != b.strides[dim] || a.symbolic_strides[dim] != b.symbolic_strides[dim])
      return false;
  }
  return a.offset == b.offset && a.symbolic_offset == b.symbolic_offset;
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
  // could change the strides of any value before it. The model's own call means those very
  // strides, whatever an input's are.
  if (node.is("aten::as_strided"))
    return !node.is_the_models_own &&
           have_same_elements(rewriter.type(self), rewriter.type(node.result())) &&
           !rewriter.analysis.shape_may_differ(self);
  if (node.is("aten::to.dtype")) return forces_no_copy<schema::to_dtype>(graph, node);
  if (node.is("aten::to.device")) return forces_no_copy<schema::to_device>(graph, node);
  if (node.is("aten::to.dtype_layout")) return forces_no_copy<schema::to_dtype_layout>(graph, node);
  return is_any(node, {"aten::alias", "aten::detach", "aten::type_as"}) ||
         (is_any(node, {"aten::expand", "aten::reshape"}) &&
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

bool pads_nothing(const Graph& graph, const Node& node) {
  if (!node.is("aten::pad") && !node.is("aten::constant_pad_nd")) return false;
  const auto* amounts = graph.constant_as<Ints>(node, schema::pad::kPad);
  return amounts != nullptr && std::ranges::count(*amounts, 0) == std::ssize(*amounts);
}

void avoid_copy(Rewriter& rewriter, Node& node) {
  const std::optional<ValueId> self = rewriter.tensor_argument(node, schema::kSelf);
  if (!self || node.in_place) return;
  const auto escapes = [&](ValueId id) { return rewriter.analysis.escapes(id); };
  if (!rewriter.analysis.is_fusable(node) || !rewriter.analysis.is_unchanged_while_in_use(node) ||
      std::ranges::any_of(node.results, escapes))
    return;
  // A copy that the example did not need would only undo the layouts that later passes choose.
  if (node.is("aten::contiguous") &&
      have_same_elements(rewriter.type(*self), rewriter.type(node.result())))
    return rewriter.replace_result_with(*self);
  if (pads_nothing(rewriter.graph, node)) return rewriter.replace_result_with(*self);
  if (node.is("aten::copy")) {
    const std::optional<ValueId> source = rewriter.tensor_argument(node, schema::copy::kSrc);
    if (source && rewriter.type(*source).has_dtype_and_shape_of(rewriter.type(node.result())))
      rewriter.replace_result_with(*source);
    return;
  }
  const bool is_clone = node.is("aten::clone");
  if (is_clone || (node.is("aten::_to_copy") &&
                   rewriter.type(*self).dtype == rewriter.type(node.result()).dtype)) {
    const size_t format = is_clone ? schema::clone::kMemoryFormat : schema::_to_copy::kMemoryFormat;
    const auto* name = rewriter.graph.constant_as<std::string>(node, format);
    if (name == nullptr || *name == "preserve_format") return rewriter.replace_result_with(*self);
    rewriter.analysis.add_alias(node.result(), *self);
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
  if (view == nullptr || view->op->kind != OpKind::View ||
      view->op->schema.parameters.size() != node.arguments.size())
    return;
  for (const ValueId id : node.results) rewriter.analysis.add_alias(id, *self);
  node.become(plain, node.arguments);
}

/// A copy into one layout is wasted if only permutes lead from it to a node that makes a copy of
/// its own where it needs one. PyTorch's decomposition of attention ends so.
void skip_first_copy(Rewriter& rewriter, Node& node) {
  if ((!node.is("aten::contiguous") && !node.is("aten::reshape")) ||
      !rewriter.analysis.is_fusable(node))
    return;
  std::optional<ValueId> id = rewriter.tensor_argument(node, schema::kSelf);
  MatchedNodes permutes;
  while (const Node* permute = rewriter.single_use_producer(id, {"aten::permute"})) {
    permutes.push_back(permute);
    id = rewriter.tensor_argument(*permute, schema::kSelf);
  }
  const Node* copy = rewriter.single_use_producer(id, {"aten::contiguous"});
  if (copy == nullptr || permutes.empty()) return;
  Argument permuted = copy->arguments[schema::kSelf];
  for (const Node* permute : std::views::reverse(permutes)) {
    permuted = as_argument(rewriter.insert_node(
        "aten::permute",
        named_arguments({{schema::permute::kSelf, permuted},
                         {schema::permute::kDims, permute->arguments[schema::permute::kDims]}}),
        rewriter.type(permute->result())));
  }
  node.arguments[schema::kSelf] = permuted;
}

/// Spells `mT` as the transpose that the other passes match.
void spell_out_transpose(Rewriter& rewriter, Node& node) {
  const std::optional<ValueId> self = rewriter.tensor_argument(node, schema::kSelf);
  if (!node.is("aten::mT") || !self || rewriter.type(*self).rank() < 2 ||
      rewriter.analysis.shape_may_differ(*self))
    return;
  node.become("aten::transpose.int",
              {as_argument(*self), rewriter.graph.literal(-2), rewriter.graph.literal(-1)});
}

/// conv1d and conv3d have the same arguments, and so have the forms with a named padding.
using Conv = schema::conv2d;

/// `images` with one more zero at the end of each of the last dims whose `padding` is odd.
ValueId with_odd_padding(Rewriter& rewriter, ValueId images, const Ints& padding) {
  TensorType type = rewriter.type(images);
  Ints amounts;
  for (size_t i = padding.size(); i-- > 0;) {
    amounts.insert(amounts.end(), {0, padding[i] % 2});
    if (padding[i] % 2 == 0) continue;
    type.sizes[i + 2] = checked_add(type.sizes[i + 2], 1);
    if (std::string& size = type.symbolic_sizes[i + 2]; !size.empty())
      size = text("(", size, ") + 1");
  }
  if (std::ranges::max(amounts) == 0) return images;
  const Dims strides = dense_strides(type.sizes, MemoryFormat::Contiguous);
  type.strides.assign(strides.begin(), strides.end());
  type.offset = 0;
  type.symbolic_offset.clear();
  using Pad = schema::constant_pad_nd;
  return rewriter.insert_node("aten::constant_pad_nd",
                              named_arguments({{Pad::kSelf, as_argument(images)},
                                               {Pad::kPad, rewriter.graph.literal(amounts)},
                                               {Pad::kValue, rewriter.graph.literal(0)}}),
                              type);
}

/// What the padding "valid" or "same" adds to each of `dims` dims, at both ends together. Empty if
/// that may vary, or if the op would refuse its arguments.
std::optional<Ints> named_padding(const Rewriter& rewriter, const Node& conv, int64_t dims) {
  const Graph& graph = rewriter.graph;
  Ints padding(static_cast<size_t>(dims), 0);
  const auto* name = graph.constant_as<std::string>(conv, Conv::kPadding);
  if (name != nullptr && *name == "valid") return padding;
  const std::optional<ValueId> weight = rewriter.tensor_argument(conv, Conv::kWeight);
  const auto* stride = graph.constant_as<Ints>(conv, Conv::kStride);
  const auto* dilation = graph.constant_as<Ints>(conv, Conv::kDilation);
  if (name == nullptr || *name != "same" || !weight || stride == nullptr || dilation == nullptr ||
      std::ranges::count(*stride, 1) != std::ssize(*stride) ||
      (dilation->size() != 1 && dilation->size() != padding.size()) ||
      rewriter.analysis.shape_may_differ(*weight) || rewriter.type(*weight).rank() != dims + 2)
    return std::nullopt;
  const TensorType& filters = rewriter.type(*weight);
  for (size_t i = 0; i < padding.size(); ++i) {
    padding[i] = checked_mul(filters.sizes[i + 2] - 1, (*dilation)[i % dilation->size()]);
    if (padding[i] < 0 || !filters.symbolic_sizes[i + 2].empty()) return std::nullopt;
  }
  return padding;
}

void canonicalize_convolution(Rewriter& rewriter, Node& node) {
  using Convolution = schema::convolution;
  const std::optional<ValueId> input = rewriter.tensor_argument(node, Conv::kInput);
  if (!input || rewriter.analysis.shape_may_differ(*input)) return;
  const int64_t dims = rewriter.type(*input).rank() - 2;
  const std::string plain = text("aten::conv", dims, "d");
  if (!node.is(plain) && !node.is(plain + ".padding")) return;
  const std::vector<RoutedCall> calls = routed_calls(rewriter.graph, rewriter.target, node);
  // The node stays if a plugin has a kernel for such an op itself, or a route names it.
  const auto is_claimed = [&](const RoutedCall& call) {
    return call.op == node.op || call.op->name() == plain || call.is_ruled_by_whole;
  };
  if (calls.empty() || std::ranges::any_of(calls, is_claimed)) return;
  std::vector<Argument> given = node.arguments;
  if (!node.is(plain)) {
    std::optional<Ints> padding = named_padding(rewriter, node, dims);
    if (!padding) return;
    given[Conv::kInput] = as_argument(with_odd_padding(rewriter, *input, *padding));
    for (int64_t& at_each_end : *padding) at_each_end /= 2;
    given[Conv::kPadding] = rewriter.graph.literal(*padding);
  }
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

/// Turns conv1d, conv2d and conv3d into convolution, and drops the unused indices of a max pool, so
/// that the other passes need match only one form of each.
void canonicalize(Rewriter& rewriter, Node& node) {
  if (node.is("aten::max_pool2d_with_indices")) {
    rewriter.try_fuse(node, {}, "aten::max_pool2d", std::vector(node.arguments));
  } else if (node.target.starts_with("aten::conv")) {
    canonicalize_convolution(rewriter, node);
  }
}

}  // namespace

void simplify(Graph& graph, const Target& target) {
  drop_type_assertions(graph);
  Rewriter::apply(graph, target, drop_identity);
  remove_local_writes(graph, target);
  Rewriter::apply(graph, target, avoid_copy);
  Rewriter::apply(graph, target, skip_first_copy);
  Rewriter::apply(graph, target, spell_out_transpose);
  Rewriter::apply(graph, target, canonicalize);
}

}  // namespace opmux::program
