#include "conformance/run/suite.hpp"

#include <future>
#include <mutex>
#include <set>

#include "conformance/database/catalogue.hpp"
#include "conformance/run/blame.hpp"
#include "conformance/run/case_file.hpp"
#include "conformance/run/known_failures.hpp"
#include "conformance/run/objections.hpp"
#include "conformance/run/worker_client.hpp"
#include "support/words.hpp"

namespace opmux::conformance {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Splits work unevenly, which shows more faults than two would.
constexpr int kUsualThreads = 3;

class Run {
 public:
  explicit Run(const SuiteRequest& request)
      : request_(request),
        setup_{request.options, "", request.device, lower_case(trim(request.reference))} {
    if (setup_.options.threads == 0) setup_.options.threads = kUsualThreads;
    report_.precision = setup_.precision = request.precision;
    report_.seed = request.options.seed;
    report_.reference = setup_.reference;
    report_.threads = setup_.options.threads;
  }

  Report go() {
    const std::vector<std::string> plugins = find_plugins_and_ops();
    for (const std::string& plugin : plugins) queue_jobs_of(plugin);
    run_tasks(0);
    run_tasks(queue_suspects());
    report_failures();
    for (const GraphJob& job : graph_jobs_) request_.check_graphs(job, report_);
    object_to_empty_runs(request_, given_plugins_, plugins_with_cases_, report_);
    for (const auto& [plugin, how] : model_failures_) object_to_failed_model(plugin, how, report_);
    object_to_unchecked_kernels();
    if (request_.exhaustive && request_.shard_count == 1 &&
        std::ranges::none_of(tasks_, [](const Task& task) { return task.job.sweep_part >= 0; }))
      report_.objections.emplace_back(
          "nothing was swept: --exhaustive is for unary ops in 16 bits or float32");
    known_.apply(report_);
    return std::move(report_);
  }

 private:
  struct Task {
    std::string plugin;
    Job job;
    /// None for a job that runs only to tell whether its kernel fails alone.
    std::optional<size_t> cell;
    std::function<std::string()> read_model_call{};

    std::string model_call() const { return read_model_call ? read_model_call() : ""; }
  };

  WorkerClient client_for(const std::string& plugin) const {
    Setup setup = setup_;
    setup.plugin = plugin;
    return {setup, crashed_files_, Seconds(request_.timeout_seconds)};
  }

  void report_load_failure(const std::string& plugin, const WorkerDied& death, const char* when) {
    const std::scoped_lock held(mutex_);
    if (std::ranges::count(report_.plugins, plugin, &PluginResult::name) == 0)
      report_.plugins.push_back({plugin, ""});
    if (std::ranges::any_of(report_.cells, [&](const Cell& cell) {
          return cell.plugin == plugin && cell.op.empty();
        }))
      return;
    Cell& cell = report_.cells.emplace_back(Cell{plugin, ""});
    cell.tally.counts.crashed = 1;
    cell.failures.push_back(
        {death.hung ? FailureKind::Hang : FailureKind::Crash, when, "", death.what()});
  }

  /// Also finds the files that cannot even be opened, so that no worker opens them again.
  std::vector<std::string> find_plugins_and_ops() {
    while (true) {
      try {
        WorkerClient client = client_for("");
        std::vector<std::string> loaded = client.loaded_plugins();
        choose_ops(client);
        if (!request_.plugins.empty()) return request_.plugins;
        given_plugins_ = client.given_plugins();
        for (const std::string& file : client.broken_plugins())
          report_.objections.push_back(text(file, " was rejected, and so not checked"));
        return loaded;
      } catch (const LoadingDied& death) {
        if (death.path.empty() || std::ranges::count(crashed_files_, death.path) > 0)
          throw Error(ErrorKind::KernelFailed, text("a worker failed: ", death.what()));
        crashed_files_.push_back(death.path);
        report_load_failure(death.name, death, "loading");
      }
    }
  }

