#include "conformance/cases/case.hpp"

#include <algorithm>
#include <cmath>
#include <opmux/sdk/dims.hpp>
#include <opmux/sdk/dispatch.hpp>

namespace opmux::conformance {
namespace {

size_t argument_index(const OpInfo& op, std::string_view name) {
  return static_cast<size_t>(std::ranges::find(op.arguments, name, &OpInfo::Argument::name) -
                             op.arguments.begin());
}

}  // namespace

std::string describe(const Case& call) {
  std::string list;
  for (const Value& value : call.args) list += text(list.empty() ? "" : ", ", to_string(value));
  for (const auto& [name, value] : call.keywords)
    list += text(list.empty() ? "" : ", ", name, "=", to_string(value));
  return "(" + list + ")";
}

const Value* find_argument(const OpInfo& op, const Case& call, std::string_view name) {
  const size_t arg_index = argument_index(op, name);
  if (arg_index < call.args.size()) return &call.args[arg_index];
  const auto keyword = std::ranges::find(call.keywords, name, &Keywords::value_type::first);
  return keyword == call.keywords.end() ? nullptr : &keyword->second;
}

Case map_arguments(const OpInfo& op, const Case& call,
                   const std::function<Value(size_t, const Value&)>& change) {
  Case changed = call;
  for (size_t i = 0; i < call.args.size() && i < op.arguments.size(); ++i)
    changed.args[i] = change(i, call.args[i]);
  for (auto& [name, value] : changed.keywords) {
    if (const size_t arg_index = argument_index(op, name); arg_index < op.arguments.size())
      value = change(arg_index, value);
  }
  return changed;
}

Case map_tensors(const OpInfo& op, const Case& call,
                 const std::function<Tensor(size_t, const Tensor&)>& change) {
  return map_arguments(op, call, [&](size_t arg_index, const Value& value) -> Value {
    if (const auto* tensor = value.get_if<Tensor>()) return change(arg_index, *tensor);
    const auto* list = value.get_if<Tensors>();
    if (list == nullptr) return value;
    Tensors changed;
    for (const Tensor& item : *list)
      changed.push_back(item.defined() ? change(arg_index, item) : item);
    return changed;
  });
}

std::vector<std::pair<size_t, Tensor>> tensors_of(const OpInfo& op, const Case& call) {
  std::vector<std::pair<size_t, Tensor>> tensors;
  map_tensors(op, call, [&](size_t arg_index, const Tensor& tensor) {
    return tensors.emplace_back(arg_index, tensor).second;
  });
  return tensors;
}

Case with_tensor(const OpInfo& op, const Case& call, size_t number, const Tensor& tensor) {
  size_t next = 0;
  return map_tensors(op, call,
                     [&](size_t, const Tensor& own) { return next++ == number ? tensor : own; });
}

bool is_index(const OpInfo& op, size_t arg_index) {
  const std::string& name = op.arguments[arg_index].name;
  return name == "index" || name == "indices";
}

bool holds_data(const OpInfo& op, size_t arg_index, const Tensor& tensor) {
  if (op.elementwise || !is_integral(tensor.dtype())) return true;
  const std::string& name = op.arguments[arg_index].name;
  return !is_index(op, arg_index) && name != "offsets" && name != "repeats" &&
         name.find("mask") == std::string::npos;
}

int64_t extent_of(IntList sizes, IntList strides) {
  if (sizes.contains(0)) return 0;
  int64_t extent = 1;
  for (int64_t dim = 0; dim < sizes.size(); ++dim) extent += (sizes[dim] - 1) * strides[dim];
  return extent;
}

void set_element(const Tensor& tensor, int64_t position, const Scalar& value) {
  tensor.as_strided({}, {}, tensor.storage_offset() + position)
      .copy_from(scalar_tensor(value, tensor.dtype()));
}

Tensors flatten(const Values& values) {
  Tensors tensors;
  for (const Value& value : values) {
    if (const auto* list = value.get_if<Tensors>()) {
      tensors.insert(tensors.end(), list->begin(), list->end());
    } else if (const auto* number = value.get_if<Scalar>()) {
      tensors.push_back(scalar_tensor(*number, number->dtype()));
    } else {
      tensors.push_back(value.is_none() ? Tensor() : value.tensor());
    }
  }
  return tensors;
}

Tensors evaluate(const Runtime& runtime, const OpInfo& op, const Case& call, Trace* trace) {
  Tensors mutated;
  const Case own = map_tensors(op, call, [&](size_t arg_index, const Tensor& tensor) {
    return op.arguments[arg_index].mutated ? mutated.emplace_back(duplicate(tensor)) : tensor;
  });
  Tensors results = flatten(runtime.call(op.name, own.args, own.keywords, trace));
  results.insert(results.end(), mutated.begin(), mutated.end());
  return results;
}

Tensor duplicate(const Tensor& tensor) {
  if (tensor.device().type != OPMUX_DEVICE_CPU) return tensor.copy_as(tensor.dtype());
  Tensor copy = Tensor::empty_strided(tensor.sizes(), tensor.strides(), tensor.dtype());
  copy.copy_from(tensor);
  return copy;
}

std::vector<double> elements_of(const Tensor& tensor) {
  return broadcast_elements(tensor, tensor.sizes());
}

std::vector<double> broadcast_elements(const Tensor& tensor, IntList sizes) {
  std::vector<double> elements(static_cast<size_t>(sdk::product(sizes)));
  Tensor::borrow(elements.data(), sizes, DType::Float64).copy_from(tensor);
  return elements;
}

std::vector<double> magnitudes_of(const Tensor& tensor) {
  if (!is_complex(tensor.dtype())) {
    std::vector<double> elements = elements_of(tensor);
    for (double& element : elements) element = std::abs(element);
    return elements;
  }
  const Tensor wide = tensor.copy_as(DType::Complex128);
  const auto* numbers = wide.data<std::complex<double>>();
  std::vector<double> magnitudes(static_cast<size_t>(tensor.numel()));
  std::transform(numbers, numbers + wide.numel(), magnitudes.begin(),
                 [](auto number) { return std::abs(number); });
  return magnitudes;
}

double largest_finite_magnitude(const Tensor& tensor) {
  double largest = 0;
  for (const double x : magnitudes_of(tensor)) {
    if (std::isfinite(x)) largest = std::max(largest, x);
  }
  return largest;
}

Tensor scalar_tensor(const Scalar& number, DType dtype) {
  Tensor tensor = Tensor::empty({}, dtype);
  sdk::dispatch<kEveryDType>(dtype, [&]<class T>() { *tensor.data<T>() = number.to<T>(); });
  return tensor;
}

}  // namespace opmux::conformance
