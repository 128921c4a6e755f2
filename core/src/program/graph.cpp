#include "program/graph.hpp"

#include <algorithm>
#include <utility>

namespace opmux::program {

TensorType TensorType::of(const Tensor& tensor) {
  const std::vector<std::string> fixed(static_cast<size_t>(tensor.rank()));
  return {.dtype = tensor.dtype(),
          .sizes = Ints(tensor.sizes().begin(), tensor.sizes().end()),
          .strides = Ints(tensor.strides().begin(), tensor.strides().end()),
          .symbolic_sizes = fixed,
          .offset = tensor.storage_offset(),
          .symbolic_strides = fixed};
}

bool TensorType::has_fixed_shape() const {
  return std::ranges::all_of(symbolic_sizes, &std::string::empty);
}

TensorType TensorType::transposed() const {
  TensorType type = *this;
  std::swap(type.sizes[wrap_dim(-1)], type.sizes[wrap_dim(-2)]);
  std::swap(type.strides[wrap_dim(-1)], type.strides[wrap_dim(-2)]);
  std::swap(type.symbolic_sizes[wrap_dim(-1)], type.symbolic_sizes[wrap_dim(-2)]);
  std::swap(type.symbolic_strides[wrap_dim(-1)], type.symbolic_strides[wrap_dim(-2)]);
  return type;
}

ValueInfo ValueInfo::for_constant(Value value) {
  ValueInfo info;
  if (const auto* tensor = value.get_if<Tensor>()) info.type = TensorType::of(*tensor);
  info.constant = std::move(value);
  return info;
}

void Node::become(std::string_view op_name, std::vector<Argument> new_arguments) {
  const OpForm* form = OpTable::builtin().find(op_name);
  require(form != nullptr, op_name, " is not defined");
  op = form->op;
  target = op_name;
  in_place = form->form == Form::InPlace;
  arguments = std::move(new_arguments);
  arguments.resize(op->schema.parameters.size());
}

ValueId Graph::add(ValueInfo info) {
  values.push_back(std::move(info));
  return values.size() - 1;
}

ValueId Graph::add_constant(Value value) { return add(ValueInfo::for_constant(std::move(value))); }

const Value* Graph::constant(const Node& node, size_t index) const {
  const Argument& argument = node.arguments[index];
  if (argument.is_list) return nullptr;
  return argument.values.empty() ? &node.op->schema.parameters[index].default_value
                                 : constant(argument.values[0]);
}

bool Graph::argument_is_none(const Node& node, size_t index) const {
  const Value* value = constant(node, index);
  return value != nullptr && value->is_none();
}

bool Graph::argument_equals(const Node& node, size_t index, const Scalar& number) const {
  const auto* own = constant_as<Scalar>(node, index);
  return own != nullptr && *own == number;
}

std::string label_of(const Node& node) {
  return text("node '", node.name, "'", node.module.empty() ? "" : " (in " + node.module + ")");
}

}  // namespace opmux::program
