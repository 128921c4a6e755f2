// A worker's side of checking graphs. It answers these requests:
//
//   graph setup PLUGIN SETUP...       loads the plugin
//   graph count DTYPE SET             replies "done" and how many graphs there are
//   graph draw DTYPE SET NUMBER       replies "done" and an evaluated graph, or only "done"
//   graph check GRAPH                 replies "done", an outcome, a check and a message
//
// SET is "quick" or "all". Before its last reply, the worker sends "stage" and a name as each stage
// begins.
#pragma once

#include "conformance/run/worker.hpp"

namespace opmux::graphs {

/// `other` gets the rest of the requests.
conformance::Service graph_service(conformance::Service other);

}  // namespace opmux::graphs
