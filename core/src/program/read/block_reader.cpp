#include "program/read/block_reader.hpp"

#include <algorithm>
#include <array>

#include "rules/bind.hpp"
#include "support/words.hpp"

namespace opmux::program {
namespace {

constexpr int kDeepestGraph = 32;
constexpr std::string_view kOpPrefix = "torch.ops.";

/// Ops that only differ from another in what they tell autograd.
constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"aten::_unsafe_view", "aten::view"},
    {"aten::detach_", "aten::alias"},
    {"aten::lift_fresh", "aten::alias"},
    {"aten::item", "aten::_local_scalar_dense"},
});

/// "aten::add.Tensor" for "torch.ops.aten.add.Tensor". Python's functions keep their names.
std::string op_name_of(std::string target) {
  if (!target.starts_with(kOpPrefix)) return target;
  target.erase(0, kOpPrefix.size());
  if (const size_t dot = target.find('.'); dot != std::string::npos) target.replace(dot, 1, "::");
  if (target.ends_with(".default")) target.erase(target.rfind('.'));
  for (const auto& [name, meant] : kSynonyms) {
    if (target == name) return std::string(meant);
  }
  return target;
}

const NumberFunction* number_function_of(const std::string& target) {
  if (target.find("::") != std::string::npos) return nullptr;
  return find_number_function(std::string_view(target).substr(target.rfind('.') + 1));
}

/// The name of the graph's value that an argument or a result refers to; nothing for a literal.
std::optional<std::string> name_in(const Union& reference) {
  const auto& [kind, held] = reference;
  if (kind == "as_tensor") return held.at("name").string();
  if (kind == "as_optional_tensor") return name_in(Union::of(held));
  const bool is_number = kind == "as_sym_int" || kind == "as_sym_float" || kind == "as_sym_bool";
  const std::optional<Json> name = is_number ? held.find("as_name") : std::nullopt;
  return name ? std::optional(name->string()) : std::nullopt;
}

/// The argument among a node's inputs at `index`.
Union input_at(const std::vector<Json>& inputs, size_t index) {
  require(index < inputs.size(), "it has too few inputs");
  return Union::of(inputs[index].at("arg"));
}

Json graph_at(const std::vector<Json>& inputs, size_t index) {
  const Union input = input_at(inputs, index);
  require(input.kind == "as_graph", "its input ", index, " is not a graph");
  return input.held;
}

bool is_list_of_values(const std::string& kind) {
  return kind == "as_tensors" || kind == "as_optional_tensors" ||
         (kind.starts_with("as_sym_") && kind.ends_with('s'));
}

/// With each list replaced by its items, in the form that they would have alone.
std::vector<Union> flattened(const Union& reference) {
  const auto& [kind, held] = reference;
  if (!is_list_of_values(kind)) return {reference};
  std::vector<Union> items;
  for (const Json item : held.items()) {
    items.push_back(kind == "as_optional_tensors" ? Union::of(item)
                                                  : Union{kind.substr(0, kind.size() - 1), item});
  }
  return items;
}

std::vector<Union> all_flattened(Json references) {
  std::vector<Union> all;
  for (const Json reference : references.items())
    std::ranges::move(flattened(Union::of(reference)), std::back_inserter(all));
  return all;
}

}  // namespace

BlockReader::BlockReader(Graph& graph, const OpTable& ops, Json json, Device device,
                         std::string prefix, int depth)
    : graph_(graph),
      ops_(ops),
      json_(json),
      device_(device),
      prefix_(std::move(prefix)),
      depth_(depth) {
  require(depth <= kDeepestGraph, "its graphs are nested deeper than the limit of ", kDeepestGraph);
}

ValueId BlockReader::find(const std::string& name) const {
  const auto found = names_.find(name);
  if (found == names_.end()) {
    fail("it uses the value '", printable(name),
         "', which is not defined before it; export the model again");
  }
  return found->second;
}