  void choose_ops(WorkerClient& client) {
    const OpMatcher match = [&](const std::string& glob) -> std::vector<std::string> {
      if (glob == kSubgraphs) return {glob};
      try {
        return client.ops_matching(glob);
      } catch (const Error&) {
        // It may name an op of the file that crashed, and that crash is the error to report.
        if (crashed_files_.empty()) throw;
        return {glob};
      }
    };
    if (!request_.known_failures.empty()) known_ = KnownFailures(request_.known_failures, match);
    for (const std::string& glob :
         request_.ops.empty() ? std::vector<std::string>{"*"} : request_.ops)
      std::ranges::copy(match(glob), std::inserter(ops_, ops_.end()));
  }

  /// Asks a worker which jobs the plugin has, and queues those that this run wants.
  void queue_jobs_of(const std::string& plugin) try {
    WorkerClient client = client_for(plugin);
    const PluginSummary summary = client.plugin_summary();
    const std::string& name = summary.name;
    if (std::ranges::count(report_.plugins, name, &PluginResult::name) > 0) return;
    const std::vector<Job> jobs = client.jobs();
    // Plugins for another device have nothing to do with this run, unless they were asked for.
    if (request_.plugins.empty() && !request_.device.empty() &&
        std::ranges::all_of(jobs, [](const Job& job) { return job.input_dtypes.empty(); }))
      return;
    for (const auto& [op, reason] : summary.obstacles) {
      if (op.empty() || request_.ops.empty() || ops_.contains(op))
        report_.objections.push_back(text(name, ": ", reason));
    }
    PluginResult& result = report_.plugins.emplace_back(PluginResult{name, summary.device});
    result.version = summary.version;
    result.file = summary.file;
    warn_of_imprecise_kernels(name, client.too_imprecise());
    if (request_.record_model) return queue_model_calls(result, jobs);
    if (summary.takes_subgraphs) queue_graphs(result);
    const bool splits = splits_ops(jobs);
    // The run's selection has no say in it, so a kernel gets the same cases alone as among others.
    result.is_deep =
        request_.most_kernels_for_deep > 0 &&
        std::ranges::count_if(jobs, &Job::is_own_kernel) <= request_.most_kernels_for_deep;
    for (Job job : jobs) {
      job.coverage = {request_.quick, max_elements_for(name, job.dtype)};
      job.coverage.is_deep = result.is_deep;
      if (job.is_own_kernel) kernel_jobs_[{name, {job.op, job.dtype}}] = job;
      if (splits) job.coverage.shard = request_.shard;
      if (splits) job.coverage.shard_count = request_.shard_count;
      const bool is_wanted = ops_.contains(job.op) && request_.dtypes.contains(job.dtype);
      if (request_.ops.empty() && !ops_.contains(job.op))
        throw Error(ErrorKind::Usage,
                    text("to check ", job.op, ", enable ", name, " in the config"));
      if (job.input_dtypes.empty()) {
        result.not_registered += is_wanted && request_.shard == 0 ? 1 : 0;
        continue;
      }
      if (is_wanted) plugins_with_cases_.insert(name);
      const bool runs = is_wanted && (splits || is_in_shard(name, job.op));
      if (runs) add_tasks(name, job);
      if (!runs || splits || request_.quick || request_.max_elements < INT64_MAX)
        result.left_out.emplace_back(job.op, job.dtype);
    }
  } catch (const LoadingDied& death) {
    report_load_failure(plugin, death, "loading");
  } catch (const Error& error) {
    // A file that crashed before it gave its name may be the plugin that was asked for.
    if (crashed_files_.empty()) throw;
    report_.objections.emplace_back(error.what());
  }

