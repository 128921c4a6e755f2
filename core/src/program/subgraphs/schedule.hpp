// Puts a block's nodes back in an order in which they can run, once some have become subgraphs.
#pragma once

#include <vector>

#include "program/graph.hpp"

namespace opmux::program {

/// One of the block's earlier nodes.
struct ScheduledNode {
  Node* runner;  ///< the node itself, or the subgraph's node that now does its work
  /// Whether it must keep its place among the others that must.
  bool is_ordered;
};

/// `order` is the earlier one, and the block has all of its runners. Any other node is dropped. A
/// node moves only where a subgraph needs it sooner, so that values live no longer than before.
void schedule(Block& block, const std::vector<ScheduledNode>& order);

}  // namespace opmux::program
