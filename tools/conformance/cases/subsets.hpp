// Parts of a job's plan: the cases of --quick, and those of one shard.
#pragma once

#include "conformance/cases/plan.hpp"

namespace opmux::conformance {

/// Only small cases, of which a few get the checks of layouts and of state.
Plan quick_subset(const OpInfo& op, const Job& job, const Plan& plan);

/// The cases of the job's shard. That is all of them, unless shards split this job.
Plan shard_of(const Job& job, Plan plan);

}  // namespace opmux::conformance
