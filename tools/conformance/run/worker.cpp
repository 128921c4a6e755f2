#include "conformance/run/worker.hpp"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>
#include <map>
#include <opmux/detail/call_graph.hpp>
#include <set>

#include "conformance/cases/resizing.hpp"
#include "conformance/cases/saved_case.hpp"
#include "conformance/checks/checks.hpp"
#include "conformance/database/catalogue.hpp"
#include "conformance/run/channel.hpp"
#include "conformance/runtimes/given_plugins.hpp"

namespace opmux::conformance {
namespace {

/// Tells the suite, while it lives, if the case is a large one.
class LargeCaseMark {
 public:
  LargeCaseMark(WorkerStatus& status, const Test& test) : status_(status) {
    constexpr int64_t kFewestElements = 1 << 16;
    status_.in_large_case = largest_in(test.op, test.call) >= kFewestElements;
  }
  LargeCaseMark(const LargeCaseMark&) = delete;
  LargeCaseMark& operator=(const LargeCaseMark&) = delete;
  ~LargeCaseMark() { status_.in_large_case = false; }

 private:
  WorkerStatus& status_;
};

class Worker {
 public:
  Worker(WorkerStatus& status, const Service& other) : status_(status), other_(other) {}

  Message answer(const Message& request) {
    const std::string& what = request[0];
    if (what == "setup") return set_up(request);
    if (what == "plugins") return list_plugins();
    if (what == "broken plugins") return list_broken_plugins();
    if (what == "given plugins") return list_given_plugins();
    if (what == "own ops") return list_own_ops();
    if (what == "match") return match(request.at(1));
    if (what == "select") return select(request.at(1));
    if (what == "jobs") return list_jobs();
    if (what == "too imprecise") return list_too_imprecise();
    if (what == "summary") return summary();
    if (what == "run")
      return run(decode_job(request.at(1)), std::stoll(request.at(2)), request.at(3));
    if (what == "try") return try_case(decode_case(request.at(1)), request.at(2));
    runtimes_.reset();
    return other_(request);
  }

 private:
  Message set_up(const Message& request) {
    setup_ = decode_setup(request, crashed_files_);
    setup_.options.may_load = [this](const PluginInfo& plugin) {
      ++status_.heartbeats;
      status_.loading_path.set(plugin.path);
      status_.loading_name.set(plugin.name);
      return std::ranges::count(crashed_files_, plugin.path) == 0;
    };
    return {"ok"};
  }

  /// The runtime is kept, so that a crash while unloading is left to that plugin's own worker.
  Message list_plugins() {
    const Runtime& runtime = *(all_plugins_ = std::make_unique<Runtime>(setup_.options));
    if (!setup_.device.empty()) runtime.require_device(setup_.device);
    Message names{"ok"};
    for (const PluginInfo& plugin : runtime.plugins()) {
      // One that was named with --load is tested even if the config or the environment leaves it
      // out.
      const bool is_left_out = plugin.status == PluginStatus::Disabled &&
                               setup_.options.backends.empty() &&
                               was_given_to_load(plugin, setup_.options);
      if (plugin.status == PluginStatus::Loaded || is_left_out) names.push_back(plugin.name);
    }
    return names;
  }

  Message list_broken_plugins() const {
    Message reply{"ok"};
    for (const PluginInfo& plugin : all_plugins_->plugins()) {
      if (plugin.is_broken) reply.push_back(plugin.path);
    }
    return reply;
  }

  Message list_given_plugins() const {
    Message reply{"ok"};
    for (const PluginInfo& plugin : all_plugins_->plugins()) {
      if (was_given_to_load(plugin, setup_.options)) reply.push_back(plugin.name);
    }
    return reply;
  }

  Message list_own_ops() const {
    Message reply{"ok"};
    for (const OpInfo& op : all_plugins_->ops()) {
      if (op.own) reply.push_back(encode_op(op));
    }
    return reply;
  }

  Message match(const std::string& glob) const {
    Message names{"ok"};
    for (const OpInfo& op : all_plugins_->ops(glob)) names.push_back(op.name);
    return names;
  }

  Message select(const std::string& plugin) {
    // Each runtime would repeat the loader's warnings, which came with the list of plugins.
    setenv("OPMUX_LOG", "error", 0);
    setup_.plugin = plugin;
    runtimes_ = std::make_unique<TestRuntimes>(setup_);
    runtimes_->on_reference = [this](bool running) {
      ++status_.heartbeats;
      status_.in_reference = running;
    };
    return {"ok"};
  }

