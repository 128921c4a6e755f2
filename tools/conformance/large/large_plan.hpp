// A kernel's cases at the sizes where kernels change path: tiles, split sums, several launches, and
// counts that no longer fit 16 bits.
#pragma once

#include "conformance/cases/plan.hpp"

namespace opmux::conformance {

/// An op that has no large cases written for it gets them by growing its `templates`.
Plan plan_large(const OpInfo& op, const Job& job, std::uint64_t seed,
                const std::vector<Case>& templates);

}  // namespace opmux::conformance
