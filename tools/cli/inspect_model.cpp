// opmux inspect
#include <nlohmann/json.hpp>
#include <opmux/detail/programs.hpp>
#include <sstream>

#include "commands.hpp"
#include "files.hpp"
#include "partition.hpp"
#include "results.hpp"

namespace opmux::cli {
namespace {

using detail::ProgramReport;
using Rows = std::vector<std::vector<std::string>>;

Json dtype_json(std::optional<DType> dtype) { return dtype ? Json(name_of(*dtype)) : Json(); }

Json value_json(const Value& value) {
  if (const auto* number = value.get_if<Scalar>()) return element_json(*number);
  if (const auto* words = value.get_if<std::string>()) return *words;
  return value.is_none() ? Json() : Json(to_string(value));
}

Json specs_json(const std::vector<ValueSpec>& specs) {
  Json all = Json::array();
  for (const ValueSpec& spec : specs) {
    Json shape = spec.shape ? Json::array() : Json();
    for (const std::int64_t size : spec.shape.value_or(Ints()))
      shape.push_back(size == kDynamicSize ? Json() : Json(size));
    all.push_back({{"name", spec.name}, {"dtype", dtype_json(spec.dtype)}, {"shape", shape}});
    if (const auto& fixed = spec.value) all.back()["value"] = value_json(*fixed);
  }
  return all;
}

Json program_json(const ProgramReport& program) {
  Json weights = Json::array();
  for (const ProgramReport::Weight& weight : program.weights) {
    weights.push_back({{"name", weight.name},
                       {"dtype", name_of(weight.dtype)},
                       {"shape", weight.shape},
                       {"updated", weight.is_updated}});
  }
  Json ops = Json::array();
  for (const ProgramReport::Op& op : program.ops) {
    ops.push_back({{"op", op.name},
                   {"dtype", dtype_json(op.dtype)},
                   {"count", op.count},
                   {"plugin", op.plugins.empty() ? Json() : Json(op.plugins[0])},
                   {"plugins", op.plugins},
                   {"through_host", op.through_host}});
  }
  return {{"name", program.name},
          {"inputs", specs_json(program.inputs)},
          {"outputs", specs_json(program.outputs)},
          {"weights", weights},
          {"weight_bytes", program.weight_bytes},
          {"ops", ops},
          {"subgraphs", subgraphs_json(program.partition)},
          {"left_out", left_out_json(program.partition.left_out)},
          {"missing", program.missing.empty() ? Json() : Json(program.missing)}};
}

/// Such as "float32[?, 3]".
std::string type_text(DType dtype, const Ints& shape) {
  std::vector<std::string> sizes;
  sizes.reserve(shape.size());
  for (const std::int64_t size : shape) sizes.push_back(size == kDynamicSize ? "?" : text(size));
  return text(dtype, "[", join(sizes), "]");
}

std::string spec_text(const ValueSpec& spec) {
  if (spec.value) return text("fixed at ", printable(to_string(*spec.value)));
  const DType dtype = spec.dtype.value_or(DType::Int64);
  return spec.shape ? type_text(dtype, *spec.shape) : text(dtype, " number");
}

std::string size_text(std::int64_t bytes) {
  constexpr double kKibi = 1024;
  const double kibibytes = static_cast<double>(bytes) / kKibi;
  if (kibibytes < 1) return text(bytes, " bytes");
  return kibibytes < kKibi ? rounded(kibibytes, 1) + " KiB"
                           : rounded(kibibytes / kKibi, 1) + " MiB";
}

void print_section(const Rows& rows) {
  if (rows.size() == 1) return;
  print_line("");
  print_table(rows);
}

void print_specs(const std::string& title, const std::vector<ValueSpec>& specs) {
  Rows rows{{title, "type"}};
  for (const ValueSpec& spec : specs) rows.push_back({spec.name, spec_text(spec)});
  print_section(rows);
}

void print_program(const ProgramReport& program) {
  print_line(
      text("program ", program.name, ", with ", size_text(program.weight_bytes), " of weights"));
  print_specs("input", program.inputs);
  print_specs("output", program.outputs);
  Rows weights{{"weight", "type"}};
  for (const auto& [name, dtype, shape, is_updated] : program.weights)
    weights.push_back({name, type_text(dtype, shape), is_updated ? "updated" : ""});
  print_section(weights);
  Rows ops{{"op", "dtype", "count", "plugin"}};
  for (const ProgramReport::Op& op : program.ops) {
    ops.push_back({op.name, op.dtype ? text(*op.dtype) : "-", text(op.count),
                   op.plugins.empty()
                       ? "MISSING"
                       : text(join(op.plugins), op.through_host ? " (through the host)" : "")});
  }
  print_section(ops);
  print_subgraphs(program.partition);
  print_left_out(program.partition.left_out);
  if (program.missing.empty()) return;
  std::istringstream lines("\nIt cannot be loaded: " + program.missing);
  for (std::string line; std::getline(lines, line);) print_line(line);
}

}  // namespace

int inspect_model(const Common& common, const ModelRequest& request) {
  const std::string model = claim_input(request.file);
  const std::vector<ProgramReport> programs =
      detail::inspect(common.runtime(), model, request.options_on(common.chosen_device()));
  Json described = Json::array();
  for (const ProgramReport& program : programs) {
    if (common.json) {
      described.push_back(program_json(program));
      continue;
    }
    if (&program != programs.data()) print_line("");
    print_program(program);
  }
  if (common.json) print_json({{"programs", described}});
  return kFine;
}

}  // namespace opmux::cli
