// Reads the graph that `torch.export.save` writes. Nothing in it is unpickled.
#pragma once

#include "program/graph.hpp"
#include "program/read/weight_reader.hpp"

namespace opmux::program {

/// Ops that opmux lacks become nodes of kind Unknown. Throws the bare reason.
Graph read_graph(Json model, const WeightSource& source, const OpTable& ops, Device device);

}  // namespace opmux::program
