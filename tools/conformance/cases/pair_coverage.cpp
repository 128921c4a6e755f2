#include "conformance/cases/pair_coverage.hpp"

#include <algorithm>

namespace opmux::conformance {
namespace {

constexpr std::uint32_t kMostValues = 256;

}  // namespace

std::uint64_t PairCoverage::key_of(std::uint32_t a, std::uint32_t b) {
  return (std::uint64_t{std::min(a, b)} << 32U) | std::max(a, b);
}

PairCoverage::Pair PairCoverage::find(std::uint32_t a, std::uint32_t b) const {
  const auto found = pairs_.find(key_of(a, b));
  return found == pairs_.end() ? Pair() : found->second;
}

std::uint32_t PairCoverage::range_named(std::string_view name) {
  for (std::string unused(name);; unused += '\'') {
    const std::uint32_t range = names_.try_emplace(unused, names_.size()).first->second;
    const auto is_in_range = [&](std::uint32_t value) { return value / kMostValues == range; };
    if (std::ranges::none_of(chosen_, is_in_range)) return range;
  }
}

size_t PairCoverage::choose(std::string_view name, size_t count, Samples& random) {
  sdk::require(count > 0 && count <= kMostValues, "the range '", name, "' has ", count, " values");
  const std::uint32_t first = range_named(name) * kMostValues;
  if (random.integer(0, dropped_in_a_row_ + 2) >= 2) count = (count + 1) / 2;
  std::uint32_t best = first;
  double best_score = -1;
  for (std::uint32_t value = first; value < first + count; ++value) {
    // Among equals, the value that was used least comes first, and then chance decides.
    const Pair alone = find(value, value);
    double score = (2.0 / (1 + alone.kept + (alone.dropped / 4.0))) +
                   (static_cast<double>(random.integer(0, 1000)) / 4000);
    for (const std::uint32_t earlier : chosen_) {
      const Pair pair = find(earlier, value);
      if (pair.kept == 0) score += 1.0 / (1 + pair.dropped);
    }
    if (score <= best_score) continue;
    best = value;
    best_score = score;
  }
  chosen_.push_back(best);
  return best - first;
}

bool PairCoverage::keep() {
  bool is_new = false;
  for (size_t i = 0; i < chosen_.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) is_new |= pairs_[key_of(chosen_[i], chosen_[j])].kept++ == 0;
  }
  chosen_.clear();
  dropped_in_a_row_ = 0;
  return is_new;
}

void PairCoverage::drop() {
  for (size_t i = 0; i < chosen_.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) ++pairs_[key_of(chosen_[i], chosen_[j])].dropped;
  }
  chosen_.clear();
  ++dropped_in_a_row_;
}

}  // namespace opmux::conformance
