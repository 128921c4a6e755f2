// Finds the linear layers that could run as one product, such as the query, key and value
// projections of attention.
#pragma once

#include <string>
#include <vector>

#include "program/plan/rewriter.hpp"

namespace opmux::program {

/// A float or quantised linear layer whose parameters are constant.
struct Projection {
  const Node* node;
  ValueId input;
  /// What `input` was before a decomposition flattened its rows, or else `input` itself.
  ValueId unflattened;
  Tensor weight;  ///< [N, K]
  // These may be undefined.
  Tensor bias{};
  Tensor scale{};
  Tensor zero_point{};
  std::string activation = "none";

  int64_t width() const { return weight.sizes()[0]; }
};

/// Two or more layers that differ only in their parameters, in the order in which they run.
using ProjectionGroup = std::vector<Projection>;

/// No layer is in a group if that would cost its epilogue a pass, or a reader of its result a copy.
std::vector<ProjectionGroup> find_projection_groups(Graph& graph, const Target& target);

/// The plugin that would compute the node's product. Null if there is none.
const Plugin* plugin_of_product(const Rewriter& rewriter, const Node& node);

/// The contiguous type with the rows of `type`, and this last size.
TensorType with_last_size(TensorType type, int64_t size);

}  // namespace opmux::program
