#include "conformance/bounds/rounding_bias.hpp"

#include <cmath>
#include <map>

#include "conformance/bounds/precision.hpp"

namespace opmux::conformance {
namespace {

/// Of m misrounded results whose directions are fair coins, the excess in one direction is above
/// sqrt(kEvidence * m) less than once in 10^15 tries (Hoeffding).
constexpr double kEvidence = 72;
/// In ULP. Rounding to nearest has 0, and cutting 0.5.
constexpr double kLargestBias = 0.25;

}  // namespace

// Only results whose truth is further than the slack from a tie count. A kernel that rounds once,
// to nearest, gets every one of those right, and so can never fail.
std::string judge_rounding(std::span<const double> results, std::span<const double> truths,
                           DType dtype, const std::function<double(size_t)>& slack) {
  const auto error_of = [&](size_t i) {
    return (results[i] - truths[i]) / ulp_of(dtype, truths[i]);
  };
  double misrounded = 0;
  for (size_t i = 0; i < results.size(); ++i) misrounded += std::abs(error_of(i)) > 0.5 ? 1 : 0;
  if (misrounded <= kEvidence) return {};

  // By their truths, since equal results are no independent evidence: 1 for one that is a step too
  // high, and -1 for one that is too low.
  std::map<double, int> steps;
  const double smallest = smallest_normal_of(dtype);
  for (size_t i = 0; i < results.size(); ++i) {
    const double error = error_of(i);
    if (!std::isfinite(error) || std::abs(truths[i]) < smallest) continue;
    const double ulp = ulp_of(dtype, truths[i]);
    const double from_grid = std::abs(std::remainder(truths[i], ulp));
    const double margin = slack(i);
    if (from_grid <= margin || from_grid + margin >= ulp / 2) continue;
    steps.emplace(truths[i], (error > 0.5 ? 1 : 0) - (error < -0.5 ? 1 : 0));
  }
  double upward = 0;
  double outward = 0;
  misrounded = 0;
  for (const auto& [truth, step] : steps) {
    upward += step;
    outward += truth > 0 ? step : -step;
    misrounded += std::abs(step);
  }
  const bool is_by_magnitude = std::abs(outward) >= std::abs(upward);
  const double excess = is_by_magnitude ? outward : upward;
  const double mean = std::abs(excess) / static_cast<double>(steps.size());
  if (excess * excess <= kEvidence * misrounded || mean <= kLargestBias) return {};
  const char* up = is_by_magnitude ? "away from zero" : "upward";
  const char* down = is_by_magnitude ? "toward zero" : "downward";
  return text("is not rounded to nearest: ", steps.size(), " results are off by a mean of ",
              std::round(100 * mean) / 100, " ULP ", excess > 0 ? up : down);
}

}  // namespace opmux::conformance
