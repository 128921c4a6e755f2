// opmux conform
#include <algorithm>
#include <sstream>

#include "commands.hpp"
#include "compare/call_recorder.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/run/suite.hpp"
#include "conformance/runtimes/given_plugins.hpp"
#include "files.hpp"
#include "graphs/suite.hpp"
#include "model_request.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

using conformance::Cell;
using conformance::Counts;
using conformance::Report;

void print_failures(const Report& report) {
  for (const Cell& cell : report.cells) {
    const std::string place =
        cell.op.empty() ? cell.plugin : text(cell.plugin, " ", cell.op, " ", cell.dtype);
    if (cell.known_reason) {
      print_line(text("KNOWN ", place, ": ", *cell.known_reason));
      continue;
    }
    for (const conformance::Failure& failure : cell.failures) {
      const bool is_wrong = failure.kind == conformance::FailureKind::Wrong;
      const int64_t count = is_wrong ? cell.tally.counts.failed : cell.tally.counts.crashed;
      const bool ended = !is_wrong && failure.kind != conformance::FailureKind::AllDeclined;
      print_line(text(ended ? "CRASHED " : "FAILED ", place,
                      count > 1 ? text(" (", count, " checks)") : ""));
      for (const std::string& line : failure.lines()) print_line("  " + line);
      const std::string inheritors = cell.describe_inheritors();
      if (!inheritors.empty() && &failure == cell.failures.data()) print_line("  " + inheritors);
      if (!failure.replay.empty()) print_line("  " + failure.replay);
    }
  }
  if (std::ranges::any_of(report.cells, [](const Cell& cell) { return !cell.failures.empty(); }))
    print_line("");
}

void print_sweeps(const Report& report) {
  std::vector<std::vector<std::string>> rows{
      {"every value of", "through", "on", "worst ULP", "of its bound"}};
  for (const Cell& cell : report.cells) {
    if (!cell.is_swept) continue;
    const conformance::ErrorSpread& errors = cell.tally.errors;
    const bool is_exact = errors.empty();
    const char* verdict = cell.failures.empty() ? "exact" : "-";
    rows.push_back({text(cell.dtype), cell.op, cell.plugin,
                    is_exact ? verdict : rounded(errors.worst_ulps, 2),
                    is_exact ? "" : percent(errors.worst_share)});
  }
  if (rows.size() > 1) print_table(rows);
}

void print_evidence(const Report& report) {
  const conformance::Environment& environment = report.environment;
  print_line(text("opmux ", environment.opmux, ", plugin ABI ", environment.abi, ", on ",
                  environment.machine()));
  for (const conformance::PluginResult& plugin : report.plugins) {
    if (!plugin.file.empty())
      print_line(text(plugin.name, " ", plugin.version.empty() ? "(no version)" : plugin.version,
                      ", ", plugin.file, plugin.is_deep ? ", with" : ", without",
                      " the deep cases"));
  }
  print_line(text(report.selection.empty() ? "The whole suite" : report.selection, ", against ",
                  report.reference, ", with seed ", report.seed, " and ", report.threads,
                  " threads for each call"));
}

/// For each plugin, the few kernels that got the largest cases. The other reports have all.
void print_largest_cases(const Report& report) {
  constexpr size_t kMostOps = 5;
  std::vector<const Cell*> cells;
  for (const Cell& cell : report.cells) {
    if (cell.largest.elements > 0) cells.push_back(&cell);
  }
  std::ranges::stable_sort(cells, std::greater<>(),
                           [](const Cell* cell) { return cell->largest.elements; });
  std::vector<std::vector<std::string>> rows{{"plugin", "op", "longest dim", "largest case"}};
  for (const conformance::PluginResult& plugin : report.plugins) {
    std::set<std::string> shown;
    for (const Cell* cell : cells) {
      if (cell->plugin == plugin.name && shown.size() < kMostOps &&
          shown.insert(conformance::op_named(cell->op).registered_as).second)
        rows.push_back(
            {plugin.name, cell->op, text(cell->largest.longest_dim), cell->largest.call});
    }
  }
  if (rows.size() == 1) return;
  print_table(rows);
  print_line("");
}

