// Gives the backends that take graphs their subgraphs of a program.
#pragma once

#include <opmux/detail/programs.hpp>

#include "program/graph.hpp"
#include "program/target.hpp"

namespace opmux::program {

/// The plugins that take subgraphs on the target's device, the best first.
std::vector<const Plugin*> graph_plugins(const Target& target);

/// Replaces the nodes that each backend claims by nodes that run subgraphs. With `compiles`, those
/// whose sizes are fixed are compiled now, and any that is refused is left to the next backend.
void partition(Graph& graph, const Target& target, bool compiles);

detail::Partition describe_partition(const Graph& graph);

}  // namespace opmux::program
