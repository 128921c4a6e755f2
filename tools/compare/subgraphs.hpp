// Judges a subgraph of a model, and narrows a fault in it down to the nodes that show it.
#pragma once

#include <functional>
#include <opmux/detail/programs.hpp>
#include <utility>

#include "graphs/saved_graph.hpp"
#include "judge.hpp"
#include "report.hpp"

namespace opmux::compare {

/// Each graph has the reference's value for every result.
struct SubgraphWatch {
  /// The backend is about to compile and run this part.
  std::function<void(const detail::CallGraph& part)> before_part;
  std::function<void(const std::string&)> on_progress;
  std::function<void(const detail::CallGraph& graph, const Verdict& verdict)> on_verdict;
};

/// Judges each node as a graph of its own, by its op's bound, and then the run's outputs, by how
/// far rounding can move them. Returns the nodes that give the outputs as if each were a kernel
/// call, with the verdict on the whole, and those outputs' bounds.
std::vector<std::pair<KernelRun, Verdict>> judge_subgraph(const Runtime& runtime, Device device,
                                                          const Judge& judge,
                                                          const detail::SubgraphRun& run,
                                                          const SubgraphWatch& watch);

/// Names `graph`, which is the run's or a part of it.
Divergence place_in(const detail::SubgraphRun& run, const detail::CallGraph& graph);

/// Shrinks the case in other processes, and makes `found` name the nodes that are left. Returns
/// false, and changes nothing, if the case does not fail there.
bool narrow(graphs::SavedGraph& saved, const detail::ToolOptions& options, double timeout,
            Divergence& found);

}  // namespace opmux::compare
