// Reads the file that `torch.export.save` writes. Nothing in it is unpickled.
#pragma once

#include <memory>

#include "program/graph.hpp"
#include "program/read/weight_file.hpp"

namespace opmux::program {

/// Ops that opmux lacks become nodes of kind Unknown. Throws the bare reason.
Graph read_graph(const std::string& file, WeightFile& weights, const OpTable& ops, Device device);

}  // namespace opmux::program
