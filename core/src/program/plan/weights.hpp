// Decides which weights are state and which are constants, for plans that are loaded together.
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "program/plan/plan.hpp"

namespace opmux::program {

/// The storages that the graph itself writes to.
std::set<size_t> updated_storages(const Graph& graph);

/// Makes constants, on the target, of the weights that no plan updates, and numbers the state. A
/// weight that one plan updates is state in every plan that has a weight of that name. Throws a
/// File error if it was not saved alike in all of them.
void place_weights(const std::vector<std::shared_ptr<Plan>>& plans, const Target& target);

/// The weight, in a storage that is laid out as its own.
Tensor view_as(const Graph& graph, const Weight& weight, const Tensor& storage);

}  // namespace opmux::program
