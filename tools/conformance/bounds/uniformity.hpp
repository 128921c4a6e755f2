// The statistical tests that random ops are judged by.
#pragma once

#include <algorithm>
#include <cmath>
#include <set>
#include <string>

#include "conformance/cases/case.hpp"

namespace opmux::conformance {

/// How far a share of `count` independent draws may be from its probability. A right kernel exceeds
/// it less than once in 10^15 tries (Hoeffding; Dvoretzky, Kiefer and Wolfowitz).
inline double margin(size_t count) { return std::sqrt(18 / static_cast<double>(count)); }

inline double share(size_t part, size_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// Checks that `draws` are independent and uniform in [0, 1], but for `rounding`.
inline std::string judge_uniform(Floats draws, double rounding) {
  const size_t count = draws.size();
  // Threads that start from the same counter repeat each other.
  constexpr std::ptrdiff_t kRun = 12;
  std::set<Floats> runs;
  for (auto run = draws.begin(); draws.end() - run >= kRun; ++run) {
    if (!runs.insert(Floats(run, run + kRun)).second) return "a run of numbers comes twice";
  }
  size_t close_pairs = 0;
  for (size_t i = 1; i < count; i += 2) {
    if (std::abs(draws[i] - draws[i - 1]) < 0.5) ++close_pairs;
  }
  if (count > 1 && std::abs(share(close_pairs, count / 2) - 0.75) > margin(count / 2) + rounding) {
    return "neighbouring numbers are not independent";
  }
  std::ranges::sort(draws);
  for (size_t i = 0; i < count; ++i) {
    if (std::abs(draws[i] - share(i, count)) > margin(count) + rounding) {
      return text(i, " of ", count, " numbers lie below the quantile ", draws[i]);
    }
  }
  return {};
}

}  // namespace opmux::conformance
