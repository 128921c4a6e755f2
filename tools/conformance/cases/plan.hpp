// All the cases of one op in one dtype: its samples, and those that are derived from them.
#pragma once

#include <functional>
#include <vector>

#include "conformance/bounds/tally.hpp"
#include "conformance/database/op_test_info.hpp"

namespace opmux::conformance {

/// Some cases are worth running only after a certain outcome of the earlier ones.
enum class RunsIf : std::uint8_t { Always, NoneFailed, NoneReachedKernel };

struct Planned {
  /// Gives the same case each time. Most are made only when their turn comes.
  std::function<Case()> make;
  unsigned groups;  ///< the groups of checks that it gets
  /// Derived without knowing the op, so dropped if the reference rejects it.
  bool may_be_invalid = false;
  RunsIf runs_if = RunsIf::Always;
  /// Set if the case repeats a smaller one, which is all that the reference then has to compute.
  std::function<Case()> make_tile{};

  /// `so_far` counts the checks of the plan's earlier cases.
  bool is_due(const Tally& so_far) const;
};

using Plan = std::vector<Planned>;

/// Which of a job's cases a run takes.
struct Coverage {
  bool is_quick = false;
  /// A large case is left out if one of its inputs has more elements than this.
  int64_t max_elements = INT64_MAX;
  /// Where shards split one job: this one takes every `shard_count`th case, from case `shard`.
  int shard = 0;
  int shard_count = 1;
  /// The job also gets the deep cases, which take several times as long as the others.
  bool is_deep = false;
};

/// One op in one routing dtype.
struct Job {
  std::string op;
  DType dtype = DType::Float32;
  /// The input dtypes that are routed as `dtype`. For example, exp routes integers as float32.
  DTypeSet input_dtypes;
  /// False for a Scalar form or a composite, whose kernels have jobs of their own.
  bool is_own_kernel = false;
  /// For --exhaustive: which part of all the dtype's values this job tries. -1 in a normal job.
  int64_t sweep_part = -1;
  Coverage coverage{};
};

/// Valid while `op` is. The same seed gives the same plan on every machine.
Plan plan_for(const OpInfo& op, const Job& job, std::uint64_t seed);

/// How many parts the sweep of a job has: none unless the op is unary, in 16 bits or float32.
int64_t sweep_parts(const OpInfo& op, const Job& job);
Plan plan_sweep(const OpInfo& op, const Job& job);

}  // namespace opmux::conformance
