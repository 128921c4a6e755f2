// The suite's cases as graphs of one node, for the ops that a plugin also has kernels for. As
// calls, they would reach only those kernels.
#pragma once

#include "conformance/cases/plan.hpp"
#include "graphs/graph_check.hpp"

namespace opmux::graphs {

class SingleCalls {
 public:
  SingleCalls(const GraphRuntimes& runtimes, DType dtype, std::uint64_t seed, bool is_quick);

  std::int64_t count() const { return std::ssize(cases_); }
  /// An evaluated graph. Empty if the case is invalid, or the plugin does not claim it.
  std::optional<CallGraph> draw(std::int64_t number) const;

 private:
  const GraphRuntimes& runtimes_;
  std::vector<std::pair<const OpInfo*, conformance::Planned>> cases_;
};

}  // namespace opmux::graphs
