// Runs one plugin's jobs in a worker, and starts another worker whenever that one dies.
#pragma once

#include <memory>

#include "conformance/cases/saved_case.hpp"
#include "conformance/report/report.hpp"
#include "conformance/run/worker_process.hpp"

namespace opmux::conformance {

/// Thrown when the worker dies while it loads or unloads plugins.
struct LoadingDied : WorkerDied {
  LoadingDied(const WorkerDied& death, const WorkerStatus& status)
      : WorkerDied(death), path(status.loading_path.get()), name(status.loading_name.get()) {}

  /// These name the last plugin that it began to load.
  std::string path;
  std::string name;
};

/// A failure as it was found, and a case that shows it.
struct Finding {
  FailureKind kind;
  SavedCase saved;
  /// The kernel that it is charged to. Every shrunk case must still run that kernel.
  std::optional<OpInDType> kernel{};
  /// Once it is shrunk: what that kernel was handed.
  std::string arguments{};
};

/// Those checks of one job that failed in the same way, after entering the same kernels.
struct FailedChecks {
  FailureKind kind;
  /// Sorted. For a crash or a hang, only the kernel that was entered last.
  std::vector<OpInDType> kernels;
  Position first;
  std::string message;  ///< of the first
  int64_t count = 1;
};

/// What a worker says of the plugin that it has loaded.
struct PluginSummary {
  /// A reason for which some of the plugin cannot be checked.
  struct Obstacle {
    std::string op;  ///< empty for a registration that was skipped
    std::string reason;
  };

  std::string name;  ///< as the plugin itself spells it
  std::string device;
  std::string version;
  std::string file;
  bool takes_subgraphs = false;
  std::vector<Obstacle> obstacles{};
};

class WorkerClient {
 public:
  /// The worker does not open the plugin files in `crashed_files`.
  WorkerClient(Setup setup, std::vector<std::string> crashed_files, Seconds timeout);

  const std::string& plugin() const { return setup_.plugin; }

  /// Lists the plugins that load, and adds their own ops to this process's catalogue. The setup
  /// need not name a plugin.
  std::vector<std::string> loaded_plugins();
  /// After `loaded_plugins`: the files in the searched folders that were meant to load, and did
  /// not.
  std::vector<std::string> broken_plugins();
  /// After `loaded_plugins`: the names of those whose files were given with --load.
  std::vector<std::string> given_plugins();
  /// After `loaded_plugins`: the ops that a glob names. Throws if there are none.
  std::vector<std::string> ops_matching(const std::string& glob);
  PluginSummary plugin_summary();
  std::vector<Job> jobs();
  /// The kernels that the config's `precision` leaves out. Ask for the jobs first.
  std::vector<OpInDType> too_imprecise();

  /// Adds the job's counts to `cell`. `model_call` is as for `plan_of`.
  std::vector<FailedChecks> run(const Job& job, const std::string& model_call, Cell& cell);
  /// Makes the case of the first of these checks again. It needs no worker.
  Finding finding_of(const Job& job, const std::string& model_call, const FailedChecks& failed,
                     const std::string& device) const;
  /// Runs one case. If it fails as the finding says, this sets its message and arguments, and
  /// returns its worst error as a share of the bound. That is infinite for a fault with no size,
  /// such as a crash or a NaN.
  std::optional<double> fails_again(Finding& finding, Seconds hang_timeout);
  Finding shrunk(const Finding& finding, std::chrono::milliseconds budget);
  /// Lets the worker end by itself, so that a crash on the way shows.
  void finish();

 private:
  WorkerProcess& worker();
  Message load(const Message& request);
  void receive_failures(std::vector<FailedChecks>& failures);

  Setup setup_;
  std::vector<std::string> crashed_files_;
  Seconds timeout_;
  std::unique_ptr<WorkerProcess> worker_;
  bool is_shrinking_ = false;
};

}  // namespace opmux::conformance