  void queue_graphs(PluginResult& plugin) {
    const bool is_wanted = request_.ops.empty() || ops_.contains(kSubgraphs);
    if (is_wanted) plugins_with_cases_.insert(plugin.name);
    const bool runs = is_wanted && request_.check_graphs && is_in_shard(plugin.name, kSubgraphs);
    for (const DType dtype : kDTypes) {
      if (!runs || request_.quick || !request_.dtypes.contains(dtype))
        plugin.left_out.emplace_back(kSubgraphs, dtype);
    }
    if (!runs) return;
    Setup setup = setup_;
    setup.plugin = plugin.name;
    setup.device = plugin.device;
    graph_jobs_.push_back({setup, crashed_files_, request_.dtypes, request_.quick,
                           request_.timeout_seconds, request_.case_folder});
  }

  /// The config may have come from the environment, so the reader may not know of it.
  void warn_of_imprecise_kernels(const std::string& plugin, const std::vector<OpInDType>& kernels) {
    std::vector<std::string> names;
    for (const OpInDType& kernel : kernels) {
      if (ops_.contains(kernel.op) && request_.dtypes.contains(kernel.dtype))
        names.push_back(kernel.name());
    }
    if (!names.empty())
      report_.warnings.push_back(text("the config's 'precision' leaves out these kernels of ",
                                      plugin, ", so they were not checked: ", join(names)));
  }

  void queue_model_calls(PluginResult& plugin, const std::vector<Job>& jobs) {
    // None of the usual cases run, so no known failure can be seen to have gone.
    for (const Job& job : jobs) {
      if (!job.input_dtypes.empty()) plugin.left_out.emplace_back(job.op, job.dtype);
    }
    const ModelCalls model = request_.record_model(plugin.name, plugin.device);
    if (!model.failure.empty()) model_failures_[plugin.name] = model.failure;
    std::map<OpInDType, size_t> cells;
    for (const ModelCall& call : model.calls) {
      const auto& [op, dtype] = call.op;
      const bool has_op =
          call.was_offered || std::ranges::count(plugin.left_out, std::pair(op, dtype)) > 0;
      if (!has_op || !ops_.contains(op) || !request_.dtypes.contains(dtype)) continue;
      plugins_with_cases_.insert(plugin.name);
      // A model has few ops, so its calls are dealt out one by one.
      if (model_calls_dealt_++ % request_.shard_count != request_.shard) continue;
      if (!call.read) {
        report_.objections.push_back(
            text(plugin.name, ": this call is too large to be checked: ", op, call.description));
        continue;
      }
      const auto [cell, is_new] = cells.try_emplace(call.op, report_.cells.size());
      if (is_new) report_.cells.push_back({plugin.name, op, dtype});
      ++report_.cells[cell->second].model_calls;
      tasks_.push_back({plugin.name, {op, dtype, dtype}, cell->second, call.read});
    }
  }

  /// A composite may fail on kernels whose own cases this run left out. Those cases tell which of
  /// them to blame, so they run now. Returns the index of the first new task.
  size_t queue_suspects() {
    const size_t first = tasks_.size();
    for (const Blame::PluginKernel& suspect : blame_.suspects()) {
      const auto job = kernel_jobs_.find(suspect);
      if (job == kernel_jobs_.end()) continue;
      const bool has_run = request_.shard_count == 1 && ops_.contains(job->second.op) &&
                           request_.dtypes.contains(job->second.dtype);
      if (!has_run) tasks_.push_back({suspect.first, job->second, std::nullopt});
    }
    return first;
  }

  /// The reference has no path of its own for large calls, and is slow at them. So it gets the
  /// large cases of one dtype, without the very largest.
  int64_t max_elements_for(const std::string& plugin, DType dtype) const {
    if (plugin != kReference) return request_.max_elements;
    return dtype == DType::Float32 ? std::min(request_.max_elements, int64_t{1} << 22) : 0;
  }

  /// With fewer kernels than shards, whole ops would leave a shard idle.
  bool splits_ops(const std::vector<Job>& jobs) const {
    std::set<std::string> kernels;
    for (const Job& job : jobs) {
      if (job.is_own_kernel && ops_.contains(job.op) && request_.dtypes.contains(job.dtype))
        kernels.insert(job.op);
    }
    return request_.shard_count > 1 && std::ssize(kernels) < request_.shard_count;
  }

