// opmux bench
#include <algorithm>
#include <functional>

#include "arguments.hpp"
#include "bench_report.hpp"
#include "commands.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/report/environment.hpp"
#include "files.hpp"
#include "model_inputs.hpp"
#include "output.hpp"

namespace opmux::cli {
namespace {

using bench::CountedCall;
using bench::Row;

constexpr int kRounds = 9;
constexpr std::int64_t kUsualElements = 1 << 18;
/// Other work on the machine only ever adds time, so a row that seems slower gets more tries.
constexpr int kMostTries = 3;

/// With no ops named: those with kernels of their own, where there is something to compare.
bool is_worth_timing(const OpInfo& op, const std::vector<bool>& able, bool was_named) {
  const auto count = std::ranges::count(able, true);
  if (was_named) return count > 0;
  return op.kind == OpKind::Kernel && op.registered_as == op.name &&
         count >= std::min<std::int64_t>(std::ssize(able), 2);
}

class Bench {
 public:
  Bench(const Common& common, const BenchRequest& request)
      : common_(common),
        request_(request),
        selection_(request.selection),
        baseline_(request.baseline.empty()
                      ? std::nullopt
                      : std::optional(bench::Baseline(claim_input(request.baseline)))),
        runtime_(common.runtime()),
        calls_(request.model.file.empty() ? std::vector<CountedCall>() : chosen_model_calls()),
        timer_(common.options, plugins_to_time(), common.chosen_device()),
        report_{runtime_.threads()} {}

  BenchReport run() {
    const std::vector<PluginInfo> found = runtime_.plugins();
    for (const std::string& name : timer_.plugins()) {
      const auto info = std::ranges::find(found, name, &PluginInfo::name);
      report_.plugins.push_back(info != found.end() ? *info : PluginInfo());
      report_.plugins.back().name = name;
    }
    request_.model.file.empty() ? time_typical_calls() : time_model_calls();
    if (baseline_) hold_to(*baseline_);
    return std::move(report_);
  }

 private:
  std::vector<CountedCall> chosen_model_calls() const {
    const ModelRequest& model = request_.model;
    conformance::learn_own_ops(runtime_);
    const Program program(runtime_, claim_input(model.file),
                          model.options_on(common_.chosen_device()));
    const auto [args, keywords] = parse_inputs(program.input_names(), model.inputs);
    const std::vector<OpInfo> ops = selection_.op_infos(runtime_);
    const DTypeSet dtypes = selection_.dtype_set(kEveryDType);
    std::vector<CountedCall> calls = bench::calls_of(program, {args, keywords});
    std::erase_if(calls, [&](const CountedCall& call) {
      return !dtypes.contains(call.dtype) || std::ranges::count(ops, call.op, &OpInfo::name) == 0;
    });
    if (calls.empty())
      throw Error(ErrorKind::NoKernel, "the model calls no kernel of the chosen ops and dtypes");
    return calls;
  }

  /// Whoever gets a model's call is timed too, since the gains are counted from that time.
  std::vector<std::string> plugins_to_time() const {
    std::vector<std::string> names = selection_.plugins_on(runtime_, common_.chosen_device());
    for (const CountedCall& call : calls_) {
      if (std::ranges::count(names, lower_case(call.plugin), lower_case) == 0)
        names.push_back(call.plugin);
    }
    return names;
  }

  /// False if `time` gives no row.
  bool add_row(const std::function<std::optional<Row>()>& time) {
    std::optional<Row> row = time();
    if (!row) return false;
    for (int tries = 1; tries < kMostTries && seems_slower(*row); ++tries) {
      const Row again = time().value_or(*row);
      for (std::size_t i = 0; i < again.timings.size(); ++i) {
        if (again.timings[i].fastest < row->timings[i].fastest) row->timings[i] = again.timings[i];
      }
    }
    row->ceiling = timer_.ceiling_for(row->work);
    report_.rows.push_back(std::move(*row));
    return true;
  }

  bench::Baseline::Plugins plugins() const {
    return {timer_.plugins(), !selection_.plugins.empty() || !common_.options.backends.empty()};
  }

