#include "timing.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace opmux::bench {
namespace {

using Call = std::function<void()>;

/// Long enough for the clock, and short enough that a round sees one state of the machine.
constexpr double kSecondsPerTurn = 0.002;
constexpr int kFewestRounds = 7;
constexpr std::chrono::seconds kLongEnough{1};

double seconds_per_call(const Call& call, std::int64_t repeats, const Call& synchronize) {
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < repeats; ++i) call();
  if (synchronize) synchronize();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(repeats);
}

/// Finding the count also warms the call up.
std::int64_t repeats_per_turn(const Call& call, const Call& synchronize) {
  seconds_per_call(call, 1, synchronize);
  std::int64_t repeats = 1;
  while (seconds_per_call(call, repeats, synchronize) * static_cast<double>(repeats) <
         kSecondsPerTurn)
    repeats *= 2;
  return repeats;
}

/// Quartile 2 is the median.
double quartile(std::vector<double> values, int number) {
  const auto place = values.begin() + (std::ssize(values) * number / 4);
  std::ranges::nth_element(values, place);
  return *place;
}

}  // namespace

std::vector<Measurement> time_in_turns(const std::vector<std::function<void()>>& contenders,
                                       int rounds, const Call& synchronize,
                                       const std::function<void(std::size_t, int)>& before_turn) {
  std::vector<std::int64_t> repeats(contenders.size());
  std::ranges::transform(contenders, repeats.begin(),
                         [&](const Call& call) { return repeats_per_turn(call, synchronize); });
  std::vector<std::vector<double>> times(contenders.size());
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < rounds; ++round) {
    if (round >= kFewestRounds && std::chrono::steady_clock::now() - start > kLongEnough) break;
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      if (before_turn) before_turn(i, round);
      times[i].push_back(seconds_per_call(contenders[i], repeats[i], synchronize));
    }
  }
  std::vector<Measurement> measurements;
  for (const std::vector<double>& own : times) {
    std::vector<double> ratios(own.size());
    std::ranges::transform(times.back(), own, ratios.begin(), std::divides<>());
    const double median = quartile(own, 2);
    measurements.push_back({median, quartile(ratios, 2),
                            (quartile(own, 3) - quartile(own, 1)) / median, std::ranges::min(own)});
  }
  return measurements;
}

}  // namespace opmux::bench
