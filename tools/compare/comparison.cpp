#include "comparison.hpp"

#include <algorithm>
#include <utility>

#include "conformance/database/catalogue.hpp"
#include "conformance/run/case_file.hpp"
#include "conformance/runtimes/backend.hpp"
#include "conformance/runtimes/given_plugins.hpp"
#include "judge.hpp"
#include "reproduction.hpp"

namespace opmux::compare {
namespace {

using conformance::Case;
using conformance::SavedCase;
using conformance::ToolOptions;
using sdk::text;

class Comparison {
 public:
  Comparison(const Runtime& runtime, const Request& request, const InputSource& inputs)
      : runtime_(runtime),
        request_(request),
        inputs_(inputs),
        judge_(runtime, request.options, request.reference),
        report_{request.model, judge_.reference()} {}

  Report run() {
    try {
      run_tested();
    } catch (const Error& error) {
      // A wrong index, say, can make a later op fail, and the divergence is then the cause.
      if (!report_.first_divergence || error.kind() == ErrorKind::Usage ||
          error.kind() == ErrorKind::File)
        throw;
      report_.warnings.push_back(text("after the divergence, the model failed: ", error.what()));
    }
    try {
      run_reference();
    } catch (const Error& error) {
      report_.warnings.push_back(text("the drift is not known to the end: ", error.what()));
    }
    report_.nodes = drift_.measured();
    if (report_.first_divergence) save(*report_.first_divergence);
    object_to_unjudged_plugins();
    return std::move(report_);
  }

 private:
  /// A comparison has not passed if it judged nothing, or nothing of a plugin that ran.
  void object_to_unjudged_plugins() {
    std::map<std::string, std::int64_t> judged;
    for (const auto& [kernel, result] : report_.kernels) {
      if (kernel.plugin != report_.reference || result.counts.diverged > 0)
        judged[kernel.plugin] += result.counts.passed + result.counts.diverged;
    }
    for (const auto& [plugin, count] : judged) {
      if (count == 0) report_.objections.push_back(text("no call of ", plugin, " could be judged"));
    }
    if (judged.empty()) {
      report_.objections.push_back(
          report_.kernels.empty()
              ? "nothing was judged: the model called no kernel"
              : text("nothing was judged: every call ran on the reference, ", report_.reference,
                     "; choose other backends, or another --reference"));
    }
    for (const PluginInfo& plugin : runtime_.plugins()) {
      if (!plugin.is_named || plugin.name == report_.reference || judged.contains(plugin.name))
        continue;
      const bool was_asked_for = conformance::was_given_to_load(plugin, request_.options);
      (was_asked_for ? report_.objections : report_.warnings)
          .push_back(text(plugin.name, " got none of the model's calls"));
    }
  }

  void run_tested() {
    Watcher watcher{.on_kernel = [this](const KernelRun& run) { see_kernel(run); }};
    const Program program(runtime_, request_.model, {request_.device, request_.optimize, watcher});
    is_loading_ = node_computed_ = node_diverged_ = false;
    watcher.on_node = [this](const NodeRun& run) {
      // A view adds no drift, and `empty` has no values to compare.
      if (node_computed_) drift_.see_tested(run, node_diverged_);
      node_computed_ = node_diverged_ = false;
    };
    given_ = inputs_(program);
    const Case own = copy_of(given_);
    for (const Tensor& output : conformance::flatten(program.run(own.args, own.keywords, watcher)))
      outputs_.push_back(on_cpu(output));
  }

  /// A model may write to its inputs.
  static Case copy_of(Case inputs) {
    const auto copy = [](Value& value) {
      if (const auto* tensor = value.get_if<Tensor>()) value = kept_copy(*tensor);
    };
    std::ranges::for_each(inputs.args, copy);
    for (auto& [name, value] : inputs.keywords) copy(value);
    return inputs;
  }

