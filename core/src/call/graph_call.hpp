// Runs a compiled graph on tensors.
#pragma once

#include "call/dispatch.hpp"
#include "plugins/graphs/graph_cache.hpp"

namespace opmux {

/// `compiled` has a graph, for inputs of these dtypes and sizes. They are on the context's device,
/// in any layout. Throws a KernelFailed error if the backend fails.
Tensors run_graph(const Context& context, const GraphCache::Held& compiled, TensorList inputs);

}  // namespace opmux
