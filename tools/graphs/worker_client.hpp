// Checks graphs in a worker, and starts another worker whenever that one dies.
#pragma once

#include <memory>

#include "conformance/report/report.hpp"
#include "conformance/run/worker_process.hpp"
#include "graphs/graph_check.hpp"

namespace opmux::graphs {

/// What checking one graph gave.
struct GraphFinding {
  CallGraph graph;
  conformance::Outcome outcome;
  conformance::FailureKind kind;  ///< if it failed
  std::string check;
  std::string message;
};

class GraphClient {
 public:
  /// `timeout` is for each of the plugin's steps, such as compiling.
  GraphClient(conformance::Setup setup, std::vector<std::string> crashed_files,
              conformance::Seconds timeout);

  /// How many graphs the suite has for the plugin in this dtype.
  std::int64_t count(DType dtype, bool is_quick);

  /// Draws one of those graphs, and checks it. Empty if there is none. The finding has no
  /// calls if the plugin failed while it was asked which nodes it supports.
  std::optional<GraphFinding> draw_and_check(DType dtype, bool is_quick, std::int64_t number);

  /// Takes calls out of an evaluated graph for as long as it fails in the same way, or until the
  /// budget is spent. Empty if not even the whole graph does.
  std::optional<GraphFinding> shrunk(const CallGraph& graph, conformance::FailureKind kind,
                                     conformance::Seconds budget);

 private:
  GraphFinding check(const CallGraph& graph);
  /// The last reply, without its "done". Throws WorkerDied.
  conformance::Message ask(const conformance::Message& request);
  GraphFinding finding_for(const conformance::WorkerDied& death, const CallGraph& graph);

  conformance::Setup setup_;
  std::vector<std::string> crashed_files_;
  conformance::Seconds timeout_;
  std::unique_ptr<conformance::WorkerProcess> worker_;
  std::string stage_;
  bool is_shrinking_ = false;
};

}  // namespace opmux::graphs
