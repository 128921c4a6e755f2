#include "program/read/export_types.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "program/builder.hpp"
#include "support/words.hpp"

namespace opmux::program {
namespace {

constexpr int64_t kStridedLayout = 7;
/// The example of a size that depends on the data. It is neither empty nor broadcast.
constexpr int64_t kSomeSize = 2;

double read_real(Json json) {
  if (!json.is_string()) return json.real();
  const std::string name = json.string();
  if (name == "NaN") return std::numeric_limits<double>::quiet_NaN();
  require(name == "Infinity" || name == "-Infinity", "'", printable(name), "' is not a number");
  return (name[0] == '-' ? -1 : 1) * std::numeric_limits<double>::infinity();
}

DType read_dtype(Json json) {
  const int64_t number = json.integer();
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

Value read_memory_format(Json json) {
  constexpr std::array kNames{"contiguous_format", "channels_last", "channels_last_3d",
                              "preserve_format"};
  const int64_t number = json.integer();
  require(number >= 1 && number <= 4, "it uses the unknown memory format ", number);
  return kNames.at(static_cast<size_t>(number - 1));
}

void require_strided(Json layout) {
  require(
      layout.integer() == kStridedLayout,
      "it uses sparse or other tensors that are not strided; make them dense, and export again");
}

Scalar read_scalar(Json json) { return read_literal(Union::of(json)).get<Scalar>(); }

}  // namespace

Union Union::of(Json json) {
  std::vector<JsonMember> members = json.members();
  require(members.size() == 1, "expected an object with one key, but found one with ",
          members.size());
  return {std::move(members[0].key), members[0].value};
}

ValueInfo read_number(Json json, const Scalar& unknown) {
  const auto [kind, held] = Union::of(json);
  if (kind != "as_expr") return {.example = read_scalar(json)};
  const std::optional<Json> hint = held.find("hint");
  return {.example = hint ? read_scalar(*hint) : unknown,
          .expression = held.at("expr_str").string()};
}

TensorType read_tensor_type(Json json) {
  require_strided(json.at("layout"));
  TensorType type;
  type.dtype = read_dtype(json.at("dtype"));
  for (const Json size : json.at("sizes").items()) {
    ValueInfo number = read_number(size, kSomeSize);
    type.sizes.push_back(number.example.to<int64_t>());
    type.symbolic_sizes.push_back(std::move(number.expression));
  }
  for (const Json stride : json.at("strides").items()) {
    ValueInfo number = read_number(stride, kSomeSize);
    type.strides.push_back(number.example.to<int64_t>());
    type.symbolic_strides.push_back(std::move(number.expression));
  }
  ValueInfo offset = read_number(json.at("storage_offset"), 0);
  type.offset = offset.example.to<int64_t>();
  type.symbolic_offset = std::move(offset.expression);
  check_type(type);
  return type;
}

Value read_literal(const Union& literal) {
  const auto& [kind, json] = literal;
  if (kind == "as_none") return {};
  if (kind == "as_int") return json.integer();
  if (kind == "as_float") return read_real(json);
  if (kind == "as_bool") return json.boolean();
  if (kind == "as_complex")
    return std::complex(read_real(json.at("real")), read_real(json.at("imag")));
  if (kind == "as_string") return json.string();
  if (kind == "as_scalar_type") return read_dtype(json);
  if (kind == "as_memory_format") return read_memory_format(json);
  if (kind == "as_layout") {
    require_strided(json);
    return "strided";
  }
  if (kind == "as_floats") {
    Floats reals;
    for (const Json item : json.items()) reals.push_back(read_real(item));
    return reals;
  }
  require(kind == "as_ints" || kind == "as_bools", "it has an argument of the kind '",
          printable(kind), "', which opmux does not take");
  Ints integers;
  for (const Json item : json.items())
    integers.push_back(item.is_bool() ? int64_t{item.boolean()} : item.integer());
  return integers;
}

std::string read_module(Json node) {
  const std::optional<Json> metadata = node.find("metadata");
  if (!metadata) return {};
  // Entries of "key,path,class", from the outermost module on.
  const std::string stack = metadata->string_or("nn_module_stack", "");
  const std::string entry = stack.substr(stack.rfind(';') + 1);
  const size_t first = entry.find(',');
  const size_t last = entry.rfind(',');
  return first == last ? "" : printable(entry.substr(first + 1, last - first - 1));
}

bool read_is_the_models_own(Json node, std::string_view target) {
  const bool reads_layout =
      target.starts_with("aten::sym_stride") || target.starts_with("aten::sym_storage_offset");
  if (!reads_layout && !target.starts_with("aten::as_strided")) return true;
  const std::optional<Json> metadata = node.find("metadata");
  // The function that the model called, as in "as_strided_1;method_descriptor.as_strided".
  const std::string called = metadata ? metadata->string_or("torch_fn", "") : "";
  if (called.empty() || called.starts_with("as_strided")) return true;
  constexpr std::array kGetters{"stride", "storage_offset", "sym_stride", "sym_storage_offset"};
  return reads_layout &&
         std::ranges::any_of(kGetters, [&](const char* name) { return called.starts_with(name); });
}

}  // namespace opmux::program
