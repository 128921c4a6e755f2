#include "program/run/arguments.hpp"

#include <opmux/sdk/schema_view.hpp>

#include "call/watch.hpp"
#include "rules/bind.hpp"
#include "tensor/convert.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

Value list_of(const Parameter& parameter, const ValueIds& ids, const Lookup& value_of) {
  Tensors tensors;
  Ints ints;
  Floats floats;
  for (const ValueId id : ids) {
    const Value& item = value_of(id);
    if (parameter.type == ArgType::Tensors) {
      tensors.push_back(item.is_none() ? Tensor() : item.tensor());
    } else if (parameter.type == ArgType::Floats) {
      floats.push_back(item.get<Scalar>().to<double>());
    } else {
      ints.push_back(item.get<Scalar>().to<int64_t>());
    }
  }
  if (parameter.type == ArgType::Tensors) return tensors;
  return parameter.type == ArgType::Floats ? Value(std::move(floats)) : Value(std::move(ints));
}

/// An export leaves a plain number where PyTorch wrapped it in a tensor.
const Scalar* number_for_tensor(const OpDef& op, const Parameter& parameter, const Value& given) {
  return parameter.type == ArgType::Tensor && !op.is_elementwise ? given.get_if<Scalar>() : nullptr;
}

Tensor wrapped_on_cpu(Scalar number) {
  Tensor tensor = allocate({}, {}, number.dtype());
  write_element(tensor.data(), tensor.dtype(), number);
  return tensor;
}

Tensor wrapped(const Context& context, Scalar number) {
  if (context.tracer != nullptr) return wrapped_on_cpu(number);
  if (context.dry_run) return placeholder({}, {}, number.dtype());
  Tensor tensor = context.device_context().allocate({}, {}, number.dtype());
  context.device_context().receive(tensor, wrapped_on_cpu(number));
  return tensor;
}

}  // namespace

Results call_op(const Context& context, const Node& node, const Lookup& value_of,
                const Tensor& out) {
  const OpDef& op = *node.op;
  std::array<opmux_value, kMaxArguments> values;
  std::array<Value, kMaxArguments> made;
  std::array<Value, kMaxArguments> converted;
  for (size_t i = 0; i < node.arguments.size(); ++i) {
    const Parameter& parameter = op.schema.parameters[i];
    const Argument& argument = node.arguments[i];
    if (!argument.is_list && argument.values.empty()) {
      values[i] = borrow(parameter.default_value);
      continue;
    }
    const Value* given = argument.is_list
                             ? &(made[i] = list_of(parameter, argument.values, value_of))
                             : &value_of(argument.values[0]);
    if (const Scalar* number = number_for_tensor(op, parameter, *given))
      given = &(made[i] = wrapped(context, *number));
    values[i] = coerce_argument(op, parameter, *given, converted[i]);
  }
  Tensor target = out;
  if (node.in_place) {
    require(values[schema::kSelf].kind == OPMUX_VALUE_TENSOR, node.target, " needs a tensor first");
    target = TensorImpl::handle(values[schema::kSelf].as.tensor);
  }
  Results results;
  const Destination destination{TensorList(&target, target.defined() ? 1 : 0), target.defined(),
                                node.in_place};
  dispatch_watched(context, op, values.data(), destination, results);
  if (target.defined()) results.push_back(target);
  return results;
}

Keywords keywords_of(const Node& node, const Lookup& value_of) {
  Keywords keywords;
  for (size_t i = 0; i < node.arguments.size(); ++i) {
    const Parameter& parameter = node.op->schema.parameters[i];
    const Argument& argument = node.arguments[i];
    if (!argument.is_list && argument.values.empty()) {
      // A call by name takes these two by their names, and their defaults are numbers.
      if (parameter.type != ArgType::MemoryFormat && parameter.type != ArgType::Layout)
        keywords.emplace_back(parameter.name, parameter.default_value);
      continue;
    }
    Value value = argument.is_list ? list_of(parameter, argument.values, value_of)
                                   : value_of(argument.values[0]);
    if (const Scalar* number = number_for_tensor(*node.op, parameter, value))
      value = constant(wrapped_on_cpu(*number));
    // The graph runs on one device, and a tool may repeat it on another.
    if (parameter.type == ArgType::Device && parameter.optional) value = {};
    keywords.emplace_back(parameter.name, std::move(value));
  }
  return keywords;
}

std::string dtype_mismatch(const Node& node, const Tensor& result, const TensorType& recorded) {
  return text(node.target, " gives ", result.dtype(), ", but the export recorded ", recorded.dtype,
              ". If PyTorch's default dtype was not float32, give each factory its dtype and cast ",
              "integers before dividing them; if autocast was on, use opmux.torch.export");
}

}  // namespace opmux::program
