#include "model_calls.hpp"

#include <algorithm>
#include <map>

#include "compare/call_recorder.hpp"
#include "compare/judge.hpp"
#include "conformance/database/catalogue.hpp"
#include "crash_note.hpp"

namespace opmux::bench {
namespace {

using namespace conformance;

/// The roofline: a product of one row, say, is bound by reading its weights, not by its arithmetic.
/// A device's `peak_flops` is not measured and is 0, which leaves only its bandwidth as a limit.
double seconds_at_ceiling(const SideBySide& timer, const Row& row, double peak_flops) {
  if (row.work.flops == 0) return row.amount() / row.ceiling;
  const Work traffic{row.work.bytes_read, row.work.bytes_written};
  return std::max(peak_flops > 0 ? row.work.flops / peak_flops : 0,
                  (traffic.bytes_read + traffic.bytes_written) / timer.ceiling_for(traffic));
}

}  // namespace

std::vector<CountedCall> calls_of(const Program& program, const Case& inputs) {
  std::vector<CountedCall> calls;
  std::map<std::string, size_t> numbers;
  const auto see = [&](const KernelRun& run) {
    if (run.step.empty) return;
    const std::string description = compare::describe_call(run);
    const auto [entry, is_new] = numbers.try_emplace(run.step.op + description, calls.size());
    if (is_new) {
      const Case call =
          map_tensors(op_named(run.step.op), compare::case_of(run),
                      [](size_t, const Tensor& tensor) { return compare::kept_copy(tensor); });
      calls.push_back({run.step.op, run.step.dtype, run.step.plugin, description, call});
    }
    ++calls[entry->second].count;
  };
  const std::string running = "the model crashed; opmux conform --model names the kernel";
  const CrashNote note(running);
  program.run(inputs.args, inputs.keywords, {.on_kernel = see});
  return calls;
}

std::vector<KernelCost> kernel_costs(const SideBySide& timer, const std::vector<Row>& rows) {
  const std::vector<std::string>& plugins = timer.plugins();
  std::map<std::tuple<std::string, DType, std::string>, KernelCost> costs;
  // Each row measured the same peak, and a disturbed measurement must not change their order.
  double peak_flops = 0;
  for (const Row& row : rows) {
    if (row.work.flops > 0) peak_flops = std::max(peak_flops, row.ceiling);
  }
  for (const Row& row : rows) {
    const auto chosen = std::ranges::find(plugins, row.runs_on) - plugins.begin();
    const double seconds = row.timings.at(static_cast<size_t>(chosen)).seconds;
    const std::string& op = op_named(row.op).registered_as;
    KernelCost& cost =
        costs.try_emplace({op, row.dtype, row.runs_on}, op, row.dtype, row.runs_on).first->second;
    cost.seconds_on.resize(plugins.size());
    const auto count = static_cast<double>(row.count);
    double fastest = std::min(seconds, seconds_at_ceiling(timer, row, peak_flops));
    for (size_t i = 0; i < plugins.size(); ++i) {
      const double own = row.timings[i].seconds;
      const bool takes_all = own > 0 && (cost.calls == 0 || cost.seconds_on[i] > 0);
      cost.seconds_on[i] = takes_all ? cost.seconds_on[i] + (count * own) : 0;
      if (own > 0) fastest = std::min(fastest, own);
    }
    cost.calls += row.count;
    cost.seconds += count * seconds;
    cost.gain += count * (seconds - fastest);
  }
  std::vector<KernelCost> ranked;
  ranked.reserve(costs.size());
  for (const auto& [kernel, cost] : costs) ranked.push_back(cost);
  std::ranges::stable_sort(ranked, std::greater<>(), &KernelCost::gain);
  return ranked;
}

}  // namespace opmux::bench
