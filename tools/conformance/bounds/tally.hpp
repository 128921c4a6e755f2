// Counts of checks and of errors. They are plain data in shared memory, so that they survive a
// worker that crashes.
#pragma once

#include <array>
#include <cstdint>
#include <opmux/precision.hpp>

namespace opmux::conformance {

/// Each number counts checks. A check is one case, run in one way.
struct Counts {
  std::int64_t passed = 0;
  std::int64_t failed = 0;
  /// Ended the process, or hung.
  std::int64_t crashed = 0;
  std::int64_t declined = 0;
  /// The reference in its own dtype, which can only agree with itself.
  std::int64_t self_compared = 0;
  /// Right, but core's work: the results were empty, or the definition rejected the call.
  std::int64_t answered_by_core = 0;
  /// They need a kernel that the plugin or the reference lacks, or came after repeated crashes.
  std::int64_t not_run = 0;

  std::int64_t executed() const { return passed + failed + crashed + self_compared; }
  Counts& operator+=(const Counts& other);
};

/// How far floating-point results were from the reference's, in ULP of their own dtype.
struct ErrorSpread {
  /// The last bucket has all that is above these.
  static constexpr std::array kLimits{0.0, 0.5, 1.0, 2.0, 4.0, 16.0};

  std::array<std::int64_t, kLimits.size() + 1> elements{};
  double worst_ulps = 0;
  /// The worst error as a share of its element's bound, which says more than ULP where terms
  /// cancel.
  double worst_share = 0;

  void add(double ulps, double share);
  bool empty() const { return elements == decltype(elements){}; }
  ErrorSpread& operator+=(const ErrorSpread& other);
};

struct Tally {
  Counts counts;
  ErrorSpread errors;
  /// Of the passes, those that only rejected bad data.
  std::int64_t rejected_inputs = 0;
  /// The profiles that the checks were judged by.
  Precision precision{};

  Tally& operator+=(const Tally& other);
};

}  // namespace opmux::conformance
