// opmux bench
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "bench/side_by_side.hpp"
#include "commands.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

std::string one_decimal(double number) { return text(Scalar(std::round(number * 10) / 10)); }

std::string cell_of(const bench::Timing& timing) {
  if (!timing.fault.empty()) return "WRONG";
  if (timing.seconds == 0) return "-";
  return text(one_decimal(timing.seconds * 1e6), " us (", one_decimal(timing.speedup), "x)");
}

void print_as_json(const std::vector<std::string>& plugins, const std::vector<bench::Row>& rows,
                   DType dtype, int threads) {
  Json described = Json::array();
  for (const bench::Row& row : rows) {
    Json timings = Json::object();
    for (std::size_t i = 0; i < plugins.size(); ++i) {
      const bench::Timing& timing = row.timings[i];
      if (!timing.fault.empty()) timings[plugins[i]] = {{"fault", timing.fault}};
      if (timing.seconds > 0)
        timings[plugins[i]] = {{"seconds", timing.seconds}, {"speedup", timing.speedup}};
    }
    described.push_back(
        {{"op", row.op}, {"dtype", name_of(dtype)}, {"case", row.call}, {"plugins", timings}});
  }
  print_json({{"threads", threads}, {"rows", described}});
}

void print_as_table(const std::vector<std::string>& plugins, const std::vector<bench::Row>& rows,
                    int threads) {
  std::vector<std::vector<std::string>> table{{"op", "first input"}};
  table[0].insert(table[0].end(), plugins.begin(), plugins.end());
  for (const bench::Row& row : rows) {
    table.push_back({row.op, row.first_input});
    for (std::size_t i = 0; i < plugins.size(); ++i) {
      table.back().push_back(cell_of(row.timings[i]));
      if (!row.timings[i].fault.empty())
        print_line(text("WRONG ", plugins[i], " ", row.op, ": ", row.timings[i].fault));
    }
  }
  print_table(table);
  print_line(text("Median times on ", threads,
                  " threads; in brackets, the speed against the row's last plugin."));
}

}  // namespace

int run_bench(const Common& common, const BenchRequest& request) {
  const Runtime runtime = common.runtime();
  const DType dtype = parse_dtype(request.dtype);
  const bench::SideBySide timer(common.options, request.selection.plugin_names(runtime));
  // With no ops named, those that there is something to compare on.
  const std::size_t fewest =
      request.selection.ops.empty() ? std::min<std::size_t>(timer.plugins().size(), 2) : 1;
  std::vector<bench::Row> rows;
  for (const OpInfo& op : request.selection.op_infos(runtime)) {
    const bool is_thin = op.kind != OpKind::Kernel || op.registered_as != op.name;
    if ((is_thin && request.selection.ops.empty()) ||
        timer.count_able(op, dtype) < std::max<std::size_t>(fewest, 1))
      continue;
    rows.push_back(timer.time(op, dtype));
  }
  if (rows.empty())
    throw Error(ErrorKind::NoKernel,
                text("the chosen plugins have none of the chosen ops in ", dtype));
  if (common.json) {
    print_as_json(timer.plugins(), rows, dtype, runtime.threads());
  } else {
    print_as_table(timer.plugins(), rows, runtime.threads());
  }
  const auto is_right = [](const bench::Row& row) {
    return std::ranges::all_of(row.timings,
                               [](const bench::Timing& timing) { return timing.fault.empty(); });
  };
  return std::ranges::all_of(rows, is_right) ? kFine : kFailed;
}

}  // namespace opmux::cli
