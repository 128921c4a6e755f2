// Writes <opmux/ops.hpp>: one typed function for each form of each op, from the op table.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <map>
#include <opmux/runtime.hpp>
#include <opmux/sdk/text.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace {

using opmux::OpInfo;
using opmux::sdk::text;

std::string join(const std::vector<std::string>& pieces) {
  std::string joined;
  for (const std::string& piece : pieces) joined += (joined.empty() ? "" : ", ") + piece;
  return joined;
}

std::string cpp_type(const std::string& type) {
  static const std::map<std::string, std::string> kSingles{
      {"Tensor", "const Tensor&"}, {"Scalar", "Scalar"},        {"int", "std::int64_t"},
      {"SymInt", "std::int64_t"},  {"float", "double"},         {"bool", "bool"},
      {"SymBool", "bool"},         {"str", "std::string_view"}, {"ScalarType", "DType"},
      {"Layout", "Layout"},        {"Device", "Device"},        {"MemoryFormat", "MemoryFormat"}};
  if (type == "Generator?") return "std::nullopt_t";
  const std::string base = type.substr(0, type.find_first_of("?["));
  std::string result = kSingles.at(base);
  if (type.find('[') != std::string::npos) {
    result = base == "float" ? "FloatList" : "IntList";
    if (base == "Tensor") result = "TensorList";
  }
  if (!type.ends_with('?')) return result;
  return base == "Tensor" ? "const std::optional<Tensor>&" : "std::optional<" + result + ">";
}

std::string cpp_default(const OpInfo::Argument& argument) {
  const std::string& value = argument.default_value;
  if (value == "None") return "std::nullopt";
  if (value == "True" || value == "False") return value == "True" ? "true" : "false";
  if (argument.type == "MemoryFormat") return "MemoryFormat{" + value + "}";
  if (value == "long") return "DType::Int64";
  if (value == "float") return "DType::Float32";
  if (value.starts_with('[')) return "IntList{" + value.substr(1, value.size() - 2) + "}";
  const std::size_t bracket = argument.type.find('[');
  if (bracket == std::string::npos) return value;
  const std::size_t count = std::stoul(argument.type.substr(bracket + 1));
  return "IntList{" + join(std::vector<std::string>(count, value)) + "}";
}

std::string stem_of(const std::string& op) { return op.substr(0, op.find('.')); }

/// The C++ types of the arguments that a call must give.
std::vector<std::string> required_types(const OpInfo& op) {
  std::size_t count = op.arguments.size();
  while (count > 0 && !op.arguments[count - 1].default_value.empty()) --count;
  std::vector<std::string> types(count);
  for (std::size_t i = 0; i < count; ++i) types[i] = cpp_type(op.arguments[i].type);
  return types;
}

/// Where two overloads require the same arguments, as `all` and `all.dims` do, a call with only
/// those would be ambiguous. It goes to the shorter overload, and the other requires one more.
std::size_t required_count(const OpInfo& op) {
  static const std::vector<OpInfo> kOps = opmux::builtin_ops();
  const std::vector<std::string> required = required_types(op);
  const bool yields = std::ranges::any_of(kOps, [&](const OpInfo& other) {
    return stem_of(other.name) == stem_of(op.name) &&
           other.arguments.size() < op.arguments.size() && required_types(other) == required;
  });
  return required.size() + (yields ? 1 : 0);
}

/// C++ takes defaults only at the end.
std::vector<std::string> parameters_of(const OpInfo& op) {
  std::vector<std::string> parameters(op.arguments.size());
  const std::size_t required = required_count(op);
  for (std::size_t i = op.arguments.size(); i-- > 0;) {
    const OpInfo::Argument& argument = op.arguments[i];
    parameters[i] = text(cpp_type(argument.type), " ", argument.name,
                         i >= required ? " = " + cpp_default(argument) : "");
  }
  return parameters;
}

