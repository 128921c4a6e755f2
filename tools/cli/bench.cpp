// opmux bench
#include <algorithm>
#include <nlohmann/json.hpp>

#include "arguments.hpp"
#include "bench/side_by_side.hpp"
#include "commands.hpp"
#include "conformance/database/catalogue.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

using bench::Row;
using bench::Timing;

constexpr int kRounds = 9;
constexpr std::int64_t kUsualElements = 1 << 18;
constexpr double kGiga = 1e9;

const char* unit_of(const Row& row) { return row.work.flops > 0 ? "GFLOP/s" : "GB/s"; }

std::string cell_of(const Row& row, const Timing& timing) {
  if (!timing.fault.empty()) return "WRONG";
  if (timing.seconds == 0) return "-";
  return text(rounded(timing.seconds * 1e6, 1), " us, ",
              rounded(row.amount() / timing.seconds / kGiga, 1), " (", rounded(timing.speedup, 1),
              "x)");
}

void print_as_json(const std::vector<std::string>& plugins, const std::vector<Row>& rows,
                   int threads) {
  Json described = Json::array();
  for (const Row& row : rows) {
    Json timings = Json::object();
    for (std::size_t i = 0; i < plugins.size(); ++i) {
      const Timing& timing = row.timings[i];
      if (!timing.fault.empty()) timings[plugins[i]] = {{"fault", timing.fault}};
      if (timing.seconds > 0)
        timings[plugins[i]] = {{"seconds", timing.seconds},
                               {"speedup", timing.speedup},
                               {"rate", row.amount() / timing.seconds / kGiga}};
    }
    described.push_back({{"op", row.op},
                         {"dtype", name_of(row.dtype)},
                         {"shape", row.shape},
                         {"call", row.call},
                         {"unit", unit_of(row)},
                         {"ceiling", row.ceiling > 0 ? Json(row.ceiling / kGiga) : Json()},
                         {"plugins", timings}});
  }
  print_json({{"threads", threads}, {"rows", described}});
}

void print_as_table(const std::vector<std::string>& plugins, const std::vector<Row>& rows,
                    int threads) {
  std::vector<std::vector<std::string>> table{{"op", "input", "ceiling"}};
  table[0].insert(table[0].end(), plugins.begin(), plugins.end());
  for (const Row& row : rows) {
    table.push_back(
        {row.op, text(row.dtype, IntList(row.shape)),
         text(row.ceiling > 0 ? rounded(row.ceiling / kGiga, 0) : "?", " ", unit_of(row))});
    for (std::size_t i = 0; i < plugins.size(); ++i) {
      table.back().push_back(cell_of(row, row.timings[i]));
      if (!row.timings[i].fault.empty())
        print_line(text("WRONG ", plugins[i], " ", row.op, ": ", row.timings[i].fault));
    }
  }
  print_table(table);
  print_line(text(
      "Each cell: the median time on ", threads,
      " threads, the rate in the ceiling's unit, and the speed against the row's last plugin."));
}

/// With no ops named: those with kernels of their own, where there is something to compare.
bool is_worth_timing(const OpInfo& op, const std::vector<bool>& able, bool was_named) {
  const auto count = std::ranges::count(able, true);
  if (was_named) return count > 0;
  return op.kind == OpKind::Kernel && op.registered_as == op.name &&
         count >= std::min<std::int64_t>(std::ssize(able), 2);
}

}  // namespace

int run_bench(const Common& common, const BenchRequest& request) {
  const Runtime runtime = common.runtime();
  const Selection& selection = request.selection;
  const DTypeSet dtypes = selection.dtype_set(DType::Float32);
  std::vector<Ints> shapes(request.shapes.size());
  std::ranges::transform(request.shapes, shapes.begin(), parse_shape);
  const bench::SideBySide timer(common.options,
                                selection.plugins_on(runtime, common.chosen_device()),
                                common.chosen_device());
  std::vector<Row> rows;
  std::string unfit;
  for (const OpInfo& op : selection.op_infos(runtime)) {
    for (const DType dtype : kDTypes) {
      const std::vector<bool> able =
          dtypes.contains(dtype) ? timer.able(op, dtype) : std::vector<bool>{false};
      if (!is_worth_timing(op, able, !selection.ops.empty())) continue;
      if (const std::string cause = conformance::why_untestable(op); !cause.empty()) {
        print_warning(text(op.name, " is not timed: ", cause));
        continue;
      }
      for (const Ints& shape :
           shapes.empty() ? std::vector<Ints>{bench::typical_shape(op, kUsualElements)} : shapes) {
        if (std::optional<Row> row = timer.time(op, dtype, shape, able, kRounds)) {
          row->ceiling = timer.ceiling_for(row->work);
          rows.push_back(std::move(*row));
        } else if (!selection.ops.empty()) {
          unfit += text(unfit.empty() ? "" : "; ", "no call of ", op.name, " on the shape ",
                        IntList(shape), " is known");
        }
      }
    }
  }
  if (rows.empty() && !unfit.empty())
    throw Error(ErrorKind::Usage, unfit + "; give another --shape");
  if (rows.empty())
    throw Error(ErrorKind::NoKernel,
                text("the chosen plugins have none of the chosen ops in ", dtypes));
  if (!unfit.empty()) print_warning(unfit);
  (common.json ? print_as_json : print_as_table)(timer.plugins(), rows, runtime.threads());
  const auto is_right = [](const Row& row) {
    return std::ranges::all_of(row.timings,
                               [](const Timing& timing) { return timing.fault.empty(); });
  };
  return std::ranges::all_of(rows, is_right) ? kFine : kFailed;
}

}  // namespace opmux::cli
