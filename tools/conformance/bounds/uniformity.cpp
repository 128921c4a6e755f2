#include "conformance/bounds/uniformity.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <unordered_map>

#include "conformance/bounds/precision.hpp"

namespace opmux::conformance {
namespace {

/// Twice e to the minus this is below 10^-15.
constexpr double kEvidence = 36;

double real(size_t count) { return static_cast<double>(count); }

/// Whether `hits` of `trials` is credible for a probability between `low` and `high`. By Chernoff's
/// bound, a share strays this far with a probability of exp(-trials * divergence) at most.
bool is_likely(size_t hits, size_t trials, double low, double high) {
  if (trials == 0) return true;
  const double share = real(hits) / real(trials);
  const double nearest = std::clamp(share, std::min(low, 1.0), std::max(high, 0.0));
  const auto term = [](double seen, double expected) {
    return seen == 0 ? 0 : seen * std::log(seen / expected);
  };
  return real(trials) * (term(share, nearest) + term(1 - share, 1 - nearest)) <= kEvidence;
}

std::string unlikely(size_t hits, size_t trials, const std::string& what, double probability) {
  return text(hits, " of ", trials, " ", what, ", where about ",
              std::llround(real(trials) * probability), " should");
}

/// As `is_likely`, with a message.
template <class... Words>
std::string judge_count(size_t hits, size_t trials, double probability, double slack,
                        const Words&... what) {
  if (is_likely(hits, trials, probability - slack, probability + slack)) return {};
  return unlikely(hits, trials, text(what...), probability);
}

/// The distances at which draws may come from one block of bits, one thread or one counter.
std::vector<size_t> lags_in(size_t count) {
  std::vector<size_t> lags{3, 5, 6, 7, count / 2};
  for (size_t lag = 1; lag < count / 2; lag *= 2) lags.push_back(lag);
  std::erase_if(lags, [&](size_t lag) { return lag == 0 || 2 * lag > count; });
  return lags;
}

using Classes = std::vector<std::uint8_t>;

/// Among pairs that are `lag` apart and share no draw, counts those for which `matches` holds.
template <class Matches>
std::string judge_pairs(const Classes& classes, double probability, double slack,
                        const Matches& matches) {
  // So many pairs show a share that is off by 0.01.
  constexpr size_t kEnoughPairs = size_t{1} << 17U;
  for (const size_t lag : lags_in(classes.size())) {
    size_t pairs = 0;
    size_t hits = 0;
    for (size_t first = 0; first + (2 * lag) <= classes.size() && pairs < kEnoughPairs;
         first += 2 * lag) {
      const size_t count = std::min(lag, kEnoughPairs);
      for (size_t i = first; i < first + count; ++i)
        hits += matches(classes[i], classes[i + lag]) ? 1 : 0;
      pairs += count;
    }
    if (!is_likely(hits, pairs, probability - slack, probability + slack))
      return text("draws that are ", lag, " apart are not independent");
  }
  return {};
}

constexpr size_t kOctiles = 8;

/// A draw may be a copy of another, or its mirror image.
std::string judge_independence(const Classes& octiles, double slack) {
  std::string fault = judge_pairs(octiles, 1.0 / kOctiles, slack, std::equal_to<>());
  if (!fault.empty()) return fault;
  return judge_pairs(octiles, 1.0 / kOctiles, slack,
                     [](size_t a, size_t b) { return a + b == kOctiles - 1; });
}

/// Counts the draws below 1/2, 1/4 and so on, and likewise those near 1.
std::string judge_tails(Draws draws, double rounding) {
  constexpr int kDeepest = 40;
  for (const bool is_upper : {false, true}) {
    // By the number of zeros after the point, in a draw's distance from the end.
    std::array<size_t, kDeepest + 1> counts{};
    for (const double draw : draws) {
      const double distance = std::max(is_upper ? 1 - draw : draw, 0.0);
      ++counts.at(static_cast<size_t>(std::clamp(-1 - exponent_of(distance), 0, kDeepest)));
    }
    size_t within = draws.size();
    for (int depth = 1; depth <= kDeepest; ++depth) {
      within -= counts.at(static_cast<size_t>(depth - 1));
      std::string fault =
          judge_count(within, draws.size(), power_of_two(-depth), rounding, "draws lie in the ",
                      is_upper ? "highest" : "lowest", " 2^-", depth, " of the distribution");
      if (!fault.empty()) return fault;
    }
  }
  return {};
}

std::string judge_shuffle(Draws numbers, size_t length) {
  const size_t rows = numbers.size() / length;
  // A short permutation is followed number by number, and a long one in eighths.
  const size_t parts = length <= 20 ? length : kOctiles;
  const auto part_of = [&](size_t number) { return number * parts / length; };
  std::vector<size_t> widths(parts);
  for (size_t number = 0; number < length; ++number) ++widths[part_of(number)];
  std::vector<size_t> moves(parts * parts);
  Classes octiles(numbers.size());
  size_t rises = 0;
  size_t with_fixed_points = 0;
  for (size_t row = 0; row < rows; ++row) {
    const Draws own = numbers.subspan(row * length, length);
    bool has_fixed_point = false;
    for (size_t i = 0; i < length; ++i) {
      const auto number = static_cast<size_t>(own[i]);
      ++moves[(part_of(i) * parts) + part_of(number)];
      octiles[(row * length) + i] = static_cast<std::uint8_t>(number * kOctiles / length);
      rises += i % 2 == 1 && own[i] > own[i - 1] ? 1 : 0;
      has_fixed_point = has_fixed_point || number == i;
    }
    with_fixed_points += has_fixed_point ? 1 : 0;
  }
  // Draws without replacement stray no further than independent ones (Hoeffding).
  for (size_t i = 0; i < moves.size(); ++i) {
    std::string fault = judge_count(
        moves[i], rows * widths[i / parts], real(widths[i % parts]) / real(length), 0,
        "places in part ", i / parts, " of ", parts, " hold a number from part ", i % parts);
    if (!fault.empty()) return fault;
  }
  if (!is_likely(with_fixed_points, rows, 0.5, 2.0 / 3))
    return unlikely(with_fixed_points, rows, "permutations leave a number in its place", 0.63);
  std::string fault = judge_count(rises, rows * (length / 2), 0.5, 0, "pairs rise");
  if (!fault.empty() || length < 128) return fault;
  return judge_independence(octiles, 2 / real(length));
}

}  // namespace

std::string judge_uniform(Draws draws, double rounding) {
  constexpr size_t kBins = 64;
  std::array<size_t, kBins> counts{};
  Classes octiles(draws.size());
  for (size_t i = 0; i < draws.size(); ++i) {
    if (std::isnan(draws[i])) return "it holds NaN";
    const auto bin = static_cast<size_t>(std::clamp(draws[i] * kBins, 0.0, kBins - 1.0));
    ++counts.at(bin);
    octiles[i] = static_cast<std::uint8_t>(bin / (kBins / kOctiles));
  }
  size_t below = 0;
  for (size_t bin = 0; bin < kBins; ++bin) {
    below += counts.at(bin);
    std::string fault = judge_count(below, draws.size(), real(bin + 1) / kBins, rounding,
                                    "draws lie below the quantile ", bin + 1, "/", kBins);
    if (fault.empty()) {
      fault = judge_count(counts.at(bin), draws.size(), 1.0 / kBins, 2 * rounding,
                          "draws lie just below the quantile ", bin + 1, "/", kBins);
    }
    if (!fault.empty()) return fault;
  }
  const std::string fault = judge_tails(draws, rounding);
  return fault.empty() ? judge_independence(octiles, 2 * rounding) : fault;
}

std::string judge_normal_tails(Draws draws, double epsilon) {
  constexpr size_t kSteps = 32;
  constexpr double kStep = 0.25;
  std::array<size_t, kSteps + 1> counts{};
  // Draws that were clamped to a step do not lie beyond it.
  for (const double draw : draws) {
    const double step = std::clamp(std::ceil(std::abs(draw) / kStep) - 1, 0.0, real(kSteps));
    ++counts.at(static_cast<size_t>(step));
  }
  const auto tails = [](double z) { return std::erfc(z / std::numbers::sqrt2); };
  size_t beyond = draws.size();
  for (size_t step = 1; step <= kSteps; ++step) {
    beyond -= counts.at(step - 1);
    const double z = real(step) * kStep;
    if (!is_likely(beyond, draws.size(), tails(z * (1 + epsilon)), tails(z * (1 - epsilon))))
      return unlikely(beyond, draws.size(), text("draws lie beyond ", z, " deviations"), tails(z));
  }
  return {};
}

// A run is so long that no two of the count^2 pairs of places hold the same one by chance. Only
// runs whose hash ends in zeros are kept, and a run that comes twice has the same hash both times.
std::string judge_period(Draws draws, double commonest) {
  constexpr std::uint64_t kMultiplier = 0x9E3779B97F4A7C15U;
  constexpr size_t kKeptRuns = 16384;
  if (commonest >= 1 || draws.empty()) return {};
  const double needed = (kEvidence + (2 * std::log(real(draws.size())))) / -std::log(commonest);
  if (needed >= real(draws.size())) return {};
  const auto length = static_cast<size_t>(needed) + 1;
  const auto scrambled = [](std::uint64_t bits) { return (bits ^ (bits >> 29U)) * kMultiplier; };
  const auto word = [&](size_t i) { return scrambled(std::bit_cast<std::uint64_t>(draws[i])); };
  const std::uint64_t mask = std::bit_ceil((draws.size() / kKeptRuns) + 1) - 1;
  std::unordered_map<std::uint64_t, size_t> starts;
  std::uint64_t hash = 0;
  std::uint64_t oldest_weight = 1;
  for (size_t end = 0; end < draws.size(); ++end) {
    hash = (hash * kMultiplier) + word(end);
    if (end < length) oldest_weight *= kMultiplier;
    if (end >= length) hash -= word(end - length) * oldest_weight;
    if (end + 1 < length || ((scrambled(hash) >> 32U) & mask) != 0) continue;
    const size_t start = end + 1 - length;
    const auto [first, is_new] = starts.emplace(hash, start);
    if (!is_new &&
        std::ranges::equal(draws.subspan(start, length), draws.subspan(first->second, length)))
      return text("the ", length, " draws from number ", first->second, " come again ",
                  start - first->second, " later");
  }
  return {};
}

// In a block, the draw at place i equals an earlier one with a probability of i * commonest at
// most.
std::string judge_resolution(Draws draws, double commonest) {
  // Enough to find equal ones among 2^33 values.
  constexpr size_t kMostDraws = size_t{1} << 20U;
  Floats kept(draws.begin(), draws.begin() + std::min<int64_t>(std::ssize(draws), kMostDraws));
  const auto block = static_cast<int64_t>(std::min(1 / (8 * commonest), real(kept.size())));
  size_t trials = 0;
  size_t repeats = 0;
  for (auto first = kept.begin(); block > 0 && kept.end() - first >= block; first += block) {
    std::sort(first, first + block);
    repeats += static_cast<size_t>((first + block) - std::unique(first, first + block));
    trials += static_cast<size_t>(block);
  }
  if (is_likely(repeats, trials, 0, static_cast<double>(block) * commonest / 2)) return {};
  return text(repeats, " of ", trials,
              " draws equal an earlier one: they have too few random bits");
}

std::string judge_coins(Draws draws, double p, const char* outcome) {
  // A kernel may compare 16 random bits with the probability.
  const double slack = p > 0 && p < 1 ? 0x1p-16 : 0;
  const Classes sides(draws.begin(), draws.end());
  const auto ones = static_cast<size_t>(std::ranges::count(sides, 1));
  std::string fault = judge_count(ones, draws.size(), p, slack, outcome);
  if (fault.empty())
    fault = judge_pairs(sides, (p * p) + ((1 - p) * (1 - p)), 2 * slack, std::equal_to<>());
  return fault.empty() ? judge_period(draws, std::max(p, 1 - p) + slack) : fault;
}

std::string judge_permutations(Draws numbers, size_t length) {
  for (size_t first = 0; first < numbers.size(); first += length) {
    std::vector<bool> seen(length);
    for (const double number : numbers.subspan(first, length)) {
      const bool is_in_range = number >= 0 && number < real(length) && number == std::floor(number);
      if (!is_in_range) return text("it is no permutation: it holds ", number);
      if (seen[static_cast<size_t>(number)])
        return text("it is no permutation: ", number, " comes twice");
      seen[static_cast<size_t>(number)] = true;
    }
  }
  if (length < 2) return {};
  if (const std::string fault = judge_shuffle(numbers, length); !fault.empty())
    return "it is not well shuffled: " + fault;
  // Given those before it, each number but a permutation's last has a probability of 1/2 at most,
  // and most have far less.
  return judge_period(numbers, length < 16 ? 1 : 0.5);
}

}  // namespace opmux::conformance