  /// The fields of a `PluginSummary`, in their order.
  Message summary() const {
    const Backend& under_test = runtimes_->under_test;
    const std::vector<PluginInfo> plugins = under_test.runtime.plugins();
    const auto own = std::ranges::find(plugins, under_test.name, &PluginInfo::name);
    const bool takes_subgraphs =
        detail::graph_precision(under_test.runtime, own->name, under_test.device).has_value();
    Message reply{"ok",         own->name, name_of(under_test.device),
                  own->version, own->path, takes_subgraphs ? kSubgraphs : ""};
    for (const PluginInfo& info : plugins) {
      if (info.name != under_test.name) continue;
      for (const std::string& skipped : info.skipped)
        reply.insert(reply.end(), {"", "a registration was skipped: " + skipped});
    }
    for (const OpInfo& op : under_test.runtime.ops()) {
      if (const std::string cause = why_untestable(op); !cause.empty())
        reply.insert(reply.end(), {op.name, text(op.name, " cannot be checked: ", cause)});
    }
    return reply;
  }

  /// An op and dtype that the plugin lacks comes as a job with no input dtypes.
  Message list_jobs() {
    too_imprecise_.clear();
    const Backend& under_test = runtimes_->under_test;
    Message reply{"ok"};
    for (const OpInfo& op : under_test.runtime.ops()) {
      if (op.own && (op.plugins.empty() || !why_untestable(op).empty())) continue;
      const DTypeSet inputs = input_dtypes(runtimes_->portable, op, test_info_of(op));
      const auto support = std::ranges::find(op.plugins, under_test.name, &OpInfo::Support::plugin);
      std::map<DType, Job> jobs;
      for (const DType input : kDTypes) {
        if (!inputs.contains(input)) continue;
        const Explanation route = under_test.runtime.explain(op.name, input, 1, under_test.device);
        // What core answers, perhaps with a copy, is tried once: with the reference.
        const bool runs = route.chosen == under_test.name ||
                          (under_test.name == kReference && under_test.is_on_cpu());
        if (!runs && op.registered_as == op.name && declares_profile(route))
          too_imprecise_.insert({op.name, route.dtype});
        if (!runs && route.chosen == "core") continue;
        const bool is_own = op.registered_as == op.name && support != op.plugins.end() &&
                            support->dtypes.contains(route.dtype);
        Job& job =
            jobs.try_emplace(route.dtype, Job{op.name, route.dtype, {}, is_own}).first->second;
        if (runs) job.input_dtypes = job.input_dtypes | input;
      }
      for (const auto& [dtype, job] : jobs) reply.push_back(encode_job(job));
    }
    return reply;
  }

  bool declares_profile(const Explanation& route) const {
    return std::ranges::any_of(route.candidates, [&](const Explanation::Candidate& candidate) {
      return candidate.plugin == runtimes_->under_test.name && !candidate.precision.is_strict();
    });
  }

  Message list_too_imprecise() const {
    return {"ok", encode_kernels({too_imprecise_.begin(), too_imprecise_.end()})};
  }

  /// Each failed check gets a reply of its own, ahead of the last one, which is empty.
  Message run(const Job& job, int64_t from, const std::string& model_call) {
    const KernelLog log(runtimes_->under_test.name,
                        [this](const OpInDType& kernel, const opmux_call&) { note(kernel); });
    forget_kernels();
    const Plan plan = plan_of(job, model_call, setup_.options.seed);
    int64_t failed_elsewhere = 0;
    for (int64_t index = from; index < std::ssize(plan); ++index) {
      const Planned& planned = plan[static_cast<size_t>(index)];
      // Another kernel's fault must not spare this one any of its cases.
      Tally so_far = status_.tally;
      if (job.is_own_kernel) so_far.counts.failed -= failed_elsewhere;
      if (!planned.is_due(so_far)) continue;
      status_.running = {index, 0};
      failed_elsewhere += run_checks({job.op, job.dtype}, planned);
      forget_kernels();
    }
    return {"ok"};
  }

  /// Returns how many of them failed after running any kernel but `own`.
  int64_t run_checks(const OpInDType& own, const Planned& planned) {
    Test test(*runtimes_, op_named(own.op), planned.make());
    const LargeCaseMark mark(status_, test);
    if (planned.make_tile) test.tile = planned.make_tile();
    Tally& tally = status_.tally;
    bool is_covered = false;
    int64_t failed_elsewhere = 0;
    for (const Check& check : all_checks()) {
      if ((planned.groups & check.group) == 0) continue;
      status_.running.check = &check - all_checks().data();
      ++status_.heartbeats;
      forget_kernels();
      ErrorSpread errors;
      test.spread = check.group == kPlain ? &errors : nullptr;
      const Verdict verdict = run_check(check, test);
      if (verdict.outcome == Outcome::Invalid && planned.may_be_invalid) break;
      count(verdict);
      if (verdict.outcome == Outcome::Invalid) break;
      tally.precision = tally.precision | test.precision();
      const bool has_failed = verdict.outcome == Outcome::Failed;
      if (has_failed && kernels_ != std::vector{own}) {
        ++failed_elsewhere;
        continue;
      }
      tally.errors += errors;
      if (!has_failed && verdict.outcome != Outcome::Passed) continue;
      if (check.group != kMustFail && !std::exchange(is_covered, true))
        note_size(test.op, test.call);
      if (check.group == kMustFail && !has_failed) ++tally.rejected_inputs;
    }
    return failed_elsewhere;
  }