ValueId BlockReader::define(const Union& reference) {
  const std::optional<std::string> found = name_in(reference);
  if (!found) return graph_.add({});
  const std::string& name = *found;
  const std::string& kind = reference.kind;
  ValueInfo info;
  if (kind.ends_with("tensor")) {
    const Json types = json_.at("tensor_values");
    require(types.find(name).has_value(), "the tensor '", printable(name), "' has no shape");
    info.type = with_errors_named(text("the tensor '", printable(name), "'"),
                                  [&] { return read_tensor_type(types.at(name)); });
  } else {
    const Scalar unknown = kind == "as_sym_int" ? Scalar(2) : Scalar(true);
    info = read_number(json_.at(text(kind.substr(3), "_values")).at(name),
                       kind == "as_sym_float" ? Scalar(1.0) : unknown);
  }
  const ValueId id = graph_.add(std::move(info));
  require(names_.emplace(name, id).second, "it defines the value '", printable(name), "' twice");
  return id;
}

ValueIds BlockReader::define_inputs() {
  ValueIds inputs;
  for (const Json input : json_.at("inputs").items()) inputs.push_back(define(Union::of(input)));
  return inputs;
}

ValueIds BlockReader::define_results(Json node) {
  ValueIds results;
  for (const Union& output : all_flattened(node.at("outputs"))) results.push_back(define(output));
  return results;
}

void BlockReader::bind(Json references, const ValueIds& values) {
  const std::vector<Union> all = all_flattened(references);
  // A graph that gives nothing is saved with None for its result.
  if (values.empty() && all.size() == 1 && !name_in(all[0])) return;
  require(all.size() == values.size(), "an inner graph has ", all.size(), " inputs or outputs for ",
          values.size(), " values");
  for (size_t i = 0; i < all.size(); ++i) {
    if (const std::optional<std::string> name = name_in(all[i])) names_[*name] = values[i];
  }
}

Argument BlockReader::read_argument(const Union& argument) {
  if (const std::optional<std::string> name = name_in(argument)) return {{find(*name)}};
  const auto& [kind, held] = argument;
  if (kind == "as_device") return graph_.literal(name_of(device_));
  if (is_list_of_values(kind)) {
    Argument list{{}, true};
    for (const Union& item : flattened(argument)) {
      const Argument inner = read_argument(item);
      require(inner.is_single(), "a list holds another");
      list.values.push_back(inner.values[0]);
    }
    return list;
  }
  if (kind.starts_with("as_sym_") || kind == "as_optional_tensor")
    return read_argument(Union::of(held));
  return graph_.literal(read_literal(argument));
}

ValueIds BlockReader::read_values(const std::vector<Json>& inputs, size_t first, size_t end) {
  ValueIds values;
  for (size_t i = first; i < end; ++i) {
    const Union argument = input_at(inputs, i);
    if (argument.kind == "as_ints") {
      for (const Json item : argument.held.items())
        values.push_back(graph_.add_constant(item.integer()));
    } else {
      std::ranges::copy(read_argument(argument).values, std::back_inserter(values));
    }
  }
  return values;
}

BlockReader BlockReader::inner_reader(Json inner, const Node& outer) const {
  return {graph_,
          ops_,
          inner.at("graph"),
          device_,
          text(outer.name, "/", printable(inner.string_or("name", "")), "/"),
          depth_ + 1};
}

ValueIds BlockReader::read_into(Block& block) {
  for (const Json node : json_.at("nodes").items()) read_node(node, block);
  ValueIds outputs;
  for (const Json output : json_.at("outputs").items())
    std::ranges::copy(read_argument(Union::of(output)).values, std::back_inserter(outputs));
  return outputs;
}

