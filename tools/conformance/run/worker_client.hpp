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
  /// The plugin's own name, its device, and then warnings about it.
  Message plugin_summary();
  std::vector<Job> jobs();

  /// Adds the job's counts to `cell`, and returns its first wrong result and its first crash.
  std::vector<Finding> run(const Job& job, Cell& cell);
  /// Runs one case. If it fails as `kind` says, its message is set.
  bool fails_again(SavedCase& candidate, FailureKind kind, Seconds hang_timeout);
  SavedCase shrunk(const Finding& finding, std::chrono::milliseconds budget);
  /// Lets the worker end by itself, so that a crash on the way shows.
  void finish();

 private:
  WorkerProcess& worker();
  Message load(const Message& request);
  Finding finding_at(const Job& job, Position position, FailureKind kind,
                     std::string message) const;

  Setup setup_;
  std::vector<std::string> crashed_files_;
  Seconds timeout_;
  std::unique_ptr<WorkerProcess> worker_;
  Message summary_;
  bool is_shrinking_ = false;
};

}  // namespace opmux::conformance
