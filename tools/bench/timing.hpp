// Times several calls against each other. A machine's speed swings within a minute, so they take
// turns, many times, and only times from the same round are compared.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace opmux::bench {

struct Measurement {
  double seconds = 0;  ///< the median, for one call
  double speedup = 0;  ///< the median of the rounds' ratios to the last contender
  double noise = 0;    ///< the rounds' interquartile range, as a share of the median
  double fastest = 0;  ///< the seconds of the best round
};

/// `synchronize` waits for work that the calls only queued. `before_turn(contender, round)` is not
/// timed.
std::vector<Measurement> time_in_turns(
    const std::vector<std::function<void()>>& contenders, int rounds,
    const std::function<void()>& synchronize = {},
    const std::function<void(std::size_t, int)>& before_turn = {});

}  // namespace opmux::bench