/// "add" for "aten::add.Tensor". C++ reserves names with two underscores.
std::string function_name(const std::string& op) {
  // As an overload of `view`, it would take the empty shape `{}` for a dtype.
  if (op == "aten::view.dtype") return "view_dtype";
  const std::size_t start = op.find("::") + 2;
  const std::string name = op.substr(start, op.find('.') - start);
  return name.starts_with("__") ? "operator_" + name.substr(2, name.size() - 4) : name;
}

struct Function {
  std::string schema;
  std::string name;
  std::string result = "void";
  std::vector<std::string> outs{};
  std::string body{};
};

Function allocating_form(const OpInfo& op) {
  Function function{op.schema, function_name(op.name)};
  const std::string first = op.returns.empty() ? "" : op.returns[0];
  if (first.empty()) {
    function.body = "detail::call(rt, *cached, args, nullptr);";
  } else if (first == "Tensor[]") {
    function.result = "Tensors";
    function.body = "return detail::call_for_list(rt, *cached, args);";
  } else if (first != "Tensor") {
    function.result = cpp_type(first);
    function.body = text("return detail::call_for_number(rt, *cached, args)",
                         first == "Scalar" ? "" : ".to<" + function.result + ">()", ";");
  } else {
    const bool single = op.returns.size() == 1;
    function.result = single ? "Tensor" : text("std::array<Tensor, ", op.returns.size(), ">");
    function.body = text(function.result, " result;\n  detail::call(rt, *cached, args, ",
                         single ? "&result" : "result.data()", ");\n  return result;");
  }
  return function;
}

Function out_form(const OpInfo& op) {
  Function function{op.out_form ? op.out_form->schema : op.schema, function_name(op.name) + "_out"};
  const bool single = op.returns.size() == 1 && op.returns[0] == "Tensor";
  function.outs = {single ? "const Tensor& out" : "TensorList out"};
  function.body =
      text("detail::call_out(rt, *cached, args, ", single ? "TensorList(&out, 1)" : "out", ");");
  return function;
}

Function in_place_form(const OpInfo& op, const OpInfo::Form& form) {
  Function function{form.schema, function_name(form.name)};
  function.body = text("detail::call_in_place(rt, *cached, args, ", op.arguments[0].name, ");");
  return function;
}

std::string source_of(const OpInfo& op, const Function& function) {
  std::vector<std::string> parameters{"const Runtime& rt"};
  parameters.insert(parameters.end(), function.outs.begin(), function.outs.end());
  for (const std::string& parameter : parameters_of(op)) parameters.push_back(parameter);
  std::vector<std::string> borrowed;
  borrowed.reserve(op.arguments.size());
  for (const OpInfo::Argument& argument : op.arguments)
    borrowed.push_back("detail::borrow(" + argument.name + ")");
  return text("/// ", function.schema, "\ninline ", function.result, " ", function.name, "(",
              join(parameters), ") {\n  static constinit detail::CachedOp cached(\"", op.name,
              "\");\n  opmux_value args[] = {", join(borrowed), "};\n  ", function.body, "\n}\n\n");
}

std::string header() {
  std::string source =
      "// Typed calls, generated from the op definitions. For `f`, `f_out` takes its outputs after "
      "the\n"
      "// runtime, and `f_` works in place.\n"
      "#pragma once\n\n#include <array>\n#include <opmux/detail/typed_call.hpp>\n\n"
      "namespace opmux::ops {\n\n";
  for (const OpInfo& op : opmux::builtin_ops()) {
    source += source_of(op, allocating_form(op));
    if (!op.outputs.empty()) source += source_of(op, out_form(op));
    if (op.in_place_form) source += source_of(op, in_place_form(op, *op.in_place_form));
  }
  return source + "}  // namespace opmux::ops\n";
}

}  // namespace

int main(int argc, char** argv) try {
  opmux::sdk::require(argc == 2, "usage: write_typed_calls HEADER");
  const std::string source = header();
  std::stringstream old;
  old << std::ifstream(argv[1]).rdbuf();
  // An unchanged header keeps its time, so nothing that includes it is rebuilt.
  if (old.str() == source) return 0;
  std::ofstream file(argv[1]);
  opmux::sdk::require((file << source).flush().good(), "cannot write ", argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
