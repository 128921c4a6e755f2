#include "program/builder.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "rules/bind.hpp"
#include "support/words.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

constexpr size_t kMainBlock = 0;
constexpr size_t kEveryBlock = SIZE_MAX;

/// Each is read as the plain view beside it.
constexpr auto kInPlaceViews = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"aten::as_strided_", "aten::as_strided"},
    {"aten::squeeze_", "aten::squeeze"},
    {"aten::squeeze_.dim", "aten::squeeze.dim"},
    {"aten::squeeze_.dims", "aten::squeeze.dims"},
    {"aten::swapaxes_", "aten::swapaxes"},
    {"aten::swapdims_", "aten::swapdims"},
    {"aten::t_", "aten::t"},
    {"aten::transpose_", "aten::transpose.int"},
    {"aten::unsqueeze_", "aten::unsqueeze"},
});

/// Enough of an expression for a message.
std::string shortened(std::string_view source) {
  constexpr size_t kShown = 300;
  return printable(source.substr(0, kShown)) + (source.size() > kShown ? "..." : "");
}

void require_short(const std::string& name) {
  require(name.size() <= GraphBuilder::kLongestName, "a name is longer than the limit of ",
          GraphBuilder::kLongestName, " bytes");
}

const NumberFunction* number_function_of(std::string_view target) {
  if (target.find("::") != std::string_view::npos) return nullptr;
  return find_number_function(target.substr(target.rfind('.') + 1));
}

/// The planner relies on the kinds of the arguments that it can see.
void check_argument(const Graph& graph, const Node& node, size_t index) {
  const Parameter& parameter = node.op->schema.parameters[index];
  const Argument& argument = node.arguments[index];
  if (argument.is_list) {
    require(parameter.type != ArgType::Tensor, node.target, " has a list for its argument '",
            parameter.name, "'");
    return;
  }
  require(argument.values.size() == 1 || (argument.values.empty() && parameter.has_default()),
          node.target, " lacks its argument '", parameter.name, "'");
  const Value* literal = argument.is_single() ? graph.constant(argument.values[0]) : nullptr;
  if (literal == nullptr) return;
  const bool is_wrapped = parameter.type == ArgType::Tensor && literal->get_if<Scalar>() != nullptr;
  Value room;
  if (!is_wrapped) coerce_argument(*node.op, parameter, *literal, room);
}

}  // namespace

void check_type(const TensorType& type) {
  require(type.strides.size() == type.sizes.size(), "a tensor has the sizes ", IntList(type.sizes),
          " but the strides ", IntList(type.strides));
  require(type.symbolic_sizes.size() == type.sizes.size() &&
              type.symbolic_strides.size() == type.sizes.size(),
          "a tensor does not say of each size and stride whether it varies");
  bytes_to_allocate(type.sizes, type.strides, type.dtype);
}

GraphBuilder::GraphBuilder(Graph& graph, const OpTable& ops)
    : graph_(graph), ops_(ops), scopes_{{"", false}}, blocks_{{kMainBlock}}, guard_parser_(graph) {}

ValueId GraphBuilder::add_value(ValueInfo info, size_t block) {
  require(graph_.values.size() < kMostValues, "it has more values than the limit of ", kMostValues);
  owners_.push_back(block);
  return graph_.add(std::move(info));
}

ValueId GraphBuilder::define(NewValue value) {
  const std::string name = value.name.value_or("");
  const auto parse = [&](const std::string& source) {
    if (!source.empty()) graph_.expressions.try_to_add(source);
    require_few_terms();
  };
  if (const std::optional<TensorType>& type = value.info.type) {
    with_errors_named(text("the tensor '", printable(name), "'"), [&] { check_type(*type); });
    std::ranges::for_each(type->symbolic_sizes, parse);
    std::ranges::for_each(type->symbolic_strides, parse);
    parse(type->symbolic_offset);
  }
  parse(value.info.expression);
  const ValueId id = add_value(std::move(value.info), blocks_.back().number);
  require(!value.name || scopes_.back().names.emplace(name, id).second, "it defines the value '",
          printable(name), "' twice");
  return id;
}

ValueId GraphBuilder::constant(Value value) {
  return add_value(ValueInfo::for_constant(std::move(value)), kEveryBlock);
}

void GraphBuilder::alias(const std::string& name, ValueId id) {
  require_visible(id);
  scopes_.back().names[name] = id;
}

