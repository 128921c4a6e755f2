// The conformance suite's graphs of several nodes.
#pragma once

#include "conformance/run/suite.hpp"

namespace opmux::graphs {

/// Checks single calls as graphs, and seeded graphs in each floating dtype. It shrinks and saves
/// the first failure of each kind.
void check_graphs(const conformance::GraphJob& job, conformance::Report& report);

}  // namespace opmux::graphs