void BlockReader::read_node(Json json, Block& block) {
  Node node{.module = read_module(json),
            .target = printable(op_name_of(json.at("target").string()))};
  const std::vector<Union> outputs = all_flattened(json.at("outputs"));
  const std::optional<std::string> result_name =
      outputs.empty() ? std::nullopt : name_in(outputs[0]);
  node.name = prefix_ + printable(json.string_or("name", result_name.value_or(node.target)));
  // A hint for compilers: the graph asserts the same in nodes of their own.
  if (node.target.starts_with("aten::sym_constrain_range")) return;

  const std::vector<Json> inputs = json.at("inputs").items();
  const auto read = [&] {
    if (node.is("higher_order::wrap_with_set_grad_enabled"))
      return inline_wrapped(json, 1, node, block);
    if (node.is("higher_order::wrap_with_autocast") && !input_at(inputs, 2).held.boolean())
      return inline_wrapped(json, 4, node, block);
    const OpForm* form = ops_.find(node.target);
    node.function = number_function_of(node.target);
    if (form != nullptr && form->form != Form::Out) {
      read_op(inputs, *form, node);
    } else if (node.function != nullptr) {
      node.kind = Node::Kind::Number;
      node.arguments = {{read_values(inputs, 0, inputs.size()), true}};
      require(std::cmp_equal(node.arguments.front().values.size(), node.function->operands),
              node.target, " takes ", node.function->operands, " numbers");
    } else if (node.is("higher_order::cond") || node.is("higher_order::while_loop")) {
      read_branches(inputs, node);
    } else {
      node.kind = Node::Kind::Unknown;
    }
    node.results = define_results(json);
    const auto fits = [&](const Block& inner) {
      return inner.outputs.size() == node.results.size();
    };
    require(node.kind != Node::Kind::Cond || std::ranges::all_of(node.blocks, fits),
            "its branches differ from it in their number of results");
    require(node.kind != Node::Kind::Loop || fits(node.blocks[Node::kLoopBody]),
            "its body differs from it in its number of results");
    block.nodes.push_back(node);
  };
  with_errors_named(label_of(node), read);
}

void BlockReader::read_op(const std::vector<Json>& inputs, const OpForm& form, Node& node) {
  const std::vector<Parameter>& parameters = form.op->schema.parameters;
  node.op = form.op;
  node.in_place = form.form == Form::InPlace;
  node.arguments.resize(parameters.size());
  for (const Json input : inputs) {
    const auto name = input.at("name").string();
    int64_t index = form.op->schema.index_of(name);
    // An in-place form calls its first argument self, whatever the plain form does.
    if (index < 0 && name == "self" && node.in_place) index = 0;
    require(index >= 0, node.target, " has no argument '", printable(name), "'; its schema is ",
            form.op->schema.text);
    node.arguments[static_cast<size_t>(index)] = read_argument(Union::of(input.at("arg")));
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Argument& argument = node.arguments[i];
    require(argument.is_list || !argument.values.empty() || parameters[i].has_default(),
            node.target, " lacks its argument '", parameters[i].name, "'");
    // The planner relies on the kinds of the arguments that it can see.
    if (!argument.is_single()) {
      require(!argument.is_list || parameters[i].type != ArgType::Tensor, node.target,
              " has a list for its argument '", parameters[i].name, "'");
    } else if (const Value* literal = graph_.constant(argument.values[0])) {
      const bool is_wrapped =
          parameters[i].type == ArgType::Tensor && literal->get_if<Scalar>() != nullptr;
      Value room;
      if (!is_wrapped) coerce_argument(*node.op, parameters[i], *literal, room);
    }
  }
}

void BlockReader::read_branches(const std::vector<Json>& inputs, Node& node) {
  const bool is_cond = node.is("higher_order::cond");
  node.kind = is_cond ? Node::Kind::Cond : Node::Kind::Loop;
  const size_t first = is_cond ? 0 : 2;
  node.arguments = {{read_values(inputs, first, first + 1), true},
                    {read_values(inputs, 3, 4), true}};
  const size_t leading = node.arguments.front().values.size();
  const size_t trailing = node.arguments.back().values.size();
  for (const size_t place : {0U, 1U}) {
    BlockReader reader = inner_reader(graph_at(inputs, place + (is_cond ? 1 : 0)), node);
    Block& inner = node.blocks.emplace_back();
    inner.inputs = reader.define_inputs();
    inner.outputs = reader.read_into(inner);
    require(inner.inputs.size() == trailing + (is_cond ? 0 : leading),
            "an inner graph differs from it in its number of operands");
  }
  require(is_cond ? leading == 1
                  : node.blocks[Node::kLoopTest].outputs.size() == 1 &&
                        node.blocks[Node::kLoopBody].outputs.size() == leading,
          "it does not have one predicate, or its body does not give what it carries");
}

void BlockReader::inline_wrapped(Json json, size_t graph_index, const Node& node, Block& block) {
  const std::vector<Json> inputs = json.at("inputs").items();
  BlockReader reader = inner_reader(graph_at(inputs, graph_index), node);
  reader.bind(reader.json_.at("inputs"), read_values(inputs, graph_index + 1, inputs.size()));
  bind(json.at("outputs"), reader.read_into(block));
}

}  // namespace opmux::program