ValueId GraphBuilder::find(const std::string& name) const {
  const auto found = scopes_.back().names.find(name);
  if (found == scopes_.back().names.end()) {
    fail("it uses the value '", printable(name),
         "', which is not defined before it; export the model again");
  }
  return found->second;
}

void GraphBuilder::require_visible(ValueId id) const {
  require(
      id < owners_.size() && (owners_[id] == kEveryBlock || owners_[id] == blocks_.back().number),
      "it uses a value of another graph");
}

void GraphBuilder::require_few_terms() const {
  require(graph_.expressions.term_count() + guard_terms_ <= kMostTerms,
          "its sizes and guards have more terms than the limit of ", kMostTerms);
}

void GraphBuilder::require_readable(const std::string& expression, std::string_view what) {
  if (expression.empty() || graph_.expressions.find(expression) != nullptr) return;
  with_errors_named(text("cannot check ", what, " ", shortened(expression)),
                    [&] { graph_.expressions.add(expression); });
  require_few_terms();
}

void GraphBuilder::enter(const std::string& name, bool is_inlined) {
  require(scopes_.size() <= kDeepest, "its graphs are nested deeper than the limit of ", kDeepest);
  require_short(name);
  scopes_.push_back({name + "/", is_inlined});
}

void GraphBuilder::enter_block(const std::string& name) {
  enter(name, false);
  blocks_.push_back({++block_count_});
}

Block GraphBuilder::leave_block(ValueIds inputs, ValueIds outputs) {
  require(blocks_.size() > 1 && !scopes_.back().is_inlined, "no inner graph is open");
  for (const ValueId id : inputs) require_visible(id);
  for (const ValueId id : outputs) require_visible(id);
  Block block{std::move(inputs), std::move(blocks_.back().nodes), std::move(outputs)};
  blocks_.pop_back();
  scopes_.pop_back();
  return block;
}

void GraphBuilder::enter_inlined(const std::string& name) { enter(name, true); }

void GraphBuilder::leave_inlined() {
  require(scopes_.back().is_inlined, "no inlined graph is open");
  scopes_.pop_back();
}

Node GraphBuilder::start_node(const std::string& name, std::string module,
                              std::string target) const {
  Node node{.name = scopes_.back().prefix + name,
            .module = std::move(module),
            .target = std::move(target)};
  for (const auto& [in_place, plain] : kInPlaceViews) {
    if (node.target != in_place) continue;
    node.target = plain;
    node.replaces_self = true;
  }
  if (const OpForm* form = ops_.find(node.target); form != nullptr && form->form != Form::Out) {
    node.op = form->op;
    node.in_place = form->form == Form::InPlace;
  } else if (node.is("higher_order::cond")) {
    node.kind = Node::Kind::Cond;
  } else if (node.is("higher_order::while_loop")) {
    node.kind = Node::Kind::Loop;
  } else {
    node.function = number_function_of(node.target);
    node.kind = node.function != nullptr ? Node::Kind::Number : Node::Kind::Unknown;
  }
  return node;
}

void GraphBuilder::add_node(Node node, NewValues results) {
  require(++node_count_ <= kMostNodes, "it has more nodes than the limit of ", kMostNodes);
  node.for_each_input([&](ValueId id) { require_visible(id); });
  for (NewValue& result : results) node.results.push_back(define(std::move(result)));
  (blocks_.size() == 1 ? graph_.main.nodes : blocks_.back().nodes).push_back(std::move(node));
}

void GraphBuilder::add_op(Node node, NamedArguments arguments, NewValues results) {
  require(node.op != nullptr, node.target, " is not an op");
  const auto& schema = node.op->schema;
  node.arguments.resize(schema.parameters.size());
  for (auto& [name, argument] : arguments) {
    int64_t index = schema.index_of(name);
    // An in-place form calls its first argument self, whatever the plain form does.
    if (index < 0 && name == "self" && node.in_place) index = 0;
    require(index >= 0, node.target, " has no argument '", printable(name), "'; its schema is ",
            schema.text);
    for (const ValueId id : argument.values) require_visible(id);
    node.arguments[static_cast<size_t>(index)] = std::move(argument);
  }
  for (size_t i = 0; i < node.arguments.size(); ++i) check_argument(graph_, node, i);
  add_node(std::move(node), std::move(results));
}