  void see_kernel(const KernelRun& run) {
    if (run.step.empty) return;
    request_.on_progress(text("checking call ", ++calls_, ": ", run.step.op, " ", run.module));
    const Verdict verdict = judge_.judge(run);
    const Kernel kernel{run.step.op, run.step.dtype, run.step.plugin};
    KernelResult& result = report_.kernels[kernel];
    result.worst_share = std::max(result.worst_share, verdict.worst_share);
    node_computed_ = true;
    switch (verdict.outcome) {
      case Outcome::Passed:
        ++result.counts.passed;
        break;
      case Outcome::SelfCompared:
        ++result.counts.self_compared;
        break;
      case Outcome::NotJudged:
        if (result.counts.not_judged++ == 0) result.why_not_judged = verdict.message;
        break;
      case Outcome::Diverged:
        ++result.counts.diverged;
        node_diverged_ = true;
        if (!report_.first_divergence) keep_first(run, kernel, verdict);
    }
  }

  void keep_first(const KernelRun& run, const Kernel& kernel, const Verdict& verdict) {
    report_.first_divergence = {
        run.node, run.module, kernel, is_loading_, describe(verdict.call), verdict.message};
    first_case_ = {kernel.op,
                   kernel.dtype,
                   "as it is",
                   map_tensors(conformance::op_named(kernel.op), verdict.call,
                               [](std::size_t, const Tensor& tensor) { return kept_copy(tensor); }),
                   kernel.plugin,
                   name_of(run.through_host ? kCpu : request_.device),
                   report_.reference,
                   request_.options.seed,
                   runtime_.threads(),
                   verdict.message};
  }

  void run_reference() {
    ToolOptions options = request_.options;
    options.backends = {report_.reference};
    // Few plugins have all of a model's ops.
    if (report_.reference != conformance::kReference)
      options.backends.emplace_back(conformance::kReference);
    const Device device = conformance::usual_device(options, report_.reference);
    options = conformance::with_references(options, runtime_);
    std::erase(options.references, report_.reference);
    const Runtime runtime(options);
    const Program program(runtime, request_.model, {device, false});
    std::int64_t nodes = 0;
    const Watcher watcher{.on_node = [&](const NodeRun& run) {
      request_.on_progress(text("on the reference, node ", ++nodes, ": ", run.op, " ", run.module));
      drift_.see_reference(run);
    }};
    const Tensors expected =
        conformance::flatten(program.run(given_.args, given_.keywords, watcher));
    for (std::size_t i = 0; i < std::min(expected.size(), outputs_.size()); ++i) {
      if (outputs_[i].defined() && expected[i].defined())
        report_.outputs.push_back({text("out", i), drift_between(outputs_[i], expected[i])});
    }
  }

  void save(Divergence& found) try {
    request_.on_progress("shrinking the case");
    if (!reproduce(first_case_, request_.options))
      report_.warnings.emplace_back(
          "replayed alone, the saved case passes: the fault needs earlier calls, or is a race");
    found.file = save_case(first_case_, request_.case_folder, "-model");
    found.saved_call = describe(first_case_.call);
    found.replay = conformance::replay_command(found.file, request_.options);
  } catch (const std::exception& reason) {
    report_.warnings.push_back(
        text("cannot save the case in ", request_.case_folder, ": ", reason.what()));
  }

  const Runtime& runtime_;
  const Request& request_;
  const InputSource& inputs_;
  const Judge judge_;
  Report report_;
  DriftTracker drift_;
  Case given_;
  Tensors outputs_;
  SavedCase first_case_;
  std::int64_t calls_ = 0;
  bool is_loading_ = true;
  // These describe the kernel calls since the last node ended.
  bool node_computed_ = false;
  bool node_diverged_ = false;
};

}  // namespace

Report compare_model(const Runtime& runtime, const Request& request, const InputSource& inputs) {
  return Comparison(runtime, request, inputs).run();
}

}  // namespace opmux::compare
