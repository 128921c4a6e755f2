// opmux tune
#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "bench/side_by_side.hpp"
#include "commands.hpp"
#include "conformance/run/suite.hpp"
#include "files.hpp"
#include "output.hpp"
#include "tuned_config.hpp"

namespace opmux::cli {
namespace {

using conformance::Cell;
using conformance::kReference;
using conformance::Report;
using Names = std::vector<std::string>;

constexpr int kRounds = 3;
/// Where the call's overhead, the arithmetic and the threads decide, in turn.
constexpr std::array<std::int64_t, 3> kElements{64, 4096, 1 << 18};
/// A smaller lead than this may be noise, and does not split a range.
constexpr double kClearLead = 1.1;

class Tuner {
 public:
  Tuner(const Report& report, const bench::SideBySide& timer) : timer_(timer) {
    for (const Cell& cell : report.cells) cells_[{cell.plugin, cell.op, cell.dtype}] = &cell;
  }

  /// None where only the reference has the op.
  std::vector<TunedRoute> routes_for(const OpInfo& op, DType dtype) const {
    const Names& plugins = timer_.plugins();
    TunedRoute whole{op.name, dtype, {}};
    std::vector<bool> passed(plugins.size());
    bool has_choice = false;
    for (std::size_t i = 0; i < plugins.size(); ++i) {
      const auto cell = cells_.find({plugins[i], op.name, dtype});
      if (cell == cells_.end()) continue;
      const auto support = std::ranges::find(op.plugins, plugins[i], &OpInfo::Support::plugin);
      has_choice = has_choice || (plugins[i] != kReference && support != op.plugins.end() &&
                                  support->dtypes.contains(dtype));
      passed[i] = cell->second->failures.empty() && cell->second->charged_to.empty();
      passed[i] ? whole.use.push_back(plugins[i])
                : whole.notes.push_back(plugins[i] + " is left out: it fails the suite");
    }
    if (!has_choice) return {};
    std::vector<TunedRoute> routes;
    for (std::size_t i = 0; whole.use.size() > 1 && i < kElements.size(); ++i) {
      if (const auto row =
              timer_.time(op, dtype, bench::typical_shape(op, kElements[i]), passed, kRounds))
        add_range(*row, whole, routes);
    }
    if (routes.empty() && whole.use.size() > 1)
      whole.notes.emplace_back("not timed, so in the order of priority");
    return routes.empty() ? std::vector{whole} : routes;
  }

 private:
  void add_range(const bench::Row& row, TunedRoute& whole, std::vector<TunedRoute>& routes) const {
    std::map<std::string, double> seconds;
    Names times;
    for (std::size_t i = 0; i < row.timings.size(); ++i) {
      const std::string& plugin = timer_.plugins()[i];
      const bench::Timing& timing = row.timings[i];
      seconds[plugin] = timing.seconds > 0 ? timing.seconds : INFINITY;
      if (timing.seconds > 0)
        times.push_back(text(plugin, " ", rounded(timing.seconds * 1e6, 1), " us"));
      if (timing.fault.empty()) continue;
      std::erase(whole.use, plugin);
      for (TunedRoute& earlier : routes) std::erase(earlier.use, plugin);
      times.push_back(plugin + " was wrong, and is left out");
    }
    TunedRoute route = whole;
    std::ranges::stable_sort(route.use, {},
                             [&](const std::string& plugin) { return seconds[plugin]; });
    // If every plugin has now been wrong, all the routes are empty, which `tune` reports.
    const auto first_seconds = [&](const TunedRoute& of) {
      return of.use.empty() ? 0 : seconds[of.use.front()];
    };
    if (routes.empty() || first_seconds(routes.back()) > kClearLead * first_seconds(route)) {
      if (!routes.empty())
        routes.back().max_elements = std::llround(std::sqrt(
            static_cast<double>(routes.back().timed_up_to) * static_cast<double>(row.elements)));
      routes.push_back(route);
    }
    routes.back().timed_up_to = row.elements;
    routes.back().notes.push_back(text(row.elements, " elements: ", join(times)));
  }

