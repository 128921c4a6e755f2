// Evaluates, cuts and describes graphs of calls.
#pragma once

#include <functional>
#include <opmux/detail/call_graph.hpp>
#include <string>
#include <vector>

namespace opmux::graphs {

using detail::CallGraph;

/// A copy of the arguments in which each tensor, alone or in a list, is `change(tensor)`.
Keywords with_tensors(Keywords arguments, const std::function<Tensor(const Tensor&)>& change);
Tensors tensors_among(const Keywords& arguments);

/// The call's results, each contiguous and in memory of its own.
Tensors results_of(const Runtime& reference, const std::string& op, const Keywords& arguments);

/// A copy of the graph on the CPU, in which each result holds what `reference` gives. `after_call`
/// sees each call, and may change its results before later calls read them.
CallGraph evaluated(const Runtime& reference, const CallGraph& graph,
                    const std::function<void(std::size_t, const Tensors&)>& after_call = {});

/// These calls of an evaluated graph, by their ascending indices. What they read from the others
/// becomes an input, and what the others read from them becomes an output.
CallGraph part_of(const CallGraph& graph, const std::vector<std::size_t>& calls);

/// Contiguous copies in memory from the runtime.
Tensors copies_on(const Runtime& runtime, Device device, const Tensors& tensors);

/// The dtype of the call's first tensor, which is the routing dtype of most ops.
DType dtype_of(const CallGraph::Call& call);
/// That of its first call on floats, if it has one.
DType dtype_of(const CallGraph& graph);

/// A line for each call, such as "relu_1 = aten::relu(self=conv_0)", and one for the outputs.
std::vector<std::string> describe_calls(const CallGraph& graph);
/// The same in one line, which leaves out the middle of a long graph.
std::string describe(const CallGraph& graph);

}  // namespace opmux::graphs
