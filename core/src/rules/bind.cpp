#include "rules/bind.hpp"

#include <algorithm>
#include <opmux/detail/typed_call.hpp>
#include <opmux/sdk/schema_view.hpp>
#include <optional>

#include "base/names.hpp"

namespace opmux {
namespace {

template <class... Pieces>
[[noreturn]] void misuse(const Pieces&... pieces) {
  raise(ErrorKind::Usage, pieces...);
}

bool is_empty_list(const Value& value) {
  const auto* ints = value.get_if<Ints>();
  const auto* floats = value.get_if<Floats>();
  const auto* tensors = value.get_if<Tensors>();
  return (ints != nullptr && ints->empty()) || (floats != nullptr && floats->empty()) ||
         (tensors != nullptr && tensors->empty());
}

std::optional<opmux_value> coerce_number(ArgType type, const Scalar& number) {
  if (type == ArgType::Scalar) return number.raw();
  if (type == ArgType::Float && !number.is_complex()) return Scalar(number.to<double>()).raw();
  if (type == ArgType::Int && number.is_integral()) return Scalar(number.to<int64_t>()).raw();
  if (type == ArgType::Bool && number.is_integral() && (number == 0 || number == 1)) {
    return Scalar(number.to<bool>()).raw();
  }
  return std::nullopt;
}

std::optional<opmux_value> coerce_name(ArgType type, const std::string& name) {
  if (type == ArgType::String) return detail::borrow(std::string_view(name));
  if (type == ArgType::DType) return detail::borrow(parse_dtype(name));
  if (type == ArgType::MemoryFormat) return detail::borrow(parse_memory_format(name));
  if (type == ArgType::Layout) return detail::borrow(parse_layout(name));
  if (type == ArgType::Device) return detail::borrow(parse_device(name));
  return std::nullopt;
}

/// Null unless `value` is, or can stand for, the kind of list that `parameter` is.
const Value* coerce_list(const Parameter& parameter, const Value& value, Value& room) {
  const bool empty = is_empty_list(value);
  const auto* ints = value.get_if<Ints>();
  const auto* number = value.get_if<Scalar>();
  if (parameter.type == ArgType::Ints) {
    if (ints != nullptr) return &value;
    if (empty) return &(room = Ints());
    if (number == nullptr || !number->is_integral() || parameter.list_size == 0) return nullptr;
    return &(room = Ints(static_cast<size_t>(parameter.list_size), number->to<int64_t>()));
  }
  if (parameter.type == ArgType::Floats) {
    if (value.get_if<Floats>() != nullptr) return &value;
    if (ints != nullptr) return &(room = Floats(ints->begin(), ints->end()));
    return empty ? &(room = Floats()) : nullptr;
  }
  if (parameter.type == ArgType::Tensors) {
    if (value.get_if<Tensors>() != nullptr) return &value;
    return empty ? &(room = Tensors()) : nullptr;
  }
  return nullptr;
}

}  // namespace

opmux_value borrow(const Value& value) {
  if (const auto* number = value.get_if<Scalar>()) return detail::borrow(*number);
  if (const auto* tensor = value.get_if<Tensor>()) return detail::borrow(*tensor);
  if (const auto* tensors = value.get_if<Tensors>()) return detail::borrow(TensorList(*tensors));
  if (const auto* ints = value.get_if<Ints>()) return detail::borrow(IntList(*ints));
  if (const auto* floats = value.get_if<Floats>()) return detail::borrow(FloatList(*floats));
  if (const auto* name = value.get_if<std::string>())
    return detail::borrow(std::string_view(*name));
  if (const auto* dtype = value.get_if<DType>()) return detail::borrow(*dtype);
  return detail::borrow(std::nullopt);
}

BoundCall::BoundCall(const OpForm& form, const Values& args, const Keywords& keywords)
    : op_(*form.op), in_place_(form.form == Form::InPlace) {
  const Given given = sort_arguments(args, keywords);
  const std::vector<Parameter>& parameters = op_.schema.parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (given[i] == nullptr && !parameters[i].has_default()) {
      misuse("the argument '", parameters[i].name, "' is missing; the schema is ", op_.schema.text);
    }
    values_[i] = given[i] == nullptr
                     ? borrow(parameters[i].default_value)
                     : coerce_argument(op_, parameters[i], *given[i], converted_[i]);
  }
  if (in_place_) {
    if (values_[schema::kSelf].kind != OPMUX_VALUE_TENSOR)
      misuse("an in-place call needs a tensor first");
    outs_ = {given[schema::kSelf]->tensor()};
    has_outs_ = true;
  }
  if (form.form != Form::Out) return;
  if (!has_outs_) misuse("the out form needs ", join(op_.out_arguments, " and "));
  if (op_.schema.has_tensor_options() && !outs_.empty() && outs_[0].defined()) {
    opmux_value& dtype = values_[static_cast<size_t>(op_.schema.index_of("dtype"))];
    if (given[static_cast<size_t>(&dtype - values_.data())] == nullptr) {
      dtype = detail::borrow(outs_[0].dtype());
    }
  }
}