  const bench::SideBySide& timer_;
  std::map<std::tuple<std::string, std::string, DType>, const Cell*> cells_;
};

Report test_plugins(const Common& common, const Selection& selection) {
  conformance::SuiteRequest request;
  request.options = common.options;
  request.plugins = selection.plugins;
  // Every route ends in the reference, for the calls that the others decline.
  if (!request.plugins.empty() && common.chosen_device().type == OPMUX_DEVICE_CPU)
    request.plugins.emplace_back(kReference);
  request.ops = selection.ops;
  request.dtypes = selection.dtype_set(kEveryDType);
  request.device = name_of(common.chosen_device());
  request.on_progress = show_progress;
  Report report = run_suite(request);
  for (const Cell& cell : report.cells) {
    if (cell.op.empty())
      throw Error(ErrorKind::KernelFailed,
                  text(cell.plugin, " cannot be tuned: while ", cell.failures.at(0).check, ", ",
                       cell.failures.at(0).message));
  }
  return report;
}

}  // namespace

int tune(Common common, const TuneRequest& request) {
  if (!common.options.backends.empty()) common.options.backends.emplace_back(kReference);
  const std::string output = claim_output(request.output, {".toml"});
  const Report report = test_plugins(common, request.selection);
  const Runtime runtime = common.runtime();
  Names plugins;
  for (const PluginInfo& plugin : runtime.plugins()) {
    if (std::ranges::count(report.plugins, plugin.name, &conformance::PluginResult::name) > 0)
      plugins.push_back(plugin.name);
  }
  const bench::SideBySide timer(common.options, plugins, common.chosen_device());
  const Tuner tuner(report, timer);
  std::vector<OpInfo> ops = request.selection.op_infos(runtime);
  // The first rule that matches wins, and one for a main part matches its composites too.
  std::ranges::stable_partition(ops, [](const OpInfo& op) { return op.kind == OpKind::Composite; });
  const DTypeSet dtypes = request.selection.dtype_set(kEveryDType);
  std::vector<TunedRoute> routes;
  for (std::size_t i = 0; i < ops.size(); ++i) {
    for (const DType dtype : kDTypes) {
      if (ops[i].registered_as == ops[i].name && dtypes.contains(dtype))
        std::ranges::copy(tuner.routes_for(ops[i], dtype), std::back_inserter(routes));
    }
    show_progress(i + 1, ops.size());
  }
  Names unserved;
  std::erase_if(routes, [&](const TunedRoute& route) {
    const std::string name = text(route.op, " ", route.dtype);
    if (route.use.empty() && std::ranges::count(unserved, name) == 0) unserved.push_back(name);
    return route.use.empty();
  });
  if (!unserved.empty())
    throw Error(ErrorKind::KernelFailed,
                "no plugin passes the suite for " + join(unserved) + "; see opmux conform");
  save_file(output, tuned_config(common, runtime, routes));

  Json described = Json::array();
  std::map<std::string, int> firsts;
  for (const TunedRoute& route : routes) {
    ++firsts[route.use[0]];
    described.push_back(
        {{"op", route.op},
         {"dtype", name_of(route.dtype)},
         {"max_elements", route.max_elements > 0 ? Json(route.max_elements) : Json()},
         {"use", route.use}});
  }
  Names shares;
  for (const auto& [plugin, count] : firsts) shares.push_back(text(count, " to ", plugin));
  const auto failing = std::ranges::count_if(report.cells, &Cell::fails);
  if (failing > 0)
    print_warning(text(failing,
                       " ops and dtypes fail the suite on some plugin, which is left out there; "
                       "see opmux conform"));
  common.json ? print_json({{"file", request.output}, {"routes", described}})
              : print_line(text("Wrote ", routes.size(), " routes to ", request.output,
                                shares.empty() ? "" : ": ", join(shares)));
  return kFine;
}

}  // namespace opmux::cli
