#include "program/read/records.hpp"

#include <array>
#include <limits>

#include "support/words.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

constexpr int64_t kStridedLayout = 7;
/// The example of a size that depends on the data. It is neither empty nor broadcast.
constexpr int64_t kSomeSize = 2;

int64_t read_integer(const Json& record) {
  require(record.is_number_integer() &&
              (!record.is_number_unsigned() || record.get<std::uint64_t>() <= INT64_MAX),
          "expected a 64-bit integer, but found a ", record.type_name());
  return record.get<int64_t>();
}

double read_real(const Json& record) {
  if (!record.is_string()) return record.get<double>();
  const auto& name = record.get_ref<const std::string&>();
  if (name == "NaN") return std::numeric_limits<double>::quiet_NaN();
  require(name == "Infinity" || name == "-Infinity", "'", printable(name), "' is not a number");
  return (name[0] == '-' ? -1 : 1) * std::numeric_limits<double>::infinity();
}

DType read_dtype(const Json& record) {
  const int64_t number = read_integer(record);
  for (const DType dtype : kDTypes) {
    if (dtype_info(dtype).pt2_code == number) return dtype;
  }
  constexpr auto kLacking = std::to_array<std::pair<int64_t, const char*>>({{9, "complex32"},
                                                                            {28, "uint16"},
                                                                            {31, "float8_e4m3fnuz"},
                                                                            {32, "float8_e5m2fnuz"},
                                                                            {33, "float8_e8m0fnu"},
                                                                            {34, "uint32"},
                                                                            {35, "uint64"}});
  const auto* known =
      std::ranges::find(kLacking, number, [](const auto& row) { return row.first; });
  fail("opmux lacks the dtype ", known == kLacking.end() ? text("number ", number) : known->second,
       "; cast to one of ", kEveryDType, ", and export again");
}

Value read_memory_format(const Json& record) {
  constexpr std::array kNames{"contiguous_format", "channels_last", "channels_last_3d",
                              "preserve_format"};
  const int64_t number = read_integer(record);
  require(number >= 1 && number <= 4, "it uses the unknown memory format ", number);
  return kNames.at(static_cast<size_t>(number - 1));
}

void require_strided(const Json& layout) {
  require(
      read_integer(layout) == kStridedLayout,
      "it uses sparse or other tensors that are not strided; make them dense, and export again");
}

Scalar read_scalar(const Json& record) {
  const auto [kind, held] = variant_of(record);
  return read_literal(kind, held).get<Scalar>();
}

}  // namespace

std::pair<std::string, const Json&> variant_of(const Json& record) {
  require(record.is_object() && record.size() == 1, "expected an object with one key, but found ",
          "a ", record.type_name(), " of size ", record.size());
  return {record.begin().key(), record.begin().value()};
}

const Json::array_t& items_of(const Json& record) { return record.get_ref<const Json::array_t&>(); }

ValueInfo read_number(const Json& record, const Scalar& unknown) {
  const auto [kind, held] = variant_of(record);
  if (kind != "as_expr") return {.example = read_scalar(record)};
  const bool has_hint = held.contains("hint") && !held.at("hint").is_null();
  return {.example = has_hint ? read_scalar(held.at("hint")) : unknown,
          .formula = held.at("expr_str").get<std::string>()};
}

TensorType read_tensor_type(const Json& record) {
  require_strided(record.at("layout"));
  TensorType type;
  type.dtype = read_dtype(record.at("dtype"));
  for (const Json& size : items_of(record.at("sizes"))) {
    ValueInfo number = read_number(size, kSomeSize);
    type.sizes.push_back(number.example.to<int64_t>());
    type.formulas.push_back(std::move(number.formula));
  }
  for (const Json& stride : items_of(record.at("strides")))
    type.strides.push_back(read_number(stride, kSomeSize).example.to<int64_t>());
  type.offset = read_number(record.at("storage_offset"), 0).example.to<int64_t>();
  require(type.strides.size() == type.sizes.size(), "a tensor has the sizes ", IntList(type.sizes),
          " but the strides ", IntList(type.strides));
  bytes_to_allocate(type.sizes, type.strides, type.dtype);
  return type;
}

Value read_literal(const std::string& kind, const Json& record) {
  if (kind == "as_none") return {};
  if (kind == "as_int") return read_integer(record);
  if (kind == "as_float") return read_real(record);
  if (kind == "as_bool") return record.get<bool>();
  if (kind == "as_complex")
    return std::complex(read_real(record.at("real")), read_real(record.at("imag")));
  if (kind == "as_string") return record.get<std::string>();
  if (kind == "as_scalar_type") return read_dtype(record);
  if (kind == "as_memory_format") return read_memory_format(record);
  if (kind == "as_layout") {
    require_strided(record);
    return "strided";
  }
  if (kind == "as_floats") {
    Floats reals;
    for (const Json& item : items_of(record)) reals.push_back(read_real(item));
    return reals;
  }
  require(kind == "as_ints" || kind == "as_bools", "it has an argument of the kind '",
          printable(kind), "', which opmux does not take");
  Ints integers;
  for (const Json& item : items_of(record))
    integers.push_back(item.is_boolean() ? int64_t{item.get<bool>()} : read_integer(item));
  return integers;
}

std::string read_module(const Json& node) {
  if (!node.contains("metadata")) return {};
  // Entries of "key,path,class", from the outermost module on.
  const std::string stack = node.at("metadata").value("nn_module_stack", "");
  const std::string entry = stack.substr(stack.rfind(';') + 1);
  const size_t first = entry.find(',');
  const size_t last = entry.rfind(',');
  return first == last ? "" : printable(entry.substr(first + 1, last - first - 1));
}

}  // namespace opmux::program
