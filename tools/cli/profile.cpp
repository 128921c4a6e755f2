#include "profile.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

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

struct Detour {
  std::string op;
  DType dtype;
  std::string plugin;  ///< that declined, or the device if the call went through the host
  std::string ran_on;
  std::string reason;
  std::int64_t calls = 0;
};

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

std::vector<Detour> fallbacks(const Timeline& timeline) {
  std::vector<Detour> rows;
  const auto count = [&](const Step& step, const std::string& plugin, const std::string& reason) {
    auto row = std::ranges::find_if(rows, [&](const Detour& own) {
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
  Json detours = Json::array();
  for (const Detour& row : fallbacks(timeline)) {
    detours.push_back({{"op", row.op},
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
          {"fallbacks", detours}};
}

void print_profile(const Timeline& timeline) {
  const double total = kernel_seconds(timeline);
  std::vector<std::vector<std::string>> rows{
      {"op", "dtype", "plugin", "calls", "ms", "share", "core's copies, ms"}};
  for (const OpTime& row : op_times(timeline)) {
    rows.push_back({row.op, text(row.dtype), row.plugin, text(row.calls), milliseconds(row.seconds),
                    rounded(100 * row.seconds / total, 1) + "%",
                    row.copy_seconds > 0 ? milliseconds(row.copy_seconds) : "-"});
  }
  print_table(rows);
  print_line(text("A run takes ", milliseconds(Seconds(timeline.whole).count()), " ms. Its ",
                  timeline.kernels.size(), " kernel calls, timed one by one, take ",
                  milliseconds(total), " ms, and core's copies for them ",
                  milliseconds(copy_seconds(timeline)), " ms."));
  rows = {{"fallback", "dtype", "declined by", "ran on", "calls", "reason"}};
  for (const Detour& row : fallbacks(timeline)) {
    rows.push_back({row.op, text(row.dtype), row.plugin, row.ran_on, text(row.calls), row.reason});
  }
  print_line(rows.size() > 1 ? "" : "No call fell back.");
  if (rows.size() > 1) print_table(rows);
}

}  // namespace opmux::cli
