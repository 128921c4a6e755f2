// Keys that tell whether two arguments are equal in every run.
#pragma once

#include <string>

#include "program/graph.hpp"

namespace opmux::program {

/// Two constants have one key if they have the same bits. Tensors of more than one element are not
/// read, and must be views of the same memory; their key holds only while that memory lives.
std::string key_of(const Value& constant);

/// Two arguments have one key if they name the same values, or constants that have one key.
std::string key_of(const Graph& graph, const Node& node, size_t position);

}  // namespace opmux::program
