// Turns opmux's graph into oneDNN's.
#pragma once

#include <map>
#include <oneapi/dnnl/dnnl_graph.hpp>
#include <set>

#include "node_kernels.hpp"

namespace opmux::onednn {

/// One of the graph's values, as oneDNN knows it.
struct Port {
  TensorView value;
  /// Images are channels-last from a convolution on, unless they are outputs of the graph.
  dnnl::graph::logical_tensor::dims strides;
  dnnl::graph::logical_tensor description;
};

struct LoweredGraph {
  /// A node that the plugin computes itself. Its inputs and its output are ids of ports.
  struct PluginOp {
    NodeKernel run;
    std::vector<std::size_t> inputs;
    std::size_t output;
  };

  dnnl::graph::graph graph{dnnl::engine::kind::cpu};
  // The keys are oneDNN's ids. An op's id is larger than those of the ops whose results it reads.
  std::map<std::size_t, Port> ports;
  std::map<std::size_t, PluginOp> plugin_ops;
  std::set<std::size_t> ends;  ///< the ops that only mark a value as needed
  ValueMap<std::size_t> ids;   ///< the id of each value's port
};

/// The returned graph is finalised, so it is ready for `get_partitions`.
LoweredGraph lower(const Graph& graph);

}  // namespace opmux::onednn
