// Cases that are made from an op's other cases, without knowing the op: the same values in views of
// larger tensors, and parts of them with degenerate shapes.
#pragma once

#include "conformance/cases/plan.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

/// The same call, with about half of its tensors as such views.
Case in_random_layouts(const OpInfo& op, const Case& call, Samples& samples);

Plan plan_variants(const OpInfo& op, const Job& job, std::uint64_t seed, const Plan& others);

}  // namespace opmux::conformance
