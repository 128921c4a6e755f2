#include "program/read/block_reader.hpp"

#include <algorithm>
#include <array>

#include "support/words.hpp"

namespace opmux::program {
namespace {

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

std::string name_of_inner(Json inner, const Node& outer) {
  return text(outer.name, "/", printable(inner.string_or("name", "")));
}

}  // namespace

GraphBuilder::NewValue BlockReader::read_new_value(const Union& reference) const {
  const std::optional<std::string> found = name_in(reference);
  if (!found) return {};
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
  return {name, std::move(info)};
}

ValueIds BlockReader::define_inputs() {
  ValueIds inputs;
  for (const Json input : json_.at("inputs").items())
    inputs.push_back(builder_.define(read_new_value(Union::of(input))));
  return inputs;
}

GraphBuilder::NewValues BlockReader::read_results(Json node) const {
  GraphBuilder::NewValues results;
  for (const Union& output : all_flattened(node.at("outputs")))
    results.push_back(read_new_value(output));
  return results;
}

void BlockReader::bind(Json references, const ValueIds& values) {
  const std::vector<Union> all = all_flattened(references);
  // A graph that gives nothing is saved with None for its result.
  if (values.empty() && all.size() == 1 && !name_in(all[0])) return;
  require(all.size() == values.size(), "an inner graph has ", all.size(), " inputs or outputs for ",
          values.size(), " values");
  for (size_t i = 0; i < all.size(); ++i) {
    if (const std::optional<std::string> name = name_in(all[i])) builder_.alias(*name, values[i]);
  }
}

Argument BlockReader::read_argument(const Union& argument) {
  if (const std::optional<std::string> name = name_in(argument)) return {{builder_.find(*name)}};
  const auto& [kind, held] = argument;
  if (kind == "as_device") return {{builder_.constant(name_of(device_))}};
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
  return {{builder_.constant(read_literal(argument))}};
}

ValueIds BlockReader::read_values(const std::vector<Json>& inputs, size_t first, size_t end) {
  ValueIds values;
  for (size_t i = first; i < end; ++i) {
    const Union argument = input_at(inputs, i);
    if (argument.kind == "as_ints") {
      for (const Json item : argument.held.items())
        values.push_back(builder_.constant(item.integer()));
    } else {
      std::ranges::copy(read_argument(argument).values, std::back_inserter(values));
    }
  }
  return values;
}

ValueIds BlockReader::read_nodes() {
  for (const Json node : json_.at("nodes").items()) read_node(node);
  ValueIds outputs;
  for (const Json output : json_.at("outputs").items())
    std::ranges::copy(read_argument(Union::of(output)).values, std::back_inserter(outputs));
  require(!vmap_.is_any_batched(outputs), "a graph ends inside torch.vmap");
  return outputs;
}

void BlockReader::read_node(Json json) {
  const std::string target = printable(op_name_of(json.at("target").string()));
  const std::vector<Union> outputs = all_flattened(json.at("outputs"));
  const std::optional<std::string> result_name =
      outputs.empty() ? std::nullopt : name_in(outputs[0]);
  Node node = builder_.start_node(printable(json.string_or("name", result_name.value_or(target))),
                                  read_module(json), target);
  // A hint for compilers: the graph asserts the same in nodes of their own.
  if (target.starts_with("aten::sym_constrain_range") || VmapRegions::is_marker(node)) return;
  node.is_the_models_own = read_is_the_models_own(json, target);

  const std::vector<Json> inputs = json.at("inputs").items();
  with_errors_named(label_of(node), [&] {
    if (read_in_vmap(json, node)) return;
    if (node.is("higher_order::wrap_with_set_grad_enabled")) {
      inline_wrapped(json, 1, node);
    } else if (node.is("higher_order::wrap_with_autocast") && !input_at(inputs, 2).held.boolean()) {
      inline_wrapped(json, 4, node);
    } else if (node.kind == Node::Kind::Op) {
      GraphBuilder::NamedArguments arguments = read_arguments(json);
      builder_.add_op(std::move(node), std::move(arguments), read_results(json));
    } else if (node.kind == Node::Kind::Number) {
      ValueIds operands = read_values(inputs, 0, inputs.size());
      builder_.add_number(std::move(node), std::move(operands), read_results(json));
    } else if (node.kind == Node::Kind::Unknown) {
      builder_.add_unknown(std::move(node), read_results(json));
    } else {
      read_control_flow(json, std::move(node));
    }
  });
}

/// Reads a node that starts, ends or uses a batch dim. Gives false for any other.
bool BlockReader::read_in_vmap(Json json, const Node& node) {
  const bool adds = VmapRegions::is_add_batch_dim(node);
  if (!adds && vmap_.is_unused()) return false;
  const std::vector<Json> inputs = json.at("inputs").items();
  ValueIds operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const Union& item : flattened(input_at(inputs, i))) {
      if (const std::optional<std::string> name = name_in(item))
        operands.push_back(builder_.find(*name));
    }
  }
  if (!adds && !vmap_.is_any_batched(operands)) return false;
  const GraphBuilder::NewValues results = read_results(json);
  const auto number = [&](size_t index) { return input_at(inputs, index).held.integer(); };
  bool is_read = false;
  if (node.kind == Node::Kind::Op) {
    is_read = vmap_.add_op(node, read_arguments(json), results);
  } else if (adds && results.size() == 1) {
    const std::optional<TensorType> type = read_new_value(input_at(inputs, 0)).info.type;
    is_read =
        type && vmap_.add_batch_dim(node, operands[0], *type, number(1), number(2), results[0]);
  } else if (VmapRegions::is_remove_batch_dim(node) && results.size() == 1) {
    is_read = vmap_.remove_batch_dim(node, operands[0], number(3), number(1), results[0]);
  }
  if (!is_read) {
    Node unknown = builder_.start_node(node.name, node.module, node.target + " under torch.vmap");
    unknown.name = node.name;
    builder_.add_unknown(std::move(unknown), results);
  }
  return true;
}

