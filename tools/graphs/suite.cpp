#include "graphs/suite.hpp"

#include <algorithm>

#include "conformance/run/case_file.hpp"
#include "graphs/saved_graph.hpp"
#include "graphs/worker_client.hpp"

namespace opmux::graphs {
namespace {

using namespace conformance;

/// A compiler that crashes on every graph would otherwise cost a process for each.
constexpr int64_t kMostCrashes = 3;

Failure failure_for(const GraphJob& job, GraphFinding finding, Report& report) {
  constexpr Seconds kBudget{20};
  const Setup& setup = job.setup;
  const bool saves = !job.case_folder.empty() && !finding.graph.calls.empty();
  if (saves) {
    GraphClient client(setup, job.crashed_files, Seconds(job.timeout_seconds));
    finding = client.shrunk(finding.graph, finding.kind, kBudget).value_or(finding);
  }
  Failure failure{finding.kind, finding.check,
                  finding.graph.calls.empty() ? "" : describe(finding.graph), finding.message};
  if (!saves) return failure;
  try {
    failure.file =
        save_graph({finding.graph, setup.plugin, setup.device, setup.options.seed,
                    setup.options.threads, setup.precision, finding.message},
                   job.case_folder,
                   finding.kind == FailureKind::Wrong ? "" : text("-", name_of(finding.kind)));
    failure.replay = replay_command(failure.file, setup.options);
  } catch (const std::exception& reason) {
    report.warnings.push_back(text("cannot save a case in ", job.case_folder, ": ", reason.what()));
  }
  return failure;
}

Cell check_dtype(const GraphJob& job, GraphClient& client, DType dtype, Report& report) {
  const auto start = std::chrono::steady_clock::now();
  Cell cell{job.setup.plugin, kSubgraphs, dtype};
  Counts& counts = cell.tally.counts;
  const int64_t count = client.count(dtype, job.is_quick);
  for (int64_t number = 0; number < count; ++number) {
    if (counts.crashed == kMostCrashes) {
      ++counts.not_run;
      continue;
    }
    const std::optional<GraphFinding> finding = client.draw_and_check(dtype, job.is_quick, number);
    if (!finding) continue;
    if (finding->outcome == Outcome::Passed) {
      ++counts.passed;
    } else if (finding->outcome == Outcome::Declined) {
      if (counts.declined++ == 0) cell.first_decline = finding->message;
    } else if (finding->outcome == Outcome::NotRun) {
      ++counts.not_run;
    } else {
      ++(finding->kind == FailureKind::Wrong ? counts.failed : counts.crashed);
      if (std::ranges::count(cell.failures, finding->kind, &Failure::kind) == 0)
        cell.failures.push_back(failure_for(job, *finding, report));
    }
  }
  if (counts.declined > 0 && counts.executed() == 0)
    cell.failures.push_back({FailureKind::AllDeclined, "", "",
                             "it declined every graph of several nodes: " + cell.first_decline});
  cell.seconds = Seconds(std::chrono::steady_clock::now() - start).count();
  return cell;
}

}  // namespace

void check_graphs(const GraphJob& job, Report& report) {
  GraphClient client(job.setup, job.crashed_files, Seconds(job.timeout_seconds));
  bool has_graphs = false;
  for (const DType dtype : kDTypes) {
    if (!job.dtypes.contains(dtype)) continue;
    Cell cell = check_dtype(job, client, dtype, report);
    if (cell.tally.counts.executed() + cell.tally.counts.declined == 0) continue;
    has_graphs = true;
    report.cells.push_back(std::move(cell));
  }
  if (!has_graphs)
    report.warnings.push_back(
        text("no graph of several nodes was checked on ", job.setup.plugin,
             ", which claims none of the layers that the suite draws them from"));
}

}  // namespace opmux::graphs
