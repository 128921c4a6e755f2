// The distinct kernel calls of one run of a model, and what each kernel costs that run.
#pragma once

#include <opmux/program.hpp>
#include <string>
#include <vector>

#include "side_by_side.hpp"

namespace opmux::bench {

struct CountedCall {
  std::string op;
  DType dtype;
  std::string plugin;  ///< the one that got it
  std::string description;
  conformance::Case call;  ///< with the model's own values, layouts and constants
  std::int64_t count = 0;
};

/// Runs the program once. What it computed while loading costs a run nothing, and is not among
/// them.
std::vector<CountedCall> calls_of(const Program& program, const conformance::Case& inputs);

/// All the calls that one plugin gets of one op and dtype. Times are for one run of the model.
struct KernelCost {
  std::string op;
  DType dtype;
  std::string plugin;
  std::int64_t calls = 0;
  double seconds = 0;
  /// If each of the timed plugins got these calls; 0 for one that does not take them all.
  std::vector<double> seconds_on{};
  /// What the run would save if each call were as fast as its ceilings, or as its fastest plugin.
  double gain = 0;
};

/// From rows that have a `count`. The largest gain comes first.
std::vector<KernelCost> kernel_costs(const SideBySide& timer, const std::vector<Row>& rows);

}  // namespace opmux::bench