BoundCall::Given BoundCall::sort_arguments(const Values& args, const Keywords& keywords) {
  const std::vector<Parameter>& parameters = op_.schema.parameters;
  const auto positional =
      static_cast<size_t>(std::ranges::count(parameters, false, &Parameter::keyword_only));
  if (args.size() > positional) {
    misuse("takes at most ", positional, " arguments by position, not ", args.size(),
           "; the schema is ", op_.schema.text);
  }
  Given given{};
  for (size_t i = 0; i < args.size(); ++i) given[i] = &args[i];
  for (const auto& [keyword, value] : keywords) {
    const int64_t index = op_.schema.index_of(keyword);
    if (index >= 0) {
      if (std::exchange(given[static_cast<size_t>(index)], &value) != nullptr) {
        misuse("the argument '", keyword, "' is given twice");
      }
    } else if (!take_out(keyword, value)) {
      std::vector<std::string> known = op_.out_arguments;
      for (const Parameter& parameter : parameters) known.push_back(parameter.name);
      misuse("unknown argument '", keyword, "'", suggestion_or_choices(keyword, known));
    }
  }
  return given;
}

bool BoundCall::take_out(const std::string& keyword, const Value& value) {
  const std::vector<std::string>& names = op_.out_arguments;
  const auto named = std::ranges::find(names, keyword);
  if (keyword != "out" && named == names.end()) return false;
  if (value.is_none()) return true;
  if (in_place_ || names.empty()) misuse("takes no out: its result is not a new tensor");
  const auto* tensor = value.get_if<Tensor>();
  const auto* list = value.get_if<Tensors>();
  if (tensor == nullptr && list == nullptr && !is_empty_list(value)) {
    misuse("'", keyword, "' must be a tensor or a list of them, not ", to_string(value));
  }
  if (tensor != nullptr && names.size() > 1 && named != names.end()) {
    outs_.resize(names.size());
    Tensor& slot = outs_[static_cast<size_t>(named - names.begin())];
    if (slot.defined()) misuse("the output '", keyword, "' is given twice");
    slot = *tensor;
  } else {
    if (has_outs_) misuse("the outputs are given twice");
    if (tensor != nullptr) outs_ = {*tensor};
    if (list != nullptr) outs_ = *list;
  }
  has_outs_ = true;
  return true;
}

opmux_value coerce_argument(const OpDef& op, const Parameter& parameter, const Value& value,
                            Value& room) {
  const ArgType type = parameter.type;
  if (value.is_none() && parameter.optional) return borrow(value);
  if (value.get_if<Tensor>() != nullptr && type == ArgType::Tensor) return borrow(value);
  if (value.get_if<DType>() != nullptr && type == ArgType::DType) return borrow(value);
  if (const Value* list = coerce_list(parameter, value, room)) return borrow(*list);
  std::optional<opmux_value> coerced;
  if (const auto* number = value.get_if<Scalar>()) {
    const bool stands_for_tensor = type == ArgType::Tensor && op.is_elementwise;
    coerced = coerce_number(stands_for_tensor ? ArgType::Scalar : type, *number);
  } else if (const auto* name = value.get_if<std::string>()) {
    coerced = coerce_name(type, *name);
  }
  if (!coerced) {
    misuse("the argument '", parameter.name, "' must be of type ", parameter.type_name, ", but is ",
           to_string(value));
  }
  return *coerced;
}

}  // namespace opmux
