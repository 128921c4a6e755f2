#include "conformance/run/suite.hpp"

#include <sched.h>

#include <future>
#include <mutex>
#include <set>

#include "conformance/database/catalogue.hpp"
#include "conformance/run/case_file.hpp"
#include "conformance/run/known_failures.hpp"
#include "conformance/run/worker_client.hpp"
#include "support/words.hpp"

namespace opmux::conformance {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Splits work unevenly, which shows more faults than two would.
constexpr int kUsualThreads = 3;

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

class Run {
 public:
  explicit Run(const SuiteRequest& request)
      : request_(request),
        setup_{request.options, "", request.device, lower_case(trim(request.reference))} {
    if (setup_.options.threads == 0) setup_.options.threads = kUsualThreads;
    report_.seed = request.options.seed;
    report_.reference = setup_.reference;
  }

  Report go() {
    const std::vector<std::string> plugins = find_plugins_and_ops();
    for (const std::string& plugin : plugins) queue_jobs_of(plugin);
    std::vector<std::future<void>> workers;
    const auto count = std::min(
        tasks_.size(), static_cast<size_t>(request_.jobs > 0 ? request_.jobs : usable_cores()));
    while (workers.size() < count)
      workers.push_back(std::async(std::launch::async, [this] { work(); }));
    for (std::future<void>& worker : workers) worker.get();
    object_to_empty_runs();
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
    size_t cell;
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
    const Message summary = client.plugin_summary();
    const std::string& name = summary.at(0);
    if (std::ranges::count(report_.plugins, name, &PluginResult::name) > 0) return;
    const std::vector<Job> jobs = client.jobs();
    // Plugins for another device have nothing to do with this run, unless they were asked for.
    if (request_.plugins.empty() && !request_.device.empty() &&
        std::ranges::all_of(jobs, [](const Job& job) { return job.input_dtypes.empty(); }))
      return;
    for (size_t i = 2; i + 1 < summary.size(); i += 2) {
      const std::string& op = summary[i];
      if (op.empty() || request_.ops.empty() || ops_.contains(op))
        report_.objections.push_back(text(name, ": ", summary[i + 1]));
    }
    PluginResult& result = report_.plugins.emplace_back(PluginResult{name, summary.at(1)});
    for (const Job& job : jobs) {
      const bool is_wanted = ops_.contains(job.op) && request_.dtypes.contains(job.dtype);
      if (request_.ops.empty() && !ops_.contains(job.op))
        throw Error(ErrorKind::Usage,
                    text("to check ", job.op, ", enable ", name, " in the config"));
      if (job.input_dtypes.empty()) {
        result.not_registered += is_wanted && request_.shard == 0 ? 1 : 0;
      } else if (is_wanted && is_in_shard(name, job.op)) {
        add_tasks(name, job);
      } else {
        result.left_out.emplace_back(job.op, job.dtype);
      }
    }
  } catch (const LoadingDied& death) {
    report_load_failure(plugin, death, "loading");
  } catch (const Error& error) {
    // A file that crashed before it gave its name may be the plugin that was asked for.
    if (crashed_files_.empty()) throw;
    report_.objections.emplace_back(error.what());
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
    report_.cells.push_back(
        {.plugin = plugin, .op = job.op, .dtype = job.dtype, .is_swept = parts > 0});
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
        perform(task, *client);
      } catch (const LoadingDied& death) {
        report_load_failure(task.plugin, death, "loading");
      }
      const std::scoped_lock held(mutex_);
      if (request_.on_progress) request_.on_progress(++done_, tasks_.size());
    }
    retire();
  }

  void perform(const Task& task, WorkerClient& client) {
    const Clock::time_point start = Clock::now();
    Cell own{task.plugin, task.job.op, task.job.dtype};
    const std::vector<Finding> findings = client.run(task.job, own);
    std::unique_lock held(mutex_);
    Cell& cell = report_.cells[task.cell];
    cell.tally.counts += own.tally.counts;
    cell.tally.errors += own.tally.errors;
    cell.seconds += Seconds(Clock::now() - start).count();
    cell.is_swept = cell.is_swept && own.tally.counts.crashed == 0 &&
                    (task.job.sweep_part < 0 || own.tally.counts.declined == 0);
    if (cell.first_decline.empty()) cell.first_decline = own.first_decline;
    if (task.job.sweep_part < 0 && task.job.is_own_kernel && own.tally.counts.declined > 0 &&
        own.tally.counts.executed() == own.tally.rejected_inputs)
      cell.failures.push_back(
          {FailureKind::AllDeclined, "", "",
           "it registered this op and dtype, but declined every case: " + own.first_decline});
    for (const Finding& finding : findings) {
      if (!reported_.emplace(task.cell, finding.kind).second) continue;
      held.unlock();
      Failure failure = make_failure(finding, client);
      held.lock();
      report_.cells[task.cell].failures.push_back(std::move(failure));
    }
  }

  Failure make_failure(const Finding& finding, WorkerClient& client) {
    // A plugin that fails everywhere gets less time for each shrink, to keep the run short.
    const bool saves = !request_.case_folder.empty();
    const SavedCase saved =
        saves ? client.shrunk(finding, shrunk_++ < 50 ? 3000ms : 300ms) : finding.saved;
    Failure failure{finding.kind, saved.check, describe(saved.call), saved.message};
    if (!saves) return failure;
    try {
      const bool is_wrong = finding.kind == FailureKind::Wrong;
      failure.file =
          save_case(saved, request_.case_folder, is_wrong ? "" : text("-", name_of(finding.kind)));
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
      const Cell& cell = report_.cells[task.cell];
      // Another reference may lack the op, and the counts say so.
      const bool must_run = task.job.is_own_kernel && task.job.sweep_part < 0 &&
                            (report_.reference == kReference || op_named(cell.op).own);
      if (must_run && cell.failures.empty() && cell.tally.counts.executed() == 0)
        report_.objections.push_back(
            text(cell.plugin, ": no check reached its ", cell.op, " ", cell.dtype));
    }
  }

  void object_to_empty_runs() {
    bool any_ran = false;
    for (const PluginResult& plugin : report_.plugins) {
      Counts counts;
      for (const Cell& cell : report_.cells) {
        if (cell.plugin == plugin.name) counts += cell.tally.counts;
      }
      // Only `portable` has nothing better than itself to be compared with, and runs the views.
      const bool ran = plugin.name == kReference ? counts.executed() + counts.answered_by_core > 0
                                                 : counts.executed() > counts.self_compared;
      const bool was_asked_for =
          !request_.plugins.empty() || std::ranges::count(given_plugins_, plugin.name) > 0;
      const bool had_to_run = was_asked_for
                                  ? request_.shard_count == 1
                                  : plugin.left_out.empty() && request_.shard_count == 1 &&
                                        request_.ops.empty() && request_.dtypes == kEveryDType;
      if (!ran && had_to_run)
        report_.objections.push_back(text("no case ran on ", plugin.name,
                                          counts.self_compared > 0 ? ", but against itself" : ""));
      any_ran = any_ran || ran;
    }
    if (!any_ran && report_.objections.empty()) report_.objections.emplace_back("no case ran");
  }

  const SuiteRequest& request_;
  Setup setup_;
  std::set<std::string> ops_;
  KnownFailures known_;
  std::vector<std::string> crashed_files_;
  std::vector<std::string> given_plugins_;
  std::map<std::pair<std::string, std::string>, size_t> shard_turns_;
  std::vector<Task> tasks_;
  std::atomic<size_t> next_task_{0};
  std::atomic<int> shrunk_{0};

  std::mutex mutex_;  ///< guards the members below, once the workers run
  Report report_;
  std::set<std::pair<size_t, FailureKind>> reported_;
  size_t done_ = 0;
};

}  // namespace

Report run_suite(const SuiteRequest& request) { return Run(request).go(); }

}  // namespace opmux::conformance
