// The conformance suite: every case, through every check, on each plugin alone. This process loads
// no plugin. Its `main` must hand over to `serve` when `is_worker`.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "conformance/checks/test.hpp"
#include "conformance/report/report.hpp"
#include "conformance/run/model_calls.hpp"
#include "conformance/runtimes/backend.hpp"

namespace opmux::conformance {

/// The seeded graphs of one plugin that takes subgraphs.
struct GraphJob {
  Setup setup;
  std::vector<std::string> crashed_files;
  DTypeSet dtypes;
  bool is_quick;
  double timeout_seconds;
  std::string case_folder;
};

struct SuiteRequest {
  /// Where the plugins are, the seed and the threads. Routes and priorities are ignored.
  ToolOptions options;
  std::vector<std::string> plugins;  ///< none for all that load
  std::vector<std::string> ops;      ///< globs; none for all
  DTypeSet dtypes = kEveryDType;
  std::string device;  ///< empty for each plugin's usual one
  std::string reference = kReference;
  /// Every kernel is judged as if it had declared these profiles too.
  Precision precision;
  bool exhaustive = false;
  bool quick = false;
  int64_t max_elements = INT64_MAX;  ///< in an input of a large case
  /// A plugin gets the deep cases if it has no more kernels than this. Each op and dtype is one.
  int64_t most_kernels_for_deep = 0;
  int shard = 0;  ///< from 0
  int shard_count = 1;
  int jobs = 0;  ///< 0 for one for each core
  double timeout_seconds = 10;
  std::string known_failures;  ///< a file
  std::string case_folder;     ///< empty to neither shrink nor save failures
  /// If it is set, the calls that it gives for a plugin on its device are the only cases.
  std::function<ModelCalls(const std::string& plugin, const std::string& device)> record_model;
  /// Adds a cell to the report for each dtype. Judging a graph takes tools that build on this one.
  std::function<void(const GraphJob& job, Report& report)> check_graphs;
  std::function<void(size_t done, size_t all)> on_progress;
};

/// Throws if the request itself is wrong, such as by naming an unknown plugin.
Report run_suite(const SuiteRequest& request);

}  // namespace opmux::conformance
