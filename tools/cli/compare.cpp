// opmux compare
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "commands.hpp"
#include "compare/worker.hpp"
#include "files.hpp"
#include "model_request.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

using compare::NodeDrift;
using compare::Report;

std::string scientific(double number) {
  std::array<char, 16> digits{};
  if (number == 0) return "0";
  return {
      digits.data(),
      std::to_chars(digits.begin(), digits.end(), number, std::chars_format::scientific, 1).ptr};
}

void print_kernels(const Report& report) {
  std::vector<std::vector<std::string>> rows{{"op", "dtype", "plugin", "passed", "diverged",
                                              "self-compared", "not judged", "of its bound"}};
  for (const auto& [kernel, result] : report.kernels) {
    const compare::Counts& counts = result.counts;
    rows.push_back({kernel.op, text(kernel.dtype), kernel.plugin, text(counts.passed),
                    text(counts.diverged), text(counts.self_compared), text(counts.not_judged),
                    result.worst_share > 0 ? percent(result.worst_share) : "-"});
  }
  print_table(rows);
  for (const auto& [kernel, result] : report.kernels) {
    if (!result.profiles.empty())
      print_line(text("judged with ", join(result.profiles), ": ", kernel.op, " ", kernel.dtype,
                      " on ", kernel.plugin));
    if (result.counts.not_judged > 0)
      print_line(text("not judged: ", kernel.op, " ", kernel.dtype, ": ", result.why_not_judged));
  }
}

/// Three marks for each power of ten above 1e-9.
std::string bar_for(double drift) {
  const double marks = drift > 0 ? std::clamp(3 * (9 + std::log10(drift)), 1.0, 30.0) : 0;
  std::string bar(static_cast<std::size_t>(std::lround(marks)), '#');
  return bar;
}

/// A long graph is cut into stretches, and each shows its worst node.
void print_drift(const Report& report) {
  constexpr std::ptrdiff_t kMostRows = 12;
  const std::ptrdiff_t count = std::ssize(report.nodes);
  const std::ptrdiff_t stretches = std::min(count, kMostRows);
  std::vector<std::vector<std::string>> rows{{"node", "module", "drift", ""}};
  for (std::ptrdiff_t i = 0; i < stretches; ++i) {
    const auto first = report.nodes.begin();
    const NodeDrift& worst =
        *std::ranges::max_element(first + (i * count / stretches),
                                  first + ((i + 1) * count / stretches), {}, &NodeDrift::drift);
    rows.push_back({worst.node, worst.module, scientific(worst.drift), bar_for(worst.drift)});
  }
  for (const auto& [name, drift] : report.outputs)
    rows.push_back({name, "(an output)", scientific(drift), bar_for(drift)});
  if (rows.size() == 1) return;
  print_line("");
  print_line(
      text("Drift from a whole run on ", report.reference, ", as a share of the largest value",
           count > stretches ? text(" (the worst in each of ", stretches, " stretches):") : ":"));
  print_table(rows);
}

template <class Finding>
std::string place_of(const Finding& found) {
  return text(found.node, found.module.empty() ? "" : " in ", found.module,
              found.at_load ? ", which runs once, at load" : "");
}

void print_divergence(const char* heading, const compare::Divergence& found) {
  const compare::Kernel& kernel = found.kernel;
  const bool is_wrong = found.kind == conformance::FailureKind::Wrong;
  print_line(text(heading, " at node ", place_of(found)));
  if (found.subgraph.empty()) {
    print_line(text("  ", kernel.plugin, " ", kernel.op, " ",
                    is_wrong ? "" : text(kernel.dtype, " "), found.call));
  } else {
    print_line(text("  in ", kernel.plugin, "'s ", found.subgraph, ", narrowed to ",
                    found.nodes.size() > 1 ? "these nodes together: " : "the node ",
                    join(found.nodes)));
    print_line("  " + found.call);
  }
  print_line("  " + found.message);
  if (found.replay.empty()) return;
  if (found.saved_call != found.call) print_line("  shrunk to " + found.saved_call);
  print_line("  " + found.replay);
}

void print_miscompile(const compare::Miscompile& found) {
  print_line(text("MISCOMPILED first at ", found.op.empty() ? "" : "node ", place_of(found)));
  if (!found.op.empty())
    print_line(text("  ", found.op, ", for the saved nodes up to ", found.saved_op));
  print_line("  " + found.message);
  print_line(
      "  The kernels are within their bounds. --no-optimize runs the graph as it was saved.");
}

void print_verdict(const Report& report) {
  print_line("");
  for (const std::string& warning : report.warnings) print_line("warning: " + warning);
  const compare::Counts all = report.total();
  print_line(text("Kernel calls against ", report.reference, ": ", all.passed, " passed, ",
                  all.diverged, " diverged, ", all.self_compared, " self-compared, ",
                  all.not_judged, " not judged."));
  const compare::Rewrites& rewrites = report.rewrites;
  if (rewrites.passed + rewrites.failed + rewrites.not_judged > 0) {
    print_line(text("Results against the saved graph: ", rewrites.passed, " passed, ",
                    rewrites.failed, " failed, ", rewrites.not_judged, " not judged."));
  }
  for (const std::string& objection : report.objections) print_line("FAILED: " + objection);
  if (report.passes()) print_line("No divergence.");
  if (report.first_divergence) print_divergence("DIVERGED first", *report.first_divergence);
  if (report.crash) print_divergence("CRASHED", *report.crash);
  if (rewrites.first_miscompile) print_miscompile(*rewrites.first_miscompile);
}

Report compared(const Common& common, const CompareRequest& given) {
  compare::Request request = worker_request(common.options, given.model, given.timeout);
  request.device = common.device;
  request.reference = given.reference;
  request.precision = given.precision;
  request.case_folder = given.cases;
  try {
    Report report =
        compare_in_worker(request, {input_reader(given.model), show_status, claim_input});
    show_status("");
    return report;
  } catch (...) {
    show_status("");
    throw;
  }
}

}  // namespace

int run_compare(const Common& common, const CompareRequest& given) {
  const std::string html = claim_output(given.html, {".html", ".htm"});
  if (given.cases != kDefaultCaseFolder) check_output_folder(given.cases);
  const Report report = compared(common, given);
  if (common.json) {
    print_json_text(to_json(report));
  } else {
    print_kernels(report);
    print_drift(report);
    print_verdict(report);
  }
  if (!html.empty()) save_file(html, to_html(report));
  return report.passes() ? kFine : kFailed;
}

}  // namespace opmux::cli
