// Checks one graph on one plugin, in this process.
#pragma once

#include <functional>

#include "compare/judge.hpp"
#include "conformance/checks/checks.hpp"
#include "graphs/call_graphs.hpp"

namespace opmux::graphs {

struct GraphRuntimes {
  /// Throws a Usage error if the plugin is not loaded, or takes no subgraphs.
  explicit GraphRuntimes(const conformance::Setup& setup);

  conformance::Backend under_test;
  compare::Judge judge;
  Precision declared;
};

struct GraphVerdict {
  conformance::Outcome outcome;
  std::string check{};
  std::string message{};
};

/// The one stage of a check that is not the plugin's work.
inline constexpr const char* kInReference = "the reference";

/// Compiles and runs the graph on guarded memory, and at any larger sizes that it is said to fit.
/// Then it compiles the graph again, or restores it if the plugin can save graphs, and runs that
/// on other inputs before the graph's own. `on_stage` is told as each stage begins.
GraphVerdict check_graph(GraphRuntimes& runtimes, const CallGraph& graph,
                         const std::function<void(const char*)>& on_stage);

}  // namespace opmux::graphs
