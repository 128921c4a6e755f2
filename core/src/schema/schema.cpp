#include "schema/schema.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/common.hpp"
#include "base/names.hpp"

namespace opmux {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

/// Splits at the commas that are not inside brackets.
std::vector<std::string_view> split_declarations(std::string_view list) {
  std::vector<std::string_view> pieces;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i <= list.size(); ++i) {
    const char letter = i < list.size() ? list[i] : ',';
    if (letter == '(' || letter == '[') ++depth;
    if (letter == ')' || letter == ']') --depth;
    if (letter != ',' || depth > 0) continue;
    if (i > start) pieces.push_back(trim(list.substr(start, i - start)));
    start = i + 1;
  }
  return pieces;
}

ArgType type_named(std::string_view name, bool is_list) {
  struct Entry {
    std::string_view name;
    ArgType single;
    ArgType list;
  };
  static constexpr std::array kTypes{
      Entry{"Tensor", ArgType::Tensor, ArgType::Tensors},
      Entry{"Scalar", ArgType::Scalar, ArgType::Scalar},
      Entry{"int", ArgType::Int, ArgType::Ints},
      Entry{"SymInt", ArgType::Int, ArgType::Ints},
      Entry{"float", ArgType::Float, ArgType::Floats},
      Entry{"bool", ArgType::Bool, ArgType::Ints},
      Entry{"SymBool", ArgType::Bool, ArgType::Ints},
      Entry{"str", ArgType::String, ArgType::String},
      Entry{"ScalarType", ArgType::DType, ArgType::DType},
      Entry{"Layout", ArgType::Layout, ArgType::Layout},
      Entry{"Device", ArgType::Device, ArgType::Device},
      Entry{"MemoryFormat", ArgType::MemoryFormat, ArgType::MemoryFormat},
      Entry{"Generator", ArgType::Generator, ArgType::Generator},
  };
  const auto* entry = std::ranges::find(kTypes, name, &Entry::name);
  require(entry != kTypes.end() && (!is_list || entry->single != entry->list), "the type '", name,
          is_list ? "[]" : "", "' is not supported");
  return is_list ? entry->list : entry->single;
}

/// Not stod and stoll, which follow the locale and stop at the first wrong letter.
template <class T>
T parse_number(std::string_view written) {
  T number = 0;
  const auto [end, error] = std::from_chars(written.begin(), written.end(), number);
  require(error == std::errc() && end == written.end(), "'", written, "' is not ",
          std::is_integral_v<T> ? "an integer" : "a number");
  return number;
}

template <class T>
std::vector<T> parse_list(const Parameter& parameter) {
  const std::string& written = parameter.default_text;
  if (written.front() != '[' || written.back() != ']')
    return std::vector<T>(static_cast<size_t>(parameter.list_size), parse_number<T>(written));
  std::vector<T> items;
  for (const std::string& item : split(written.substr(1, written.size() - 2), ','))
    items.push_back(parse_number<T>(item));
  return items;
}

Value parse_default(const Parameter& parameter) {
  const std::string& written = parameter.default_text;
  if (written == "None") return {};
  if (parameter.type == ArgType::Bool) {
    require(written == "True" || written == "False", "'", written, "' is not True or False");
    return written == "True";
  }
  if (parameter.type == ArgType::DType) return parse_dtype(written);
  if (parameter.type == ArgType::String) {
    require(written.size() >= 2 && (written[0] == '"' || written[0] == '\''), written,
            " needs quotes");
    return written.substr(1, written.size() - 2);
  }
  if (parameter.type == ArgType::Ints) return parse_list<int64_t>(parameter);
  if (parameter.type == ArgType::Floats) return parse_list<double>(parameter);
  if (parameter.type == ArgType::Float || written.find_first_of(".e") != kNowhere)
    return parse_number<double>(written);
  return parse_number<int64_t>(written);
}

