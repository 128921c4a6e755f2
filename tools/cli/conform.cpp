// opmux conform
#include <algorithm>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "conformance/suite.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

using conformance::Counts;
using conformance::Failure;

struct Report {
  std::vector<std::string> plugins;
  std::vector<Counts> counts;
  std::vector<Failure> failures;
  /// Reasons, other than failures, for which the run does not pass.
  std::vector<std::string> objections;
};

void print_as_json(const Report& report) {
  Json plugins = Json::array();
  for (std::size_t i = 0; i < report.plugins.size(); ++i) {
    const Counts& counts = report.counts[i];
    // The suite runs in this process, so a crash ends it and no report can count one.
    plugins.push_back({{"name", report.plugins[i]},
                       {"passed", counts.passed},
                       {"failed", counts.failed},
                       {"crashed", 0},
                       {"declined", counts.declined},
                       {"self_compared", counts.self_compared},
                       {"answered_by_core", counts.answered_by_core},
                       {"not_registered", counts.not_registered}});
  }
  Json failures = Json::array();
  for (const Failure& failure : report.failures) {
    failures.push_back({{"plugin", failure.plugin},
                        {"op", failure.op},
                        {"dtype", name_of(failure.dtype)},
                        {"case", failure.test},
                        {"message", failure.message}});
  }
  print_json({{"plugins", plugins}, {"failures", failures}, {"objections", report.objections}});
}

/// One fault usually fails many cases, so each plugin, op and dtype shows only its first.
void print_failures(const std::vector<Failure>& failures) {
  std::vector<std::pair<const Failure*, int>> groups;
  for (const Failure& failure : failures) {
    const auto group = std::ranges::find_if(groups, [&](const auto& entry) {
      return entry.first->plugin == failure.plugin && entry.first->op == failure.op &&
             entry.first->dtype == failure.dtype;
    });
    ++(group == groups.end() ? groups.emplace_back(&failure, 0) : *group).second;
  }
  for (const auto& [first, count] : groups) {
    print_line(text("FAILED ", first->plugin, " ", first->op, " ", first->dtype,
                    count > 1 ? text(" (first of ", count, ")") : ""));
    print_line("  " + first->test);
    print_line("  " + first->message);
  }
}

void print_as_text(const Report& report) {
  print_failures(report.failures);
  std::vector<std::vector<std::string>> rows{{"plugin", "passed", "failed", "declined",
                                              "self-compared", "answered by core",
                                              "op/dtype not registered"}};
  for (std::size_t i = 0; i < report.plugins.size(); ++i) {
    const Counts& counts = report.counts[i];
    rows.push_back({report.plugins[i], text(counts.passed), text(counts.failed),
                    text(counts.declined), text(counts.self_compared),
                    text(counts.answered_by_core), text(counts.not_registered)});
  }
  print_table(rows);
  for (const std::string& objection : report.objections) print_line("FAILED: " + objection);
}

}  // namespace

int conform(const Common& common, const Selection& selection) {
  const Runtime runtime = common.runtime();
  const std::vector<OpInfo> ops = selection.op_infos(runtime);
  const conformance::Suite suite(common.options, selection.plugin_names(runtime));
  Report report{suite.plugins(), std::vector<Counts>(suite.plugins().size()), {}, {}};
  for (const OpInfo& op : ops) {
    const conformance::OpReport result = suite.run(op);
    for (std::size_t i = 0; i < result.counts.size(); ++i) report.counts[i] += result.counts[i];
    report.failures.insert(report.failures.end(), result.failures.begin(), result.failures.end());
    report.objections.insert(report.objections.end(), result.objections.begin(),
                             result.objections.end());
  }
  const auto ran_nothing = [](const Counts& counts) {
    return counts.passed + counts.failed + counts.self_compared + counts.answered_by_core == 0;
  };
  for (std::size_t i = 0; i < report.plugins.size() && !selection.plugins.empty(); ++i) {
    if (ran_nothing(report.counts[i]))
      report.objections.push_back("no case ran on " + report.plugins[i]);
  }
  if (report.objections.empty() && std::ranges::all_of(report.counts, ran_nothing))
    report.objections.emplace_back("no case ran");
  (common.json ? print_as_json : print_as_text)(report);
  return report.failures.empty() && report.objections.empty() ? kFine : kFailed;
}

}  // namespace opmux::cli
