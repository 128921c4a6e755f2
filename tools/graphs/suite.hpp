// The conformance suite's graphs of several nodes.
#pragma once

#include "conformance/run/suite.hpp"

namespace opmux::graphs {

/// Checks seeded graphs in each floating dtype, and shrinks and saves the first failure of each
/// kind.
void check_graphs(const conformance::GraphJob& job, conformance::Report& report);

}  // namespace opmux::graphs
