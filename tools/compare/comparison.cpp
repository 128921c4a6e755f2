#include "comparison.hpp"

#include <algorithm>
#include <utility>

#include "conformance/database/catalogue.hpp"
#include "conformance/run/case_file.hpp"
#include "conformance/runtimes/backend.hpp"
#include "conformance/runtimes/given_plugins.hpp"
#include "graphs/call_graphs.hpp"
#include "judge.hpp"
#include "reproduction.hpp"
#include "rewrites.hpp"
#include "subgraphs.hpp"

namespace opmux::compare {
namespace {

using conformance::Case;
using conformance::FailureKind;
using conformance::SavedCase;
using conformance::ToolOptions;
using detail::CallGraph;
using detail::SubgraphRun;
using sdk::text;

class Comparison {
 public:
  Comparison(const Runtime& runtime, const Request& request, const Callbacks& callbacks)
      : runtime_(runtime),
        request_(request),
        callbacks_(callbacks),
        device_(request.device.empty() ? kCpu : parse_device(request.device)),
        judge_(runtime, request.options, request.reference, request.precision),
        report_{request.model, judge_.reference()} {}

  Report run() {
    try {
      run_tested();
    } catch (const Error& error) {
      // A wrong index, say, can make a later op fail, and the divergence is then the cause.
      const bool is_explained = report_.first_divergence && error.kind() != ErrorKind::Usage &&
                                error.kind() != ErrorKind::File;
      if (!report_.crash && !is_explained) throw;
      if (!report_.crash)
        report_.warnings.push_back(text("after the divergence, the model failed: ", error.what()));
    }
    if (!report_.crash) {
      measure_drift();
      check_rewrites();
      object_to_unjudged_plugins();
    }
    if (report_.first_divergence) save(*report_.first_divergence, first_case_, first_graph_);
    if (report_.crash) save(*report_.crash, crash_case_, crash_graph_);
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
    const Watcher watcher{
        .on_node = [this](const NodeRun& run) { see_node(run); },
        .on_kernel = [this](const KernelRun& run) { see_kernel(run); },
        .before_kernel = [this](const KernelRun& run) { see_offer(run); },
        .on_subgraph = [this](const SubgraphRun& run) { see_subgraph(run); },
        .before_subgraph = [this](const SubgraphRun& run) { see_graph_offer(run, run.graph); }};
    callbacks_.on_progress("loading the model");
    const Program program(runtime_, request_.model,
                          {device_, request_.optimize, watcher, request_.program});
    is_loading_ = node_computed_ = node_diverged_ = false;
    given_ = callbacks_.inputs(program.input_names());
    const Case own = copy_of_inputs(given_);
    const Values outputs = program.run(own.args, own.keywords, watcher);
    for (const Tensor& output : conformance::flatten(outputs)) outputs_.push_back(on_cpu(output));
    if (request_.optimize) ends_ = record_ends(program, outputs, own);
  }

  void see_node(const NodeRun& run) {
    if (request_.optimize) recorder_.see_node(run, is_loading_);
    // A view adds no drift, and `empty` has no values to compare.
    if (node_computed_ && !is_loading_) drift_.see_tested(run, node_diverged_);
    node_computed_ = node_diverged_ = false;
  }

  /// `keep_case` is called if this is the offer in which an earlier process ended.
  void make_offer(Divergence place, const std::function<void(Divergence&)>& keep_case) {
    const Offer offer{++offers_, std::move(place)};
    const std::optional<Offer>& crash = request_.crash;
    if (crash && crash->number == offer.number && crash->place.kernel == offer.place.kernel) {
      keep_case(report_.crash.emplace(crash->place));
      ++report_.kernels[offer.place.kernel].counts.diverged;
    }
    if (report_.crash) throw Error(ErrorKind::Interrupted, "stopped before a call that crashes");
    callbacks_.on_offer(offer);
  }

