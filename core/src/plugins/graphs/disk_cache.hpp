// Keeps compiled graphs in a folder, from one process to the next.
#pragma once

#include <string>

#include "plugins/graphs/graph_backend.hpp"

namespace opmux {

/// Restores the graph from `folder`, or compiles it and saves it there. An entry that is stale or
/// damaged is replaced, and a folder that cannot be written is only a warning. With no folder, or a
/// backend that cannot save, it just compiles.
Compilation compile_through_disk(const GraphBackend& backend,
                                 const std::shared_ptr<const GraphView>& view,
                                 const DeviceContext& device_context, const std::string& folder);

}  // namespace opmux
