// The cases that are generated from an op's ranges.
#pragma once

#include "conformance/cases/plan.hpp"
#include "conformance/database/op_ranges.hpp"

namespace opmux::conformance {

/// Null for an op and dtype that get no generated cases.
const OpRanges* ranges_of(const OpInfo& op, DType dtype);

/// One call at random, whose sizes stray from the listed ones. It may be `room` times as large as a
/// generated case, and it may be invalid.
Case random_case(const OpInfo& op, const OpRanges& ranges, Samples& samples, int64_t room);

/// Calls in which the arguments' values meet in pairs, and calls on integers of every magnitude and
/// on data with structure. The op's definition accepts them all. The earlier ones cover the most.
/// There are none for an op that is not elementwise and states no ranges. Throws if its ranges give
/// no valid call.
std::vector<Case> generated_cases(const OpInfo& op, DType dtype, std::uint64_t seed);

/// Adds those cases, for a job on a plugin's own kernel.
void plan_combinations(const OpInfo& op, const Job& job, std::uint64_t seed, Plan& plan);

}  // namespace opmux::conformance