  void see_offer(const KernelRun& run) {
    const Kernel kernel{run.step.op, run.step.dtype, run.step.plugin};
    make_offer({run.node, run.module, kernel, is_loading_, describe(Case{{}, run.arguments}), ""},
               [&](Divergence& found) {
                 crash_case_ = case_to_save(run, case_of(run), found.message);
                 found.call = describe(crash_case_.call);
               });
  }

  /// `graph` is the run's, or a part of it.
  void see_graph_offer(const SubgraphRun& run, const CallGraph& graph) {
    make_offer(place_in(run, graph),
               [&](Divergence&) { crash_graph_ = graphs::evaluated(judge_.portable(), graph); });
  }

  /// Returns whether this is the first divergence.
  bool count(const Kernel& kernel, Precision precision, const Verdict& verdict) {
    KernelResult& result = report_.kernels[kernel];
    result.worst_share = std::max(result.worst_share, verdict.worst_share);
    result.profiles = names_of(precision | request_.precision);
    declared_ = declared_ | precision;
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
    }
    return verdict.outcome == Outcome::Diverged && !report_.first_divergence;
  }

  void see_kernel(const KernelRun& run) {
    if (run.step.empty) return;
    callbacks_.on_progress(text("checking call ", ++calls_, ": ", run.step.op, " ", run.module));
    Verdict verdict = judge_.judge(run);
    const Kernel kernel{run.step.op, run.step.dtype, run.step.plugin};
    node_computed_ = true;
    node_diverged_ = node_diverged_ || verdict.outcome == Outcome::Diverged;
    if (count(kernel, run.step.precision, verdict)) {
      report_.first_divergence = {
          run.node, run.module, kernel, is_loading_, describe(verdict.call), verdict.message};
      first_case_ = case_to_save(run, verdict.call, verdict.message);
    }
    if (request_.optimize) recorder_.see_kernel(run, std::move(verdict));
  }

  void see_subgraph(const SubgraphRun& run) {
    callbacks_.on_progress("checking " + run.name);
    const auto on_verdict = [&](const CallGraph& graph, const Verdict& verdict) {
      Divergence place = place_in(run, graph);
      if (!count(place.kernel, run.precision, verdict)) return;
      place.message = verdict.message;
      report_.first_divergence = std::move(place);
      first_graph_ = graph;
    };
    if (run.has_failed)
      return on_verdict(graphs::evaluated(judge_.portable(), run.graph),
                        {Outcome::Diverged, run.refusal});
    if (!run.refusal.empty()) {
      const std::string line = text(run.plugin, " did not run ", run.name, ": ", run.refusal);
      if (std::ranges::count(report_.warnings, line) == 0) report_.warnings.push_back(line);
      return;
    }
    const SubgraphWatch watch{[&](const CallGraph& part) { see_graph_offer(run, part); },
                              callbacks_.on_progress, on_verdict};
    // The outputs count as the nodes that gave them, which the saved graph has too.
    for (auto& [output, verdict] : judge_subgraph(runtime_, device_, judge_, run, watch)) {
      node_computed_ = true;
      node_diverged_ = verdict.outcome == Outcome::Diverged;
      recorder_.see_kernel(output, std::move(verdict));
      see_node({output.node, output.module, output.step.op,
                Values(output.results.begin(), output.results.end()), run.start});
    }
  }

  SavedCase case_to_save(const KernelRun& run, const Case& call, const std::string& message) const {
    return {run.step.op,
            run.step.dtype,
            "as it is",
            map_tensors(conformance::op_named(run.step.op), call,
                        [](std::size_t, const Tensor& tensor) { return kept_copy(tensor); }),
            run.step.plugin,
            name_of(run.through_host ? kCpu : device_),
            report_.reference,
            request_.options.seed,
            runtime_.threads(),
            message,
            request_.precision};
  }

  /// The graph as it was saved, on the reference.
  const Program& saved_program() {
    if (saved_program_) return *saved_program_;
    callbacks_.on_progress("loading the model on the reference");
    ToolOptions options = request_.options;
    options.backends = {report_.reference};
    // Few plugins have all of a model's ops.
    if (report_.reference != conformance::kReference)
      options.backends.emplace_back(conformance::kReference);
    const Device device = conformance::usual_device(options, report_.reference);
    options = conformance::with_references(options, runtime_);
    std::erase(options.references, report_.reference);
    return saved_program_.emplace(Runtime(options), request_.model,
                                  ProgramOptions{device, false, {}, request_.program});
  }

