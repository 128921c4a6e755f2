// Calls a node's op on the values that its arguments name.
#pragma once

#include <functional>

#include "call/dispatch.hpp"
#include "program/graph.hpp"

namespace opmux::program {

using Lookup = std::function<const Value&(ValueId)>;

/// Returns the results, even if they were written to `out` or in place.
Results call_op(const Context& context, const Node& node, const Lookup& value_of,
                const Tensor& out = {});

/// The arguments with which `Runtime::call` would repeat the node's call.
Keywords keywords_of(const Node& node, const Lookup& value_of);

/// The message for a result that does not have its recorded dtype.
std::string dtype_mismatch(const Node& node, const Tensor& result, const TensorType& recorded);

}  // namespace opmux::program
