// opmux call
#include <algorithm>
#include <nlohmann/json.hpp>

#include "arguments.hpp"
#include "commands.hpp"
#include "conformance/runtimes/backend.hpp"
#include "files.hpp"
#include "output.hpp"
#include "results.hpp"

namespace opmux::cli {
namespace {

/// The plugin that did the main work, or "core".
std::string main_plugin(const OpInfo& op, const Trace& trace) {
  for (const Step& step : trace) {
    const bool is_main = step.op == op.name || std::ranges::count(op.main_parts, step.op) > 0;
    if (is_main && !step.plugin.empty()) return step.plugin;
  }
  return trace.empty() || trace.back().plugin.empty() ? "core" : trace.back().plugin;
}

Json declines_json(const Trace& trace) {
  Json declines = Json::array();
  for (const Step& step : trace) {
    for (const auto& [plugin, reason] : step.declines)
      declines.push_back({{"op", step.op}, {"plugin", plugin}, {"reason", reason}});
  }
  return declines;
}

}  // namespace

int call(const Common& common, const CallRequest& request) {
  const std::string output = claim_array_output(request.output);
  const Runtime runtime = common.runtime();
  const OpInfo op = runtime.op(request.op);
  const ParsedArguments parsed = parse_arguments(op, request.arguments);
  const Device device = common.chosen_device();
  conformance::Case given{parsed.args, parsed.keywords};
  if (conformance::find_argument(op, given, "device") == nullptr)
    given = conformance::with_device(device, op, given);
  const auto move = [&](Value& value) {
    const auto there = [&](const Tensor& tensor) {
      return conformance::moved_to(runtime, device, tensor);
    };
    if (const auto* list = value.get_if<Tensors>()) {
      Tensors moved(list->size());
      std::ranges::transform(*list, moved.begin(), there);
      value = moved;
    } else if (const auto* tensor = value.get_if<Tensor>()) {
      value = there(*tensor);
    }
  };
  std::ranges::for_each(given.args, move);
  for (auto& [name, value] : given.keywords) move(value);
  Trace trace;
  const Values values = runtime.call(request.op, given.args, given.keywords, &trace);
  const Results results = results_of(runtime, values);
  const bool saves = !output.empty();
  if (saves) save_results(output, results);
  if (common.json) {
    print_json({{"op", op.name},
                {"plugin", main_plugin(op, trace)},
                {"declines", declines_json(trace)},
                {"outputs", results_json(results, !saves)}});
  } else if (!saves) {
    print_results(results);
  }
  return kFine;
}

}  // namespace opmux::cli