Parameter parse_parameter(std::string_view declaration) {
  Parameter parameter;
  parameter.declaration = declaration;
  std::string rest(declaration);
  if (const size_t open = rest.find('('); open != kNowhere) {
    require(rest.find(')', open) != kNowhere, "'", declaration, "' lacks a ')'");
    const size_t length = rest.find(')', open) + 1 - open;
    parameter.mutated = rest.substr(open, length).find('!') != kNowhere;
    rest.erase(open, length);
  }
  if (const size_t equals = rest.find('='); equals != kNowhere) {
    parameter.default_text = rest.substr(equals + 1);
    rest.erase(equals);
  }
  const size_t space = rest.find(' ');
  if (space != kNowhere) parameter.name = rest.substr(space + 1);
  parameter.type_name = rest.substr(0, space);

  const std::string& type = parameter.type_name;
  const size_t bracket = type.find('[');
  parameter.type = type_named(type.substr(0, type.find_first_of("?[")), bracket != kNowhere);
  parameter.optional = type.ends_with('?');
  parameter.optional_items = type.find("?[") != kNowhere;
  if (bracket != kNowhere && type[bracket + 1] != ']') {
    parameter.list_size =
        parse_number<std::uint8_t>(type.substr(bracket + 1, type.find(']') - bracket - 1));
  }
  if (parameter.has_default()) parameter.default_value = parse_default(parameter);
  return parameter;
}

bool is_tensor_option(const Parameter& parameter) {
  constexpr std::array<std::string_view, 4> kOptions{"dtype", "layout", "device", "pin_memory"};
  return std::ranges::count(kOptions, parameter.name) > 0;
}

/// The declarations, with "*" before the first keyword-only one.
std::string parameter_list(const std::vector<Parameter>& parameters) {
  std::vector<std::string> pieces;
  bool starred = false;
  for (const Parameter& parameter : parameters) {
    if (parameter.keyword_only && !std::exchange(starred, true)) pieces.emplace_back("*");
    pieces.push_back(parameter.declaration);
  }
  return "(" + join(pieces) + ")";
}

}  // namespace

int64_t Schema::index_of(std::string_view parameter) const {
  const auto found = std::ranges::find(parameters, parameter, &Parameter::name);
  return found == parameters.end() ? -1 : found - parameters.begin();
}

Schema parse_schema(std::string_view text) {
  const size_t open = text.find('(');
  const size_t arrow = text.rfind(") -> ");
  require(open != kNowhere && arrow != kNowhere && open < arrow, "'", text, "' is not a schema");
  Schema schema{std::string(text.substr(0, open)), std::string(text), {}, {}};
  bool keyword_only = false;
  for (const std::string_view piece : split_declarations(text.substr(open + 1, arrow - open - 1))) {
    if (piece == "*") {
      keyword_only = true;
    } else {
      schema.parameters.push_back(parse_parameter(piece));
      schema.parameters.back().keyword_only = keyword_only;
    }
  }
  std::string_view returns = text.substr(arrow + 5);
  if (returns.starts_with('(')) returns = returns.substr(1, returns.size() - 2);
  for (const std::string_view piece : split_declarations(returns)) {
    schema.returns.push_back(parse_parameter(piece));
  }
  return schema;
}

std::string_view stem_of(std::string_view name) { return name.substr(0, name.find('.')); }

std::string_view overload_of(std::string_view name) {
  const size_t dot = name.find('.');
  return dot == kNowhere ? std::string_view() : name.substr(dot + 1);
}

std::string out_schema(const Schema& schema, std::string_view name,
                       const std::vector<std::string>& outs) {
  std::vector<Parameter> parameters = schema.parameters;
  if (schema.has_tensor_options()) std::erase_if(parameters, is_tensor_option);
  auto alias = static_cast<char>('a' + std::ranges::count_if(parameters, &Parameter::mutated));
  std::vector<std::string> returns;
  for (size_t i = 0; i < outs.size(); ++i, ++alias) {
    const std::string type = text("Tensor(", alias, "!)");
    Parameter& out = parameters.emplace_back();
    out.declaration = text(type, schema.returns_list() ? "[] " : " ", outs[i]);
    out.keyword_only = true;
    const std::string& label = schema.returns[i].name;
    if (!schema.returns_list()) returns.push_back(label.empty() ? type : text(type, " ", label));
  }
  return text(name, parameter_list(parameters), " -> ",
              returns.size() == 1 ? returns[0] : "(" + join(returns) + ")");
}

std::string in_place_schema(const Schema& schema, std::string_view name) {
  std::vector<Parameter> parameters = schema.parameters;
  parameters[0].declaration = "Tensor(a!) " + parameters[0].name;
  return text(name, parameter_list(parameters), " -> Tensor(a!)");
}

}  // namespace opmux
