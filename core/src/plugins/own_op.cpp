#include "plugins/own_op.hpp"

#include <algorithm>
#include <opmux/detail/python_plugins.hpp>
#include <set>

#include "plugins/host.hpp"
#include "rules/bind.hpp"
#include "rules/operands.hpp"
#include "support/words.hpp"

namespace opmux {
namespace {

constexpr size_t kLongestText = 2048;
constexpr std::uint32_t kMostCases = 1024;

bool is_identifier(std::string_view word) {
  return !word.empty() && word.front() > '9' && std::ranges::all_of(word, [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '_';
  });
}

/// With the spaces that ATen would write.
std::string tidied(std::string_view typed) {
  std::string schema;
  bool is_spaced = false;
  bool is_quoted = false;
  for (const char letter : trim(typed)) {
    if (!is_quoted && (letter == ' ' || letter == '\t' || letter == '\n')) {
      is_spaced = true;
      continue;
    }
    const char last = schema.empty() ? '(' : schema.back();
    const bool parts_words = is_spaced && is_identifier({&letter, 1}) &&
                             std::string_view("([=:.").find(last) == std::string_view::npos;
    if (!is_quoted && (parts_words || last == ',' || last == '>' || (last == ')' && letter == '-')))
      schema += ' ';
    schema += letter;
    is_spaced = false;
    is_quoted = is_quoted != (letter == '"' || letter == '\'');
  }
  return schema;
}

void check_name(std::string_view name) {
  const size_t colons = name.find("::");
  const std::string_view space = name.substr(0, colons);
  require(colons != std::string_view::npos && is_identifier(space) &&
              is_identifier(stem_of(name.substr(colons + 2))) &&
              (stem_of(name) == name || is_identifier(overload_of(name))),
          "its name must be NAMESPACE::NAME or NAMESPACE::NAME.OVERLOAD");
  require(space != "aten" && space != "opmux" && space != "higher_order", "the namespace ", space,
          " is taken; use your own");
}

void check_schema(const OpDef& op) {
  const auto is_plain_tensor = [](const Parameter& one) { return one.type_name == "Tensor"; };
  const Schema& schema = op.schema;
  require(!schema.parameters.empty() && is_plain_tensor(schema.parameters[0]),
          "its first argument must be a Tensor");
  require(!op.out_arguments.empty() && std::ranges::all_of(schema.returns, is_plain_tensor),
          "it must return new tensors: Tensor, or (Tensor, Tensor, ...)");
  std::set<std::string> names(op.out_arguments.begin(), op.out_arguments.end());
  for (const Parameter& parameter : schema.parameters) {
    require(is_identifier(parameter.name) && names.insert(parameter.name).second, "'",
            parameter.declaration, "' needs a name that no other argument or result has");
    require(parameter.declaration.find('(') == std::string::npos, "it may not change or alias '",
            parameter.name, "'");
    require(parameter.type < ArgType::Layout && parameter.name != "pin_memory", "'",
            parameter.declaration, "' is not supported");
    Value room;
    if (parameter.has_default()) coerce_argument(op, parameter, parameter.default_value, room);
  }
}

OpInfo::Own info_of(const opmux_op& entry) {
  require(entry.ulps >= 0 && entry.ulps_of_largest >= 0 &&
              std::isfinite(entry.ulps + entry.ulps_of_largest),
          "its bounds must be finite, and not negative");
  require(entry.case_count <= kMostCases && (entry.case_count == 0 || entry.cases != nullptr),
          "it must have a list of at most ", kMostCases, " cases");
  OpInfo::Own info{entry.reference != nullptr, entry.ulps, entry.ulps_of_largest, {}};
  for (const char* written : List<const char*>(entry.cases, entry.case_count)) {
    require(written != nullptr && std::string_view(written).size() <= kLongestText,
            "one of its cases is null, or over ", kLongestText, " bytes long");
    info.cases.emplace_back(written);
  }
  return info;
}

DType widest(DType dtype) {
  if (is_integral(dtype)) return dtype;
  return is_complex(dtype) ? DType::Complex128 : DType::Float64;
}

void widen_for_reference(Check& check) {
  for_each_tensor(check.values(), check.op().tensor_mask, [&](int index, TensorView tensor) {
    if (!is_integral(tensor.dtype())) check.cast(index, widest(tensor.dtype()));
  });
  for (int64_t i = 0; i < check.outputs().size(); ++i)
    check.output_at(i).kernel_dtype = widest(check.outputs()[i].dtype);
}

void ask_plugin_for_shapes(Check& check) {
  const OwnOp& own = *check.op().own;
  opmux_context context(own.plugin.name(), own.log);
  context.rule = &check;
  const opmux_call call{.struct_size = sizeof(opmux_call),
                        .flags = 0,
                        .host = &kHost,
                        .context = &context,
                        .instance = own.plugin.instance.get(),
                        .kernel_data = own.data,
                        .args = check.values(),
                        .arg_count = check.arg_count(),
                        .outputs = nullptr,
                        .output_count = 0,
                        .dtype = static_cast<opmux_dtype>(check.dtype()),
                        .threads = 1,
                        .device = kCpu,
                        .stream = nullptr,
                        .seed = 0,
                        .offset = 0};
  opmux_status status = OPMUX_FAILED;
  try {
    status = own.shapes(&call);
  } catch (...) {
    report_escaped_exception(context);
  }
  require(status == OPMUX_OK, context.reason());
  if (const auto wanted = std::ssize(check.op().schema.returns); check.outputs().size() != wanted) {
    raise(ErrorKind::KernelFailed, "the shape rule of ", own.plugin.name(), " gave ",
          check.outputs().size(), " outputs, not ", wanted);
  }
}

void rule(Check& check) {
  const DType dtype = check.route_as(check.tensor(schema::kSelf).dtype());
  const auto require_known = [](DType used) {
    if (!kAllTypes.contains(used))
      raise(ErrorKind::UnsupportedDType, "does not take ", used, ", as no plugin's own op does");
  };
  for_each_tensor(check.values(), check.op().tensor_mask,
                  [&](int, TensorView tensor) { require_known(tensor.dtype()); });
  for (int i = 0; i < check.arg_count(); ++i) {
    if (check.arg(i).kind == OPMUX_VALUE_DTYPE) require_known(check.dtype_or(i, dtype));
  }
  const std::vector<Parameter>& parameters = check.op().schema.parameters;
  for (int i = 0; is_float(dtype) && i < check.arg_count(); ++i) {
    if (parameters[static_cast<size_t>(i)].type == ArgType::Scalar && check.has(i))
      check.round_scalar(i, dtype);
  }
  ask_plugin_for_shapes(check);
  if (check.op().own->runs_on_reference) widen_for_reference(check);
}

}  // namespace

OpInfo detail::parse_own_schema(std::string_view schema) try {
  require(schema.size() <= kLongestText, "it is over ", kLongestText, " bytes long");
  const Schema parsed = parse_schema(tidied(schema));
  check_name(parsed.name);
  OpInfo info;
  info.name = info.registered_as = parsed.name;
  info.schema = parsed.text;
  for (const Parameter& one : parsed.parameters)
    info.arguments.push_back({one.name, one.type_name, one.default_text, one.keyword_only, false});
  for (const Parameter& result : parsed.returns) info.returns.push_back(result.type_name);
  info.dtypes = kAllTypes;
  return info;
} catch (const std::exception& reason) {
  raise(ErrorKind::Usage, "cannot use the schema '", schema.substr(0, 100), "': ", reason.what());
}

const OpDef& define_own_op(OpTable& table, const Plugin& plugin, const Log& log,
                           const opmux_op& entry) {
  require(std::string_view(entry.schema).size() <= kLongestText, "its schema is over ",
          kLongestText, " bytes long");
  require(entry.shapes != nullptr, "it has no shape rule");
  const DTypeSet declared = DTypeSet(entry.dtypes) & kAllTypes;
  require(!declared.empty(), "it has no dtypes");
  const auto own = std::make_shared<const OwnOp>(
      OwnOp{plugin, log, entry.shapes, entry.data, declared, info_of(entry),
            plugin.only_references && entry.reference != nullptr});
  const std::string schema = tidied(entry.schema);
  const std::string name = schema.substr(0, schema.find('('));
  check_name(name);
  if (const OpForm* known = table.find(name)) {
    // A plugin need not know which of torchao's ops core has: its kernels then serve core's op.
    if (!known->op->own) {
      const auto is_same = [](const Parameter& a, const Parameter& b) { return a.type == b.type; };
      require(std::ranges::equal(parse_schema(schema).parameters, known->op->schema.parameters,
                                 is_same),
              "opmux has defined it as ", known->op->schema.text);
      return *known->op;
    }
    const OwnOp& first = *known->op->own;
    require(known->op->schema.text == schema && first.dtypes == declared && first.info == own->info,
            first.plugin.name(), " has defined it in another way");
    return *known->op;
  }
  DTypeSet dtypes = declared;
  for (const DType dtype : kDTypes) {
    if (own->runs_on_reference && declared.contains(dtype)) dtypes = dtypes | widest(dtype);
  }
  const size_t count = table.all().size();
  try {
    OpDef& op = table.kernel(schema, dtypes, rule).unnamed_out();
    op.own = own;
    check_schema(op);
    table.finish();
    return op;
  } catch (...) {
    table.truncate(count);
    throw;
  }
}

}  // namespace opmux