void print_report(const Report& report) {
  print_evidence(report);
  print_line("");
  print_failures(report);
  print_sweeps(report);
  print_largest_cases(report);
  std::vector<std::vector<std::string>> rows{{"plugin", "device", "passed", "failed", "crashed",
                                              "known", "declined", "self-compared", "by core",
                                              "not run", "op/dtype lacking"}};
  for (const conformance::PluginResult& plugin : report.plugins) {
    const Counts counts = report.counts_of(plugin);
    rows.push_back(
        {plugin.name, plugin.device, text(counts.passed), text(counts.failed), text(counts.crashed),
         text(report.known_failures_of(plugin)), text(counts.declined), text(counts.self_compared),
         text(counts.answered_by_core), text(counts.not_run), text(plugin.not_registered)});
  }
  print_table(rows);
  for (const std::string& note : report.notes()) print_line("note: " + note);
  for (const std::string& warning : report.warnings) print_line("warning: " + warning);
  for (const std::string& objection : report.objections) print_line("FAILED: " + objection);
}

void read_shard(const std::string& shard, conformance::SuiteRequest& request) {
  std::istringstream words(shard);
  int number = 0;
  char slash = 0;
  std::string rest;
  if (words >> number >> slash >> request.shard_count && slash == '/' && !(words >> rest) &&
      number >= 1 && number <= request.shard_count) {
    request.shard = number - 1;
    return;
  }
  throw Error(ErrorKind::Usage, text("--shard takes I/N, with I from 1 to N, not '", shard, "'"));
}

std::string describe_selection(const ConformRequest& given) {
  std::vector<std::string> words;
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) words.push_back(text(flag, " ", shell_word(value)));
  };
  add("--model", given.model.file);
  for (const std::string& input : given.model.inputs) words.push_back(shell_word(input));
  add("--program", given.model.program);
  if (given.model.no_optimize) words.emplace_back("--no-optimize");
  for (const std::string& op : given.selection.ops) add("--op", op);
  add("--dtype", join(given.selection.dtypes, ","));
  add("--precision", join(names_of(given.precision), ","));
  if (given.shard != "1/1") add("--shard", given.shard);
  if (given.exhaustive) words.emplace_back("--exhaustive");
  if (given.quick) words.emplace_back("--quick");
  if (given.deep) words.emplace_back("--deep");
  if (given.no_deep) words.emplace_back("--no-deep");
  if (given.max_elements < INT64_MAX) add("--max-elements", text(given.max_elements));
  return join(words, " ");
}

/// A run that asks for fewer cases than usual gets no deep ones unless it asks for those too.
int64_t most_kernels_for_deep(const ConformRequest& given) {
  constexpr int64_t kUsual = 256;
  if (given.deep) return INT64_MAX;
  const bool wants_fewer = given.no_deep || given.quick || given.max_elements < INT64_MAX;
  return wants_fewer || !given.model.file.empty() ? 0 : kUsual;
}

void use_model(const ModelRequest& model, conformance::SuiteRequest& request) {
  const auto recorder = std::make_shared<compare::CallRecorder>(
      worker_request(request.options, model, request.timeout_seconds), input_reader(model));
  request.record_model = [recorder](const std::string& plugin, const std::string& device) {
    return recorder->record(plugin, device);
  };
}

}  // namespace

int conform(const Common& common, const ConformRequest& given) {
  conformance::SuiteRequest request;
  request.options = common.options;
  request.options.seed = given.seed;
  request.plugins = given.selection.plugins;
  request.ops = given.selection.ops;
  request.dtypes = given.selection.dtype_set(kEveryDType);
  request.device = common.device;
  request.reference = given.reference;
  request.precision = given.precision;
  request.exhaustive = given.exhaustive;
  request.quick = given.quick;
  request.max_elements = given.max_elements;
  request.most_kernels_for_deep = most_kernels_for_deep(given);
  read_shard(given.shard, request);
  request.jobs = given.jobs;
  // A model's calls can be far larger than the suite's own, and a Python kernel may be compiled
  // in its first call.
  constexpr double kLongerTimeout = 60;
  const bool may_be_slow =
      !given.model.file.empty() || conformance::may_load_python(common.options);
  request.timeout_seconds =
      given.timeout.value_or(may_be_slow ? kLongerTimeout : request.timeout_seconds);
  if (!given.model.file.empty()) use_model(given.model, request);
  request.known_failures = claim_input(given.known_failures);
  request.case_folder = given.cases;
  request.check_graphs = graphs::check_graphs;
  request.on_progress = show_progress;
  const std::string junit = claim_output(given.junit, {".xml"});
  const std::string html = claim_output(given.html, {".html", ".htm"});
  if (!given.cases.empty() && given.cases != kDefaultCaseFolder) check_output_folder(given.cases);

  Report report = run_suite(request);
  report.selection = describe_selection(given);
  common.json ? print_json_text(to_json(report)) : print_report(report);
  if (!junit.empty()) save_file(junit, to_junit(report));
  if (!html.empty()) save_file(html, to_html(report));
  return report.passes() ? kFine : kFailed;
}

}  // namespace opmux::cli
