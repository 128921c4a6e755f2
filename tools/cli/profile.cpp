#include "profile.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "partition.hpp"

namespace opmux::cli {
namespace {

using Seconds = std::chrono::duration<double>;

struct OpTime {
  std::string op;
  DType dtype;
  std::string plugin;
  std::int64_t calls = 0;
  double seconds = 0;
  double copy_seconds = 0;
};

struct Fallback {
  std::string op;
  DType dtype;
  std::string plugin;  ///< that declined, or the device if the call went through the host
  std::string ran_on;
  std::string reason;
  std::int64_t calls = 0;
};

/// All the runs of one subgraph, which a loop may run many times.
struct SubgraphTime {
  const Timeline::Subgraph* first;
  double seconds = 0;
};

std::vector<SubgraphTime> subgraph_times(const Timeline& timeline) {
  std::vector<SubgraphTime> rows;
  std::map<std::string, std::size_t> places;
  for (const Timeline::Subgraph& subgraph : timeline.subgraphs) {
    if (!subgraph.refusal.empty()) continue;
    const auto [place, is_new] = places.try_emplace(subgraph.node, rows.size());
    if (is_new) rows.push_back({&subgraph});
    rows[place->second].seconds += Seconds(subgraph.duration).count();
  }
  return rows;
}

/// Those of the partition, and the subgraphs that were refused at this run's sizes.
std::vector<detail::Partition::LeftOut> left_out(const Timeline& timeline) {
  std::vector<detail::Partition::LeftOut> all = timeline.left_out;
  std::set<std::string> refused;
  for (const Timeline::Subgraph& subgraph : timeline.subgraphs) {
    if (!subgraph.refusal.empty() && refused.insert(subgraph.node).second)
      all.push_back({{subgraph.node, "", "subgraph"}, subgraph.plugin, subgraph.refusal});
  }
  return all;
}

/// The slowest first.
std::vector<OpTime> op_times(const Timeline& timeline) {
  std::vector<OpTime> rows;
  for (const Timeline::Kernel& kernel : timeline.kernels) {
    const Step& step = kernel.step;
    auto row = std::ranges::find_if(rows, [&](const OpTime& own) {
      return own.op == step.op && own.dtype == step.dtype && own.plugin == step.plugin;
    });
    if (row == rows.end()) row = rows.insert(row, {step.op, step.dtype, step.plugin});
    ++row->calls;
    row->seconds += Seconds(kernel.duration - kernel.copy_duration).count();
    row->copy_seconds += Seconds(kernel.copy_duration).count();
  }
  std::ranges::stable_sort(rows, std::greater<>(), &OpTime::seconds);
  return rows;
}

std::vector<Fallback> fallbacks(const Timeline& timeline) {
  std::vector<Fallback> rows;
  const auto count = [&](const Step& step, const std::string& plugin, const std::string& reason) {
    auto row = std::ranges::find_if(rows, [&](const Fallback& own) {
      return own.op == step.op && own.dtype == step.dtype && own.plugin == plugin &&
             own.ran_on == step.plugin && own.reason == reason;
    });
    if (row == rows.end())
      row = rows.insert(row, {step.op, step.dtype, plugin, step.plugin, reason});
    ++row->calls;
  };
  for (const Timeline::Kernel& kernel : timeline.kernels) {
    for (const auto& [plugin, reason] : kernel.step.declines) count(kernel.step, plugin, reason);
  }
  return rows;
}

double kernel_seconds(const Timeline& timeline) {
  Seconds total{};
  for (const Timeline::Kernel& kernel : timeline.kernels)
    total += kernel.duration - kernel.copy_duration;
  for (const Timeline::Subgraph& subgraph : timeline.subgraphs) total += subgraph.duration;
  return total.count();
}

double copy_seconds(const Timeline& timeline) {
  Seconds total{};
  for (const Timeline::Kernel& kernel : timeline.kernels) total += kernel.copy_duration;
  return total.count();
}

std::string milliseconds(double seconds) { return rounded(1000 * seconds, 3); }

}  // namespace

Json profile_json(const Timeline& timeline) {
  Json ops = Json::array();
  for (const OpTime& row : op_times(timeline)) {
    ops.push_back({{"op", row.op},
                   {"dtype", name_of(row.dtype)},
                   {"plugin", row.plugin},
                   {"calls", row.calls},
                   {"seconds", row.seconds},
                   {"copy_seconds", row.copy_seconds}});
  }
  Json subgraphs = Json::array();
  for (const auto& [first, seconds] : subgraph_times(timeline)) {
    subgraphs.push_back({{"name", first->node},
                         {"plugin", first->plugin},
                         {"nodes", first->nodes.size()},
                         {"seconds", seconds}});
  }
  Json fallen_back = Json::array();
  for (const Fallback& row : fallbacks(timeline)) {
    fallen_back.push_back({{"op", row.op},
                           {"dtype", name_of(row.dtype)},
                           {"plugin", row.plugin},
                           {"ran_on", row.ran_on},
                           {"calls", row.calls},
                           {"reason", row.reason}});
  }
  return {{"seconds", Seconds(timeline.whole).count()},
          {"kernel_seconds", kernel_seconds(timeline)},
          {"copy_seconds", copy_seconds(timeline)},
          {"ops", ops},
          {"subgraphs", subgraphs},
          {"left_out", left_out_json(left_out(timeline))},
          {"fallbacks", fallen_back}};
}

void print_profile(const Timeline& timeline) {
  const double total = kernel_seconds(timeline);
  std::vector<std::vector<std::string>> rows{
      {"op", "dtype", "plugin", "calls", "ms", "share", "core's copies, ms"}};
  for (const OpTime& row : op_times(timeline)) {
    rows.push_back({row.op, text(row.dtype), row.plugin, text(row.calls), milliseconds(row.seconds),
                    percent(row.seconds / total, 1),
                    row.copy_seconds > 0 ? milliseconds(row.copy_seconds) : "-"});
  }
  const std::vector<SubgraphTime> subgraphs = subgraph_times(timeline);
  if (rows.size() > 1 || subgraphs.empty()) print_table(rows);
  rows = {{"subgraph", "plugin", "nodes", "from", "to", "ms", "share"}};
  for (const auto& [first, seconds] : subgraphs) {
    rows.push_back({first->node, first->plugin, text(first->nodes.size()), first->nodes.front(),
                    first->nodes.back(), milliseconds(seconds), percent(seconds / total, 1)});
  }
  if (!subgraphs.empty() && !timeline.kernels.empty()) print_line("");
  if (!subgraphs.empty()) print_table(rows);
  print_line(text("A run takes ", milliseconds(Seconds(timeline.whole).count()), " ms. Its ",
                  timeline.kernels.size(), " kernel calls",
                  subgraphs.empty() ? "" : " and its subgraphs", ", timed one by one, take ",
                  milliseconds(total), " ms, and core's copies for them ",
                  milliseconds(copy_seconds(timeline)), " ms."));
  rows = {{"fallback", "dtype", "declined by", "ran on", "calls", "reason"}};
  for (const Fallback& row : fallbacks(timeline)) {
    rows.push_back({row.op, text(row.dtype), row.plugin, row.ran_on, text(row.calls), row.reason});
  }
  print_line(rows.size() > 1 ? "" : "No call fell back.");
  if (rows.size() > 1) print_table(rows);
  print_left_out(left_out(timeline));
}

}  // namespace opmux::cli