void GraphBuilder::add_number(Node node, ValueIds operands, NewValues results) {
  require(node.function != nullptr, node.target, " is not arithmetic");
  require(std::cmp_equal(operands.size(), node.function->operands), node.target, " takes ",
          node.function->operands, " numbers");
  node.arguments = {{std::move(operands), true}};
  add_node(std::move(node), std::move(results));
}

void GraphBuilder::add_control_flow(Node node, ValueIds leading, ValueIds trailing,
                                    NewValues results) {
  const bool is_cond = node.kind == Node::Kind::Cond;
  require((is_cond || node.kind == Node::Kind::Loop) && node.blocks.size() == 2,
          "it is no branch or loop with two inner graphs");
  for (const Block& inner : node.blocks) {
    require(inner.inputs.size() == trailing.size() + (is_cond ? 0 : leading.size()),
            "an inner graph differs from it in its number of operands");
  }
  require(is_cond ? leading.size() == 1
                  : node.blocks[Node::kLoopTest].outputs.size() == 1 &&
                        node.blocks[Node::kLoopBody].outputs.size() == leading.size(),
          "it does not have one predicate, or its body does not give what it carries");
  const auto fits = [&](const Block& inner) { return inner.outputs.size() == results.size(); };
  require(!is_cond || std::ranges::all_of(node.blocks, fits),
          "its branches differ from it in their number of results");
  require(is_cond || fits(node.blocks[Node::kLoopBody]),
          "its body differs from it in its number of results");
  node.arguments = {{std::move(leading), true}, {std::move(trailing), true}};
  add_node(std::move(node), std::move(results));
}

void GraphBuilder::add_unknown(Node node, NewValues results) {
  require(node.kind == Node::Kind::Unknown, node.target, " lacks its arguments");
  add_node(std::move(node), std::move(results));
}

void GraphBuilder::add_input(ValueId id, std::string name, std::string exported_name) {
  require(id < owners_.size() && owners_[id] == kMainBlock, "an input is not the main graph's");
  require_short(name);
  require(input_names_.insert(name).second, "it has two inputs named '", name, "'");
  const ValueInfo& info = graph_.values[id];
  require_readable(info.expression, "the input");
  if (info.type) {
    for (const std::string& size : info.type->symbolic_sizes) require_readable(size, "the size");
  }
  graph_.main.inputs.push_back(id);
  graph_.input_names.push_back(std::move(name));
  graph_.exported_input_names.push_back(std::move(exported_name));
}

void GraphBuilder::add_update(ValueId target, ValueId value, const std::string& name) {
  require(blocks_.size() == 1 && graph_.output_names.empty(), "an update is out of order");
  require_visible(target);
  require_visible(value);
  if (updatable_.empty()) {
    updatable_.insert(graph_.main.inputs.begin(), graph_.main.inputs.end());
    for (const Weight& weight : graph_.weights) updatable_.insert(weight.id);
  }
  require(graph_.type_of(target) != nullptr && graph_.type_of(value) != nullptr &&
              updatable_.contains(target),
          "it updates '", printable(name), "', which is no tensor that it takes");
  graph_.updated.push_back(target);
  graph_.main.outputs.push_back(value);
}

void GraphBuilder::add_output(ValueId id, std::string name) {
  require(blocks_.size() == 1, "an inner graph is still open");
  require_visible(id);
  require_short(name);
  require(output_names_.insert(name).second, "it has two outputs named '", name, "'");
  graph_.main.outputs.push_back(id);
  graph_.output_names.push_back(std::move(name));
}

void GraphBuilder::add_range(const std::string& expression, int64_t lowest, int64_t highest) {
  require(!expression.empty(), "it has a range for no size");
  require_readable(expression, "the range of");
  graph_.ranges.push_back({expression, lowest, highest});
}

void GraphBuilder::add_guard(const std::string& source, const GuardParser::InputOf& input_of) {
  if (!guard_sources_.insert(source).second) return;
  std::string shown = shortened(source);
  std::optional<SizeExpression> condition = with_errors_named(
      "cannot check the guard " + shown, [&] { return guard_parser_.parse(source, input_of); });
  if (!condition) return;
  guard_terms_ += condition->term_count();
  require_few_terms();
  graph_.guards.push_back({std::move(shown), std::move(*condition)});
}

}  // namespace opmux::program