  void count(const Verdict& verdict) {
    Counts& counts = status_.tally.counts;
    switch (verdict.outcome) {
      case Outcome::Passed:
        ++counts.passed;
        break;
      case Outcome::SelfCompared:
        ++counts.self_compared;
        break;
      case Outcome::AnsweredByCore:
        ++counts.answered_by_core;
        break;
      case Outcome::NotRun:
        ++counts.not_run;
        break;
      case Outcome::Inapplicable:
        break;
      case Outcome::Declined:
        if (counts.declined++ == 0) status_.first_decline.set(verdict.message);
        break;
      case Outcome::Invalid:
        ++counts.failed;
        send_failure(kReferenceFailed + verdict.message, {});
        break;
      case Outcome::Failed:
        ++counts.failed;
        send_failure(verdict.message, kernels_);
    }
  }

  void send_failure(const std::string& message, const std::vector<OpInDType>& kernels) const {
    send_message(kWorkerSocket, {"ok", message, encode_kernels(kernels),
                                 text(status_.running.planned), text(status_.running.check)});
  }

  void note(const OpInDType& kernel) {
    if (status_.in_reference || (!kernels_.empty() && kernels_.back() == kernel)) return;
    std::erase(kernels_, kernel);
    kernels_.push_back(kernel);
    status_.kernels.set(encode_kernels(kernels_));
  }

  void forget_kernels() {
    kernels_.clear();
    status_.kernels.set("");
  }

  void note_size(const OpInfo& op, const Case& call) {
    int64_t elements = 0;
    for (const auto& [arg_index, tensor] : tensors_of(op, call)) elements += tensor.numel();
    // A factory has only its `size`.
    if (elements == 0) elements = largest_in(op, call);
    for (const int64_t size : sizes_in(op, call))
      status_.longest_dim = std::max(status_.longest_dim, size);
    if (elements <= status_.most_elements) return;
    status_.most_elements = elements;
    status_.largest_call.set(describe(call));
  }

  /// If the case fails, replies with the message and the worst error as a share of its bound. The
  /// page gets the arguments of the kernel that `blamed` names, or with no name those of any.
  Message try_case(const SavedCase& saved, const std::string& blamed) {
    forget_kernels();
    status_.arguments.set("");
    const KernelLog log(runtimes_->under_test.name,
                        [&](const OpInDType& kernel, const opmux_call& call) {
                          note(kernel);
                          if (!status_.in_reference && (blamed.empty() || kernel.name() == blamed))
                            status_.arguments.set(describe_arguments(kernel, call));
                        });
    Test test(*runtimes_, op_named(saved.op), saved.call);
    const LargeCaseMark mark(status_, test);
    ErrorSpread errors;
    test.spread = &errors;
    ++status_.heartbeats;
    const Verdict verdict = run_check(check_named(saved.check), test);
    if (verdict.outcome != Outcome::Failed) return {"ok"};
    return {"ok", verdict.message, text(errors.worst_share)};
  }

  WorkerStatus& status_;
  const Service& other_;
  Setup setup_;
  std::vector<std::string> crashed_files_;
  std::unique_ptr<Runtime> all_plugins_;
  std::unique_ptr<TestRuntimes> runtimes_;
  std::vector<OpInDType> kernels_;     ///< what `status_.kernels` holds
  std::set<OpInDType> too_imprecise_;  ///< as `list_jobs` found them
};

}  // namespace

bool is_worker(int argc, char** argv) {
  return argc == 2 && std::string_view(argv[1]) == kWorkerWord;
}

int serve(const Service& other) {
  void* page =
      mmap(nullptr, sizeof(WorkerStatus), PROT_READ | PROT_WRITE, MAP_SHARED, kWorkerStatusPage, 0);
  if (page == MAP_FAILED)
    throw Error(ErrorKind::Usage, text(kWorkerWord, " is only for opmux conform to start"));
  // A worker that hangs must not outlive the suite, and one that crashes is to leave no core file.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit none{0, 0};
  setrlimit(RLIMIT_CORE, &none);
  GuardedMemory::explain_faults();
  // Freed memory is kept, since page faults would otherwise be half of a large case's time.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);

  Worker worker(*static_cast<WorkerStatus*>(page), other);
  while (const std::optional<Message> request = receive_message(kWorkerSocket)) {
    Message reply;
    try {
      reply = worker.answer(*request);
    } catch (const Error& error) {
      reply = {"error", text(static_cast<int>(error.kind())), error.what()};
    }
    if (!send_message(kWorkerSocket, reply)) break;
  }
  return 0;
}

}  // namespace opmux::conformance