  /// An op's dtypes stay together, so that one shard can tell that its known failure has gone.
  bool is_in_shard(const std::string& plugin, const std::string& op) {
    const auto [entry, added] = shard_turns_.try_emplace({plugin, op}, shard_turns_.size());
    return std::cmp_equal(entry->second % static_cast<size_t>(request_.shard_count),
                          request_.shard);
  }

  void add_tasks(const std::string& plugin, Job job) {
    const int64_t parts = request_.exhaustive ? sweep_parts(op_named(job.op), job) : 0;
    for (job.sweep_part = -1; job.sweep_part < parts; ++job.sweep_part)
      tasks_.push_back({plugin, job, report_.cells.size()});
    const bool is_swept = parts > 0 && job.coverage.shard_count == 1;
    report_.cells.push_back(
        {.plugin = plugin, .op = job.op, .dtype = job.dtype, .is_swept = is_swept});
  }

  /// Calls `body` on as many threads as there are to be workers, but on no more than `most`.
  void in_parallel(size_t most, const std::function<void()>& body) const {
    const int wanted = request_.jobs > 0 ? request_.jobs : report_.environment.cores;
    std::vector<std::future<void>> workers;
    while (workers.size() < std::min(most, static_cast<size_t>(wanted)))
      workers.push_back(std::async(std::launch::async, body));
    for (std::future<void>& worker : workers) worker.get();
  }

  void run_tasks(size_t first) {
    next_task_ = first;
    in_parallel(tasks_.size() - first, [this] { work(); });
  }

  /// Each plugin gets fresh workers, so that one's stray writes cannot make another fail.
  void work() {
    std::optional<WorkerClient> client;
    const auto retire = [&] {
      try {
        if (client) client->finish();
      } catch (const LoadingDied& death) {
        report_load_failure(client->plugin(), death, "unloading");
      }
    };
    for (size_t next = 0; (next = next_task_++) < tasks_.size();) {
      const Task& task = tasks_[next];
      if (!client || client->plugin() != task.plugin) {
        retire();
        client.emplace(client_for(task.plugin));
      }
      try {
        perform(next, *client);
      } catch (const LoadingDied& death) {
        report_load_failure(task.plugin, death, "loading");
      }
      const std::scoped_lock held(mutex_);
      if (request_.on_progress) request_.on_progress(++done_, tasks_.size());
    }
    retire();
  }

  void perform(size_t index, WorkerClient& client) {
    const Task& task = tasks_[index];
    const Clock::time_point start = Clock::now();
    Cell own{task.plugin, task.job.op, task.job.dtype};
    const std::vector<FailedChecks> failures = client.run(task.job, task.model_call(), own);
    const std::scoped_lock held(mutex_);
    for (const FailedChecks& checks : failures)
      task.cell ? blame_.add({task.plugin, index, *task.cell, checks})
                : blame_.learn_from(task.plugin, checks);
    if (!task.cell) return;
    Cell& cell = report_.cells[*task.cell];
    cell.largest += own.largest;
    cell.tally += own.tally;
    cell.seconds += Seconds(Clock::now() - start).count();
    cell.is_swept = cell.is_swept && own.tally.counts.crashed == 0 &&
                    (task.job.sweep_part < 0 || own.tally.counts.declined == 0);
    if (cell.first_decline.empty()) cell.first_decline = own.first_decline;
    if (task.job.sweep_part < 0 && task.job.is_own_kernel && own.tally.counts.declined > 0 &&
        own.tally.counts.executed() == own.tally.rejected_inputs)
      cell.failures.push_back(
          {FailureKind::AllDeclined, "", "",
           "it registered this op and dtype, but declined every case: " + own.first_decline});
  }

