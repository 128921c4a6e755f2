// Turns opmux's graph into oneDNN's.
#pragma once

#include <map>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <set>

#include "own_steps.hpp"

namespace opmux::onednn {

/// One of the graph's values, as oneDNN knows it.
struct Port {
  TensorView value;
  /// Images are channels-last from a convolution on, unless they are outputs of the graph.
  dnnl::graph::logical_tensor::dims strides;
  dnnl::graph::logical_tensor description;
};

struct LoweredGraph {
  /// To oneDNN, each is an op of an unknown kind.
  struct Own {
    OwnStep run;
    std::vector<std::size_t> inputs;
    std::size_t output;
  };

  dnnl::graph::graph graph{dnnl::engine::kind::cpu};
  // These are by oneDNN's ids. Those of ops rise in an order in which they can run.
  std::map<std::size_t, Port> ports;
  std::map<std::size_t, Own> own_steps;
  std::set<std::size_t> ends;  ///< the ops that only mark a value as needed
  ValueMap<std::size_t> ids;   ///< of each value's port
};

/// The result is finalised.
LoweredGraph lower(const Graph& graph);

}  // namespace opmux::onednn
