#include "conformance/bounds/tally.hpp"

#include <algorithm>

namespace opmux::conformance {

Counts& Counts::operator+=(const Counts& other) {
  passed += other.passed;
  failed += other.failed;
  crashed += other.crashed;
  declined += other.declined;
  self_compared += other.self_compared;
  answered_by_core += other.answered_by_core;
  not_run += other.not_run;
  return *this;
}

void ErrorSpread::add(double ulps, double share) {
  std::size_t bucket = 0;
  for (const double limit : kLimits) bucket += ulps > limit ? 1 : 0;
  ++elements[bucket];
  worst_ulps = std::max(worst_ulps, ulps);
  worst_share = std::max(worst_share, share);
}

ErrorSpread& ErrorSpread::operator+=(const ErrorSpread& other) {
  for (std::size_t i = 0; i < elements.size(); ++i) elements[i] += other.elements[i];
  worst_ulps = std::max(worst_ulps, other.worst_ulps);
  worst_share = std::max(worst_share, other.worst_share);
  return *this;
}

Tally& Tally::operator+=(const Tally& other) {
  counts += other.counts;
  errors += other.errors;
  rejected_inputs += other.rejected_inputs;
  precision = precision | other.precision;
  return *this;
}

}  // namespace opmux::conformance
