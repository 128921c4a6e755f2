#include "conformance/cases/subsets.hpp"

#include <algorithm>
#include <map>
#include <opmux/sdk/dims.hpp>
#include <set>
#include <tuple>
#include <utility>

#include "conformance/cases/resizing.hpp"
#include "conformance/checks/checks.hpp"

namespace opmux::conformance {
namespace {

/// The combinations of two operands' special values just fit.
constexpr int64_t kMostQuickElements = 600;
/// Of the derived cases, which differ from their neighbours only in one length.
constexpr size_t kKeepsOneIn = 3;

/// How well a sample suits the checks of layouts and of state. Larger is better.
using Fitness = std::tuple<bool, bool, int64_t>;

/// The least work is best, once no dim is 1 and there are enough elements to fill a few blocks.
Fitness fitness_of(const OpInfo& op, const Case& call) {
  constexpr int64_t kEnough = 256;
  const bool has_real_dims = std::ranges::none_of(
      tensors_of(op, call), [](const auto& entry) { return entry.second.sizes().contains(1); });
  const int64_t elements = largest_in(op, call);
  if (elements < kEnough) return {has_real_dims && elements > 1, false, elements};
  return {has_real_dims, true, -sdk::product(sizes_in(op, call))};
}

/// The positions in the plan of the fittest sample of each rank.
std::set<size_t> samples_to_check_fully(const OpInfo& op, const Plan& plan) {
  constexpr int64_t kMostElements = 4000;
  std::map<int64_t, std::pair<Fitness, size_t>> best;
  for (size_t i = 0; i < plan.size(); ++i) {
    if ((plan[i].groups & kState) == 0) continue;
    const Case call = plan[i].make();
    if (largest_in(op, call) > kMostElements) continue;
    int64_t rank = 0;
    for (const auto& [arg_index, tensor] : tensors_of(op, call))
      rank = std::max(rank, tensor.rank());
    const std::pair candidate{fitness_of(op, call), i};
    auto& held = best.try_emplace(rank, candidate).first->second;
    held = std::max(held, candidate);
  }
  std::set<size_t> positions;
  for (const auto& [rank, chosen] : best) positions.insert(chosen.second);
  return positions;
}

}  // namespace

Plan quick_subset(const OpInfo& op, const Job& job, const Plan& plan) {
  Plan subset;
  const std::set<size_t> checked_fully = samples_to_check_fully(op, plan);
  // A composite's kernels have jobs of their own.
  const int64_t most = job.is_own_kernel ? kMostQuickElements : kMostQuickElements / 4;
  size_t derived = 0;
  for (size_t i = 0; i < plan.size(); ++i) {
    Planned planned = plan[i];
    if ((planned.groups & kLarge) != 0) continue;
    if (planned.groups == (kPlain | kBounds) && derived++ % kKeepsOneIn != 0) continue;
    if (checked_fully.contains(i)) {
      planned.groups &= ~unsigned{kThreads};
    } else if (largest_in(op, planned.make()) <= most) {
      planned.groups &= kPlain | kMustFail | kOneTensor;
    } else {
      continue;
    }
    subset.push_back(std::move(planned));
  }
  // An op may have no sample that is so small, or a kernel may decline those.
  for (const Planned& planned : plan) {
    if (job.is_own_kernel && (planned.groups & kPlain) != 0)
      subset.push_back({planned.make, kPlain, planned.may_be_invalid, RunsIf::NoneReachedKernel});
  }
  return subset;
}

Plan shard_of(const Job& job, Plan plan) {
  const auto count = static_cast<size_t>(job.coverage.shard_count);
  if (count == 1) return plan;
  Plan own;
  Plan others;
  for (size_t i = 0; i < plan.size(); ++i) {
    const bool is_own = std::cmp_equal(i % count, job.coverage.shard);
    (is_own ? own : others).push_back(std::move(plan[i]));
  }
  if (!job.is_own_kernel || job.sweep_part >= 0) return own;
  // A kernel fails if it declines every case, which one shard's cases alone cannot show.
  for (Planned& planned : others) {
    planned.runs_if = RunsIf::NoneReachedKernel;
    own.push_back(std::move(planned));
  }
  return own;
}

}  // namespace opmux::conformance
