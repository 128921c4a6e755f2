// The deep cases that are not large. There are too many of them for every kernel of a plugin that
// has hundreds.
#pragma once

#include "conformance/cases/plan.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

/// Collects a job's deep cases. Each is made only when its turn comes, from random numbers of its
/// own, and only while the kernel has failed no other case.
class DeepPlan {
 public:
  DeepPlan(const OpInfo& tested, DType of_inputs, std::uint64_t run_seed);

  void add(unsigned groups, std::function<Case(Samples&)> make);
  Plan take() { return std::move(plan_); }

  const OpInfo& op;
  const OpTestInfo& test_info;
  const DType dtype;
  const std::uint64_t seed;

 private:
  Plan plan_;
};

/// For an elementwise op: the hard values, alone and in pairs, under each of its sets of arguments.
void add_hard_operands(DeepPlan& plan);

/// Calls at random from the op's ranges or its `templates`, with other values and layouts.
void add_random_calls(DeepPlan& plan, const std::vector<Case>& templates);

/// Empty unless the job is deep.
Plan plan_deep(const OpInfo& op, const Job& job, std::uint64_t seed,
               const std::vector<Case>& templates);

}  // namespace opmux::conformance
