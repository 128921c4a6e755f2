#include "conformance/run/objections.hpp"

#include <algorithm>

namespace opmux::conformance {

void object_to_empty_runs(const SuiteRequest& request,
                          const std::vector<std::string>& given_plugins,
                          const std::set<std::string>& with_cases, Report& report) {
  bool any_ran = false;
  for (const PluginResult& plugin : report.plugins) {
    Counts counts;
    for (const Cell& cell : report.cells) {
      if (cell.plugin == plugin.name) counts += cell.tally.counts;
    }
    // Only `portable` has nothing better than itself to be compared with, and runs the views.
    const bool ran = plugin.name == kReference ? counts.executed() + counts.answered_by_core > 0
                                               : counts.executed() > counts.self_compared;
    const bool was_asked_for =
        !request.plugins.empty() || std::ranges::count(given_plugins, plugin.name) > 0;
    const bool may_run_elsewhere = request.shard_count > 1 && with_cases.contains(plugin.name);
    const bool is_whole_suite =
        plugin.left_out.empty() && request.ops.empty() && request.dtypes == kEveryDType;
    const bool had_to_run = !may_run_elsewhere && (was_asked_for || is_whole_suite);
    if (!ran && had_to_run)
      report.objections.push_back(text("no case ran on ", plugin.name,
                                       counts.self_compared > 0 ? ", but against itself" : ""));
    any_ran = any_ran || ran;
  }
  if (any_ran || !report.objections.empty()) return;
  const bool is_spare_shard = report.cells.empty() && !with_cases.empty();
  report.objections.emplace_back(
      is_spare_shard ? "no case ran: the other shards have them all, so use fewer" : "no case ran");
}

void object_to_failed_model(const std::string& plugin, const std::string& how, Report& report) {
  const bool is_explained = std::ranges::any_of(report.cells, [&](const Cell& cell) {
    return cell.plugin == plugin && !cell.failures.empty();
  });
  (is_explained ? report.warnings : report.objections)
      .push_back(text("the model did not run to its end on ", plugin,
                      ", so its later calls were recorded on ", kReference, ": ", how));
}

}  // namespace opmux::conformance
