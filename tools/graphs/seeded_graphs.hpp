// Draws small graphs of the nodes that one plugin claims: chains, branches, values that are used
// twice, and outputs that are also used inside.
#pragma once

#include "graphs/graph_check.hpp"
#include "graphs/layers.hpp"

namespace opmux::graphs {

class SeededGraphs {
 public:
  /// Finds out which layers the plugin claims in the dtype.
  SeededGraphs(const GraphRuntimes& runtimes, DType dtype, std::uint64_t seed);

  /// An evaluated graph of at least two calls. Empty if none could be drawn.
  std::optional<CallGraph> draw(std::int64_t number) const;

 private:
  GraphBuilder start(std::int64_t number, std::int64_t attempt) const;
  /// Changes nothing but the random state, and returns false, unless the plugin claims the layer
  /// and its values are tame.
  bool try_layer(GraphBuilder& builder, const Layer& layer, const Tensor& x) const;
  void grow(GraphBuilder& builder, bool is_chain) const;
  bool may_hold_nan(const CallGraph& graph) const;

  const GraphRuntimes& runtimes_;
  DType dtype_;
  std::uint64_t seed_;
  std::vector<Layer> layers_;
  std::vector<std::size_t>
      weighted_layers_;  ///< each claimed layer's index, as often as its weight
};

}  // namespace opmux::graphs