  bool seems_slower(const Row& row) const {
    return baseline_ &&
           std::ranges::any_of(baseline_->changes_in(row, plugins()), &bench::Change::is_slower);
  }

  void time_typical_calls() {
    const DTypeSet dtypes = selection_.dtype_set(DType::Float32);
    std::vector<Ints> shapes(request_.shapes.size());
    std::ranges::transform(request_.shapes, shapes.begin(), parse_shape);
    std::vector<std::string> unfit;
    for (const OpInfo& op : selection_.op_infos(runtime_)) {
      for (const DType dtype : kDTypes) {
        if (!dtypes.contains(dtype)) continue;
        const std::vector<bool> able = timer_.able(op, dtype);
        // A kernel that has gone must not take its row with it.
        const bool was_timed = baseline_ && baseline_->has_time_of(op.name, dtype, plugins());
        if (!was_timed && !is_worth_timing(op, able, !selection_.ops.empty())) continue;
        if (const std::string cause = conformance::why_untestable(op); !cause.empty()) {
          print_warning(text(op.name, " is not timed: ", cause));
          continue;
        }
        for (const Ints& shape : shapes.empty()
                                     ? std::vector<Ints>{bench::typical_shape(op, kUsualElements)}
                                     : shapes) {
          if (!add_row([&] { return timer_.time(op, dtype, shape, able, kRounds); }) &&
              !selection_.ops.empty())
            unfit.push_back(
                text("no call of ", op.name, " on the shape ", IntList(shape), " is known"));
        }
      }
    }
    if (report_.rows.empty() && !unfit.empty())
      throw Error(ErrorKind::Usage, join(unfit, "; ") + "; give another --shape");
    if (report_.rows.empty())
      throw Error(ErrorKind::NoKernel,
                  text("the chosen plugins have none of the chosen ops in ", dtypes));
    if (!unfit.empty()) print_warning(join(unfit, "; "));
  }

  void time_model_calls() {
    const std::vector<bool> everyone(timer_.plugins().size(), true);
    std::size_t done = 0;
    for (const CountedCall& call : calls_) {
      const OpInfo& op = conformance::op_named(call.op);
      const auto time = [&] {
        std::optional<Row> row = timer_.time(op, call.dtype, call.call, everyone, kRounds);
        if (!row) return row;
        row->call = call.description;
        row->count = call.count;
        row->runs_on = call.plugin;
        return row;
      };
      if ((op.own && !op.own->has_reference) || !add_row(time))
        print_warning(text(op.name, call.description, " is not timed: no reference can check it"));
      show_progress(++done, calls_.size());
    }
    if (report_.rows.empty()) throw Error(ErrorKind::NoKernel, "no call of the model was timed");
    report_.kernels = bench::kernel_costs(timer_, report_.rows);
  }

  void hold_to(const bench::Baseline& baseline) {
    BenchReport::AgainstBaseline& result = report_.baseline.emplace();
    for (std::size_t row = 0; row < report_.rows.size(); ++row) {
      for (const bench::Change& change : baseline.changes_in(report_.rows[row], plugins())) {
        ++result.compared;
        if (change.is_slower()) result.slower.push_back({row, change});
      }
    }
    // A wrong result is the more important thing to report.
    if (result.compared == 0 && report_.passes())
      throw Error(ErrorKind::Usage,
                  text("the baseline ", request_.baseline,
                       " shares no row with this run; choose the ops, dtypes, shapes, model and "
                       "plugins that it was made with"));
    result.not_timed = baseline.size() - std::min(baseline.size(), result.compared);
    for (const std::string& difference :
         baseline.differences(report_.threads, conformance::this_environment().cpu))
      print_warning(difference);
  }

  const Common& common_;
  const BenchRequest& request_;
  const Selection& selection_;
  const std::optional<bench::Baseline> baseline_;
  const Runtime runtime_;
  const std::vector<CountedCall> calls_;
  const bench::SideBySide timer_;
  BenchReport report_;
};

}  // namespace

int run_bench(const Common& common, const BenchRequest& request) {
  const BenchReport report = Bench(common, request).run();
  common.json ? print_as_json(report) : print_as_text(report);
  return report.passes() ? kFine : kFailed;
}

}  // namespace opmux::cli
