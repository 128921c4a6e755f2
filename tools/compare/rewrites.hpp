// Judges the nodes of an optimised run against the saved nodes that they replaced.
//
// The graph runs as it was saved, on the reference. Wherever the optimised run had a node of the
// same name, the two results are compared, and the saved run goes on with the optimised one. So a
// difference comes only from the nodes since the last shared ones, whatever the rewrite was.
//
// A difference within the bound of the optimised node's own kernel passes at once. A larger one may
// still be the saved nodes' rounding, magnified by a later one. So the saved graph runs again with
// noise of the size of each kernel's bound, and an element passes if a trial moves it that far.
// A quantised integer's bound is 1 where it lies on a rounding step, and 0 elsewhere.
#pragma once

#include <functional>

#include "recording.hpp"
#include "report.hpp"

namespace opmux::compare {

struct OptimisedRun {
  const std::vector<RecordedNode>& nodes;
  const std::vector<RecordedNode>& ends;
  /// As they were before the run.
  const conformance::Case& inputs;
};

/// Throws if the saved graph fails, unless a miscompile explains that.
Rewrites judge_rewrites(const OptimisedRun& optimised, const Program& saved, const Judge& judge,
                        const std::function<void(const std::string&)>& on_progress);

}  // namespace opmux::compare
