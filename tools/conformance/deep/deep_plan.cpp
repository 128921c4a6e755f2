#include "conformance/deep/deep_plan.hpp"

#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {

DeepPlan::DeepPlan(const OpInfo& tested, DType of_inputs, std::uint64_t run_seed)
    : op(tested), test_info(test_info_of(tested)), dtype(of_inputs), seed(run_seed) {}

void DeepPlan::add(unsigned groups, std::function<Case(Samples&)> make) {
  const std::uint64_t own_seed = (seed * 1000003) + 700001 + plan_.size();
  plan_.push_back({seeded_case(op, test_info, dtype, own_seed, std::move(make)), groups, true,
                   RunsIf::NoneFailed});
}

Plan plan_deep(const OpInfo& op, const Job& job, std::uint64_t seed,
               const std::vector<Case>& templates) {
  if (!job.coverage.is_deep || !job.is_own_kernel || !job.input_dtypes.contains(job.dtype) ||
      kFloat8s.contains(job.dtype))
    return {};
  DeepPlan plan(op, job.dtype, seed);
  // A plugin's own op states its bound only for the values of its own cases.
  if (op.elementwise && !op.random && !op.own) add_hard_operands(plan);
  add_random_calls(plan, templates);
  return plan.take();
}

}  // namespace opmux::conformance
