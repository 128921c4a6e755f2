// What one node does to memory, besides giving its results.
#pragma once

#include "program/graph.hpp"

namespace opmux::program {

ValueIds inputs_of(const Node& node);

/// The values whose memory an op's results may share. Empty if its results are new.
ValueIds aliased_by(const Node& node);

/// The values that the node writes to.
ValueIds written_by(const Graph& graph, const Node& node);

/// Whether the node gives a view with some strides, and a copy with others, as `reshape` does.
bool aliases_by_strides(const Node& node);

/// Whether the node's results depend on the strides of its first argument, as `as_strided`'s do.
bool reads_strides(const Graph& graph, const Node& node);

/// Whether they depend on where that argument starts in its storage, too.
bool reads_offset(const Graph& graph, const Node& node);

/// Whether the node is a call of one of these ops, in any overload or form.
bool is_one_of(const Node& node, std::initializer_list<std::string_view> stems);

}  // namespace opmux::program