  void measure_drift() {
    try {
      run_reference();
    } catch (const Error& error) {
      report_.warnings.push_back(text("the drift is not known to the end: ", error.what()));
    }
    report_.nodes = drift_.measured();
  }

  /// A kernel that has diverged may also have written where it should not, which would look like a
  /// miscompile.
  void check_rewrites() try {
    if (!request_.optimize || report_.first_divergence) return;
    // The saved graph runs on the reference, and must be moved as far as the kernels may move it.
    judge_.assume(declared_);
    report_.rewrites = judge_rewrites({recorder_.nodes(), ends_, given_}, saved_program(), judge_,
                                      callbacks_.on_progress);
  } catch (const Error& error) {
    report_.objections.push_back(
        text("the optimised graph runs, but the graph as it was saved fails: ", error.what()));
  }

  void run_reference() {
    std::int64_t nodes = 0;
    const Watcher watcher{.on_node = [&](const NodeRun& run) {
      callbacks_.on_progress(
          text("on the reference, node ", ++nodes, ": ", run.op, " ", run.module));
      drift_.see_reference(run);
    }};
    const Case own = copy_of_inputs(given_);
    const Tensors expected =
        conformance::flatten(saved_program().run(own.args, own.keywords, watcher));
    for (std::size_t i = 0; i < std::min(expected.size(), outputs_.size()); ++i) {
      if (outputs_[i].defined() && expected[i].defined())
        report_.outputs.push_back({text("out", i), drift_between(outputs_[i], expected[i])});
    }
  }

  /// The case is `graph` in a subgraph, and otherwise `saved`.
  void save(Divergence& found, SavedCase& saved, const CallGraph& graph) try {
    callbacks_.on_progress("shrinking the case");
    const std::string suffix =
        found.kind == FailureKind::Wrong ? "-model" : text("-model-", name_of(found.kind));
    bool repeats = false;
    if (found.subgraph.empty()) {
      repeats = reproduce(saved, request_.options, found.kind, request_.timeout);
      found.file = save_case(saved, request_.case_folder, suffix);
      found.saved_call = describe(saved.call);
    } else {
      graphs::SavedGraph narrowed{graph,
                                  found.kernel.plugin,
                                  name_of(device_),
                                  request_.options.seed,
                                  runtime_.threads(),
                                  request_.precision,
                                  found.message};
      repeats = narrow(narrowed, request_.options, request_.timeout, found);
      found.file = graphs::save_graph(narrowed, request_.case_folder, suffix);
    }
    if (!repeats)
      report_.warnings.emplace_back(
          "replayed alone, the saved case passes: the fault needs earlier calls, or is a race");
    found.replay = conformance::replay_command(found.file, request_.options);
  } catch (const std::exception& reason) {
    report_.warnings.push_back(
        text("cannot save the case in ", request_.case_folder, ": ", reason.what()));
  }

  const Runtime& runtime_;
  const Request& request_;
  const Callbacks& callbacks_;
  const Device device_;
  Judge judge_;
  Report report_;
  DriftTracker drift_;
  Recorder recorder_;
  std::vector<RecordedNode> ends_;
  std::optional<Program> saved_program_;
  Case given_;
  Tensors outputs_;
  SavedCase first_case_;
  SavedCase crash_case_;
  CallGraph first_graph_;
  CallGraph crash_graph_;
  Precision declared_;  ///< by any kernel that has run
  std::int64_t calls_ = 0;
  std::int64_t offers_ = 0;
  bool is_loading_ = true;
  // These describe the kernel calls since the last node ended.
  bool node_computed_ = false;
  bool node_diverged_ = false;
};

}  // namespace

Report compare_model(const Runtime& runtime, const Request& request, const Callbacks& callbacks) {
  return Comparison(runtime, request, callbacks).run();
}

}  // namespace opmux::compare
