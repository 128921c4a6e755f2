// What seeded graphs are made of. The layers that compilers fuse are drawn most often.
#pragma once

#include "graphs/graph_builder.hpp"

namespace opmux::graphs {

/// A few calls that models have together, such as a layer. It returns their result, or None if it
/// does not suit `x`.
struct Layer {
  int weight;  ///< how often it is drawn
  std::function<Tensor(GraphBuilder& builder, const Tensor& x)> add;
};

/// The usual layers, and each elementwise op on one or two tensors that `plugin` has in `dtype`.
std::vector<Layer> layers_for(const Runtime& runtime, const std::string& plugin, DType dtype);

}  // namespace opmux::graphs