GraphBuilder::NamedArguments BlockReader::read_arguments(Json json) {
  GraphBuilder::NamedArguments arguments;
  for (const Json input : json.at("inputs").items()) {
    std::string name = input.at("name").string();
    arguments.emplace_back(std::move(name), read_argument(Union::of(input.at("arg"))));
  }
  return arguments;
}

void BlockReader::read_control_flow(Json json, Node node) {
  const std::vector<Json> inputs = json.at("inputs").items();
  const bool is_cond = node.kind == Node::Kind::Cond;
  const size_t first = is_cond ? 0 : 2;
  ValueIds leading = read_values(inputs, first, first + 1);
  ValueIds trailing = read_values(inputs, 3, 4);
  for (const size_t place : {0U, 1U}) {
    const Json inner = graph_at(inputs, place + (is_cond ? 1 : 0));
    builder_.enter_block(name_of_inner(inner, node));
    BlockReader reader(builder_, inner.at("graph"), device_);
    ValueIds operands = reader.define_inputs();
    node.blocks.push_back(builder_.leave_block(std::move(operands), reader.read_nodes()));
  }
  builder_.add_control_flow(std::move(node), std::move(leading), std::move(trailing),
                            read_results(json));
}

void BlockReader::inline_wrapped(Json json, size_t graph_index, const Node& node) {
  const std::vector<Json> inputs = json.at("inputs").items();
  const Json inner = graph_at(inputs, graph_index);
  const ValueIds operands = read_values(inputs, graph_index + 1, inputs.size());
  builder_.enter_inlined(name_of_inner(inner, node));
  BlockReader reader(builder_, inner.at("graph"), device_);
  reader.bind(reader.json_.at("inputs"), operands);
  const ValueIds results = reader.read_nodes();
  builder_.leave_inlined();
  bind(json.at("outputs"), results);
}

}  // namespace opmux::program