  /// Shrinks and saves one case for each kernel and kind of failure.
  void report_failures() {
    const std::vector<Charge> charges = blame_.charge(report_);
    std::vector<Failure> failures(charges.size());
    std::atomic<size_t> next{0};
    in_parallel(charges.size(), [&] {
      // A plugin that fails everywhere gets less time for each shrink, to keep the run short.
      for (size_t i = 0; (i = next++) < charges.size();)
        failures[i] = make_failure(charges[i], i < 50 ? 3000ms : 300ms);
    });
    for (size_t i = 0; i < charges.size(); ++i)
      report_.cells[charges[i].cell].failures.push_back(std::move(failures[i]));
  }

  std::string device_of(const std::string& plugin) {
    const std::scoped_lock held(mutex_);
    return std::ranges::find(report_.plugins, plugin, &PluginResult::name)->device;
  }

  Failure make_failure(const Charge& charge, std::chrono::milliseconds budget) {
    const Task& task = tasks_[charge.example.task];
    const FailedChecks& checks = charge.example.checks;
    const bool saves = !request_.case_folder.empty();
    Finding finding{checks.kind, {}};
    try {
      WorkerClient client = client_for(task.plugin);
      finding = client.finding_of(task.job, task.model_call(), checks, device_of(task.plugin));
      if (charge.is_of_kernel) finding.kernel = charge.place;
      if (task.job.op == charge.place.op) finding.saved.dtype = charge.place.dtype;
      if (saves) finding = client.shrunk(finding, budget);
    } catch (const LoadingDied& death) {
      report_load_failure(task.plugin, death, "loading");
      return {checks.kind, "", "", checks.message};
    }
    Failure failure = charge.failure_shown_by(finding);
    if (!saves) return failure;
    try {
      const bool is_wrong = finding.kind == FailureKind::Wrong;
      failure.file = save_case(finding.saved, charge.place, request_.case_folder,
                               is_wrong ? "" : text("-", name_of(finding.kind)));
      failure.replay = replay_command(failure.file, request_.options);
    } catch (const std::exception& reason) {
      const std::scoped_lock held(mutex_);
      report_.warnings.push_back(
          text("cannot save a case in ", request_.case_folder, ": ", reason.what()));
    }
    return failure;
  }

  /// A kernel that the plugin registered, and that no check reached, has not passed.
  void object_to_unchecked_kernels() {
    for (const Task& task : tasks_) {
      if (!task.cell) continue;
      const Cell& cell = report_.cells[*task.cell];
      // Another reference may lack the op, and the counts say so.
      const bool must_run = task.job.is_own_kernel && task.job.sweep_part < 0 &&
                            (report_.reference == kReference || op_named(cell.op).own);
      if (must_run && cell.failures.empty() && cell.charged_to.empty() &&
          cell.tally.counts.executed() == 0)
        report_.objections.push_back(
            text(cell.plugin, ": no check reached its ", cell.op, " ", cell.dtype));
    }
  }

  const SuiteRequest& request_;
  Setup setup_;
  std::set<std::string> ops_;
  KnownFailures known_;
  std::vector<std::string> crashed_files_;
  std::vector<std::string> given_plugins_;
  std::map<std::pair<std::string, std::string>, size_t> shard_turns_;
  int model_calls_dealt_ = 0;
  std::set<std::string> plugins_with_cases_;  ///< in any shard
  std::vector<Task> tasks_;
  std::vector<GraphJob> graph_jobs_;
  std::atomic<size_t> next_task_{0};
  std::map<Blame::PluginKernel, Job> kernel_jobs_;
  std::map<std::string, std::string> model_failures_;  ///< by plugin

  std::mutex mutex_;  ///< guards the members below, once the workers run
  Report report_;
  Blame blame_;
  size_t done_ = 0;
};

}  // namespace

Report run_suite(const SuiteRequest& request) { return Run(request).go(); }

}  // namespace opmux::conformance
