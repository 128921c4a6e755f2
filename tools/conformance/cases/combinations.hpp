// The cases that are generated from an op's ranges.
#pragma once

#include "conformance/cases/plan.hpp"

namespace opmux::conformance {

/// Calls in which the arguments' values meet in pairs, and calls on integers of every magnitude and
/// on data with structure. The op's definition accepts them all. The earlier ones cover the most.
/// There are none for an op that is not elementwise and states no ranges. Throws if its ranges give
/// no valid call.
std::vector<Case> generated_cases(const OpInfo& op, DType dtype, std::uint64_t seed);

/// Adds those cases, for a job on a plugin's own kernel.
void plan_combinations(const OpInfo& op, const Job& job, std::uint64_t seed, Plan& plan);

}  // namespace opmux::conformance
