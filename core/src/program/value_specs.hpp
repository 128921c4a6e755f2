// What a program tells its user of its inputs and outputs.
#pragma once

#include <opmux/program.hpp>

#include "program/graph.hpp"

namespace opmux::program {

// Both take the graph as it was read: later, any value may have become a constant.
std::vector<ValueSpec> input_specs(const Graph& graph);
std::vector<ValueSpec> output_specs(const Graph& graph);

}  // namespace opmux::program
