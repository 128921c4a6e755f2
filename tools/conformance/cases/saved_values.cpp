#include "conformance/cases/saved_values.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/cases/constants.hpp"

namespace opmux::conformance {
namespace {

using Json = StrictOrderedJson;
using arrays::NamedArray;
using sdk::require;

constexpr int kDeepestNesting = 16;
/// Strides could otherwise make a small file ask for any amount of memory.
constexpr int64_t kLargestExtent = int64_t{1} << 28;

/// JSON has no NaN or infinity.
Json encode_real(double value) { return std::isfinite(value) ? Json(value) : Json(text(value)); }

double decode_real(const Json& value) {
  return value.is_string() ? std::stod(value.get<std::string>()) : value.get<double>();
}

Json encode_number(const Scalar& number) {
  if (number.is_bool()) return {{"bool", number.to<bool>()}};
  if (number.is_integral()) return {{"int", number.to<int64_t>()}};
  const auto parts = number.to<std::complex<double>>();
  if (number.is_float()) return {{"float", encode_real(parts.real())}};
  return {{"complex", Json::array({encode_real(parts.real()), encode_real(parts.imag())})}};
}

}  // namespace

Json encode_tensor(const Tensor& tensor, const std::string& name, std::vector<NamedArray>& arrays) {
  if (!tensor.defined()) return nullptr;
  // NumPy has no bfloat16 and no 8-bit floats, and float32 holds all of their values.
  const bool numpy_has_it = !dtype_info(tensor.dtype()).numpy_code.empty();
  arrays.push_back({name, numpy_has_it ? tensor : tensor.copy_as(DType::Float32)});
  return {{"array", name},
          {"dtype", name_of(tensor.dtype())},
          {"strides", Ints(tensor.strides().begin(), tensor.strides().end())},
          {"constant", is_constant(tensor)}};
}

Tensor decode_tensor(const Json& entry, const std::vector<NamedArray>& arrays) {
  if (entry.is_null()) return {};
  const auto name = entry.at("array").get<std::string>();
  const auto found = std::ranges::find(arrays, name, &NamedArray::name);
  require(found != arrays.end(), "it lacks the array '", name, "'");
  const IntList sizes = found->tensor.sizes();
  Ints strides = entry.at("strides").get<Ints>();
  require(std::ranges::all_of(
              strides, [](int64_t stride) { return stride >= 0 && stride <= kLargestExtent; }) &&
              std::ssize(strides) == sizes.size() && extent_of(sizes, strides) <= kLargestExtent,
          "the strides ", strides, " do not suit '", name, "', of shape ", sizes);
  Tensor tensor =
      Tensor::empty_strided(sizes, strides, parse_dtype(entry.at("dtype").get<std::string>()));
  tensor.copy_from(found->tensor);
  return entry.value("constant", false) ? constant(tensor) : tensor;
}

Json encode_value(const Value& value, const std::string& name, std::vector<NamedArray>& arrays) {
  if (const auto* number = value.get_if<Scalar>()) return encode_number(*number);
  if (const auto* tensor = value.get_if<Tensor>())
    return {{"tensor", encode_tensor(*tensor, name, arrays)}};
  if (const auto* ints = value.get_if<Ints>()) return {{"ints", *ints}};
  if (const auto* string = value.get_if<std::string>()) return {{"string", *string}};
  if (const auto* dtype = value.get_if<DType>()) return {{"dtype", name_of(*dtype)}};
  Json items = Json::array();
  if (const auto* tensors = value.get_if<Tensors>()) {
    for (const Tensor& item : *tensors)
      items.push_back(encode_tensor(item, text(name, "_", items.size()), arrays));
    return {{"tensors", items}};
  }
  const auto* floats = value.get_if<Floats>();
  if (floats == nullptr) return nullptr;
  for (const double item : *floats) items.push_back(encode_real(item));
  return {{"floats", items}};
}

Value decode_value(const Json& entry, const std::vector<NamedArray>& arrays) {
  if (entry.is_null()) return {};
  require(entry.is_object() && entry.size() == 1, "an argument is not an object with one key");
  const std::string& type = entry.begin().key();
  const Json& value = entry.begin().value();
  if (type == "bool") return value.get<bool>();
  if (type == "int") return value.get<int64_t>();
  if (type == "float") return decode_real(value);
  if (type == "complex") return std::complex(decode_real(value.at(0)), decode_real(value.at(1)));
  if (type == "tensor") return decode_tensor(value, arrays);
  if (type == "ints") return value.get<Ints>();
  if (type == "string") return value.get<std::string>();
  if (type == "dtype") return parse_dtype(value.get<std::string>());
  if (type == "tensors") {
    Tensors tensors;
    for (const Json& item : value) tensors.push_back(decode_tensor(item, arrays));
    return tensors;
  }
  require(type == "floats", "an argument has the unknown type '", type, "'");
  Floats floats;
  for (const Json& item : value) floats.push_back(decode_real(item));
  return floats;
}

Json header_of(const std::vector<NamedArray>& arrays, const char* name, int newest_version) {
  const auto found = std::ranges::find(arrays, name, &NamedArray::name);
  require(found != arrays.end() && found->tensor.dtype() == DType::UInt8,
          "it is no saved case: it has no array '", name, "' of bytes");
  const Tensor bytes = found->tensor.copy_as(DType::UInt8);
  const auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    require(depth <= kDeepestNesting, "its description is nested too deeply");
    return true;
  };
  Json header = Json::parse(bytes.data<std::uint8_t>(), bytes.data<std::uint8_t>() + bytes.numel(),
                            limit_depth);
  const auto version = header.at("version").get<int64_t>();
  require(version <= newest_version, "it is of version ", version,
          " and needs a newer opmux; this one reads version ", newest_version);
  return header;
}

std::string encode_file(const Json& header, const char* name, std::vector<NamedArray> arrays) {
  const std::string bytes = header.dump(1, ' ', false, Json::error_handler_t::replace);
  arrays.push_back({name, Tensor::borrow(bytes.data(), {std::ssize(bytes)}, DType::UInt8)});
  return arrays::encode_npz(arrays);
}

}  // namespace opmux::conformance
