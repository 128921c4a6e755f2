// Runs one plugin's jobs in a worker, and starts another worker whenever that one dies.
#pragma once

#include <memory>

#include "conformance/report/report.hpp"
#include "conformance/run/worker_process.hpp"
#include "conformance/cases/saved_case.hpp"

namespace opmux::conformance {

/// Thrown when the worker dies while it loads or unloads plugins.
struct LoadingDied : WorkerDied {
  LoadingDied(const WorkerDied& death, const Board& board)
      : WorkerDied(death), path(board.loading_path.get()), name(board.loading_name.get()) {}

  /// Of the last plugin that it began to load.
  std::string path;
  std::string name;
};

/// A failure as it was found, and a case that shows it.
struct Finding {
  FailureKind kind;
  SavedCase saved;
};

class Examiner {
 public:
  /// `shunned` are plugin files to leave unopened.
  Examiner(Setup setup, std::vector<std::string> shunned, Seconds timeout);

  const std::string& plugin() const { return setup_.plugin; }

  /// The plugins that load, whose own ops this process learns. Needs no plugin of its own.
  std::vector<std::string> loaded_plugins();
  /// After `loaded_plugins`: the files in the searched folders that were meant to load, and did
  /// not.
  std::vector<std::string> broken_plugins();
  /// After that: the ops that a glob names. Throws if there are none.
  std::vector<std::string> ops_matching(const std::string& glob);
  /// The plugin's own name, its device, and then warnings about it.
  Message introduce();
  std::vector<Job> jobs();

  /// Adds the job's counts to `cell`, and returns its first wrong result and its first crash.
  std::vector<Finding> run(const Job& job, Cell& cell);
  /// Runs one case. If it fails in that way, its message is set.
  bool fails_again(SavedCase& candidate, FailureKind kind, Seconds patience_for_hangs);
  SavedCase shrunk(const Finding& finding, std::chrono::milliseconds budget);
  /// Lets the worker end by itself, so that a crash on the way shows.
  void finish();

 private:
  WorkerProcess& worker();
  Message load(const Message& request);
  Finding finding_at(const Job& job, Position position, FailureKind kind,
                     std::string message) const;

  Setup setup_;
  std::vector<std::string> shunned_;
  Seconds timeout_;
  std::unique_ptr<WorkerProcess> worker_;
  Message introduction_;
  bool is_shrinking_ = false;
};

}  // namespace opmux::conformance
