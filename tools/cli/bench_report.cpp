#include "bench_report.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "conformance/report/environment.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

using bench::KernelCost;
using bench::Row;
using bench::Timing;
using Table = std::vector<std::vector<std::string>>;

constexpr double kGiga = 1e9;

const char* unit_of(const Row& row) { return row.work.flops > 0 ? "GFLOP/s" : "GB/s"; }

std::string microseconds(double seconds) { return rounded(seconds * 1e6, 1) + " us"; }

double total_seconds(const BenchReport& report) {
  double seconds = 0;
  for (const KernelCost& kernel : report.kernels) seconds += kernel.seconds;
  return seconds;
}

Json row_json(const BenchReport& report, const Row& row) {
  Json timings = Json::object();
  for (std::size_t i = 0; i < report.plugins.size(); ++i) {
    const Timing& timing = row.timings[i];
    const std::string& plugin = report.plugins[i].name;
    if (!timing.fault.empty()) timings[plugin] = {{"fault", timing.fault}};
    if (timing.seconds > 0)
      timings[plugin] = {{"seconds", timing.seconds},
                         {"speedup", timing.speedup},
                         {"rate", row.amount() / timing.seconds / kGiga},
                         {"noise", timing.noise},
                         {"beats_ceiling", row.beats_ceiling(timing)}};
  }
  Json json{
      {"op", row.op},         {"dtype", name_of(row.dtype)},
      {"shape", row.shape},   {"call", row.call},
      {"unit", unit_of(row)}, {"ceiling", row.ceiling > 0 ? Json(row.ceiling / kGiga) : Json()},
      {"plugins", timings}};
  if (row.count > 0) json.update({{"count", row.count}, {"runs_on", row.runs_on}});
  return json;
}

Json model_json(const BenchReport& report) {
  Json kernels = Json::array();
  for (const KernelCost& kernel : report.kernels) {
    Json others = Json::object();
    for (std::size_t i = 0; i < report.plugins.size(); ++i) {
      if (kernel.seconds_on[i] > 0) others[report.plugins[i].name] = kernel.seconds_on[i];
    }
    kernels.push_back({{"op", kernel.op},
                       {"dtype", name_of(kernel.dtype)},
                       {"plugin", kernel.plugin},
                       {"calls", kernel.calls},
                       {"seconds", kernel.seconds},
                       {"gain", kernel.gain},
                       {"seconds_on", others}});
  }
  return {{"seconds", total_seconds(report)}, {"kernels", kernels}};
}

Json baseline_json(const BenchReport& report, const BenchReport::AgainstBaseline& baseline) {
  Json slower = Json::array();
  for (const auto& [number, change] : baseline.slower) {
    const Row& row = report.rows[number];
    slower.push_back({{"op", row.op},
                      {"dtype", name_of(row.dtype)},
                      {"call", row.call},
                      {"plugin", change.plugin},
                      {"seconds_before", change.seconds_before},
                      {"seconds", change.seconds > 0 ? Json(change.seconds) : Json()},
                      {"allowed", change.allowed}});
  }
  return {{"compared", baseline.compared}, {"not_timed", baseline.not_timed}, {"slower", slower}};
}

std::string cell_of(const Row& row, const Timing& timing) {
  if (!timing.fault.empty()) return "WRONG";
  if (timing.seconds == 0) return "-";
  return text(microseconds(timing.seconds), ", ", rounded(row.amount() / timing.seconds / kGiga, 1),
              " (", rounded(timing.speedup, 1), "x)");
}

