// opmux conform
#include <algorithm>
#include <cmath>
#include <sstream>

#include "commands.hpp"
#include "conformance/run/suite.hpp"
#include "files.hpp"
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
      if (!failure.check.empty())
        print_line(text("  ", failure.check, failure.call.empty() ? "" : ": ", failure.call));
      print_line("  " + failure.message);
      if (!failure.replay.empty()) print_line("  " + failure.replay);
    }
  }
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
                    is_exact ? "" : rounded(100 * errors.worst_share, 0) + "%"});
  }
  if (rows.size() > 1) print_table(rows);
}

void print_report(const Report& report) {
  print_failures(report);
  print_sweeps(report);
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
  request.exhaustive = given.exhaustive;
  read_shard(given.shard, request);
  request.jobs = given.jobs;
  if (std::isnan(given.timeout))
    throw Error(ErrorKind::Usage, "--timeout takes a number of seconds");
  request.timeout_seconds = given.timeout;
  request.known_failures = claim_input(given.known_failures);
  request.case_folder = given.cases;
  request.on_progress = show_progress;
  const std::string junit = claim_output(given.junit, {".xml"});
  const std::string html = claim_output(given.html, {".html", ".htm"});
  if (!given.cases.empty() && given.cases != kDefaultCaseFolder) check_output_folder(given.cases);

  const Report report = run_suite(request);
  common.json ? print_json_text(to_json(report)) : print_report(report);
  if (!junit.empty()) save_file(junit, to_junit(report));
  if (!html.empty()) save_file(html, to_html(report));
  return report.passes() ? kFine : kFailed;
}

}  // namespace opmux::cli
