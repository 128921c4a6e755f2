// Which kernels a node would call, found by a dry run on the shapes that the export recorded.
#pragma once

#include <map>
#include <vector>

#include "program/graph.hpp"
#include "program/target.hpp"

namespace opmux::program {

/// The value as the export saw it, with a placeholder for a tensor.
Value example_of(const Graph& graph, ValueId id);

struct DryRunResult {
  std::vector<RoutedCall> calls;
  Results results;  ///< empty if the call failed; a real run will report why
  std::string refused_dtype;
};

/// `inputs` take the place of the examples of some of the node's inputs.
DryRunResult dry_run(const Graph& graph, const Target& target, const Node& node,
                     std::map<ValueId, Value> inputs = {});

/// The calls that the node would offer to kernels. The list ends early at a shape that depends on
/// the data.
std::vector<RoutedCall> routed_calls(const Graph& graph, const Target& target, const Node& node);

/// The type of the result that an in-place node's functional form would give. Empty if the dry run
/// fails.
std::optional<TensorType> type_of_functional_result(const Graph& graph, const Target& target,
                                                    Node node);

/// Whether the node calls an op that may draw random numbers.
bool is_random(const Graph& graph, const Target& target, const Node& node);

/// The first kernel in line for the node's first call. Null if there is none.
const Kernel* first_kernel(const Graph& graph, const Target& target, const Node& node);

/// Whether some plugin has a kernel for `fused`, and no plugin that ranks higher would lose the
/// work of a node in `replaced` to it.
bool may_replace(const Graph& graph, const Target& target, const std::vector<const Node*>& replaced,
                 const Node& fused);

/// Throws if a result that is used would not have the dtype that the export recorded, on which the
/// rewrites rely. For one that is not used, it corrects the record.
void check_recorded_dtypes(Graph& graph, const Target& target);

/// Throws one error that names every op and dtype that the graph needs and cannot get.
void require_kernels(const Graph& graph, const Target& target);

}  // namespace opmux::program