void print_rows(const BenchReport& report) {
  const bool is_model = !report.kernels.empty();
  Table table{{"op", "input", "ceiling"}};
  for (const PluginInfo& plugin : report.plugins) table[0].push_back(plugin.name);
  if (is_model) table[0].emplace_back("calls");
  for (const Row& row : report.rows) {
    table.push_back(
        {row.op, text(row.dtype, IntList(row.shape)),
         text(row.ceiling > 0 ? rounded(row.ceiling / kGiga, 0) : "?", " ", unit_of(row))});
    for (std::size_t i = 0; i < report.plugins.size(); ++i) {
      table.back().push_back(cell_of(row, row.timings[i]));
      if (!row.timings[i].fault.empty())
        print_line(text("WRONG ", report.plugins[i].name, " ", row.op, row.call, ": ",
                        row.timings[i].fault));
      if (row.beats_ceiling(row.timings[i]))
        print_line(text("SUSPECT ", report.plugins[i].name, " ", row.op, row.call,
                        ": it is far faster than this machine's ceiling, so it may skip work, or "
                        "return before the work is done"));
    }
    if (is_model) table.back().push_back(text(row.count));
  }
  print_table(table);
  print_line(text(
      "Each cell: the median time on ", report.threads,
      " threads, the rate in the ceiling's unit, and the speed against the row's last plugin."));
}

void print_kernels(const BenchReport& report) {
  const double total = total_seconds(report);
  if (total == 0) return;
  Table table{{"kernel", "runs on", "calls", "time", "share", "could gain"}};
  for (const PluginInfo& plugin : report.plugins) table[0].push_back("on " + plugin.name);
  for (const KernelCost& kernel : report.kernels) {
    table.push_back({text(kernel.op, " ", kernel.dtype), kernel.plugin, text(kernel.calls),
                     microseconds(kernel.seconds), percent(kernel.seconds / total),
                     microseconds(kernel.gain)});
    for (const double seconds : kernel.seconds_on)
      table.back().push_back(seconds > 0 ? microseconds(seconds) : "-");
  }
  print_line("");
  print_table(table);
  print_line(text("These calls take ", microseconds(total), " in each run of the model."));
  const KernelCost& first = report.kernels.front();
  if (first.gain > 0)
    print_line(text("A faster ", first.op, " ", first.dtype, " would gain it most: up to ",
                    microseconds(first.gain), ", or ", percent(first.gain / total), "."));
}

void print_baseline(const BenchReport& report, const BenchReport::AgainstBaseline& baseline) {
  print_line("");
  for (const auto& [number, change] : baseline.slower) {
    const Row& row = report.rows[number];
    print_line(text("SLOWER ", change.plugin, " ", row.op, row.call));
    print_line(text("  it took ", microseconds(change.seconds_before), ", and now ",
                    change.seconds == 0
                        ? "does not take the call"
                        : text("takes ", microseconds(change.seconds), ": ",
                               percent((change.seconds / change.seconds_before) - 1),
                               " more, where ", percent(change.allowed), " could be noise")));
  }
  print_line(text("Against the baseline: ", baseline.compared, " compared, ",
                  baseline.slower.size(), " slower, ", baseline.not_timed, " not timed."));
}

}  // namespace

bool BenchReport::passes() const {
  const auto is_right = [](const Row& row) {
    return std::ranges::all_of(row.timings,
                               [](const Timing& timing) { return timing.fault.empty(); });
  };
  return std::ranges::all_of(rows, is_right) && (!baseline || baseline->slower.empty());
}

void print_as_json(const BenchReport& report) {
  Json json{{"threads", report.threads}, {"rows", Json::array()}};
  for (const Row& row : report.rows) json["rows"].push_back(row_json(report, row));
  if (!report.kernels.empty()) json["model"] = model_json(report);
  if (report.baseline) json["baseline"] = baseline_json(report, *report.baseline);
  json.update(conformance::this_environment().json());
  for (const PluginInfo& plugin : report.plugins)
    json["versions"]["plugins"][plugin.name] = plugin.version;
  print_json(json);
}

void print_as_text(const BenchReport& report) {
  print_rows(report);
  print_kernels(report);
  if (report.baseline) print_baseline(report, *report.baseline);
}

}  // namespace opmux::cli
