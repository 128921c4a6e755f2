// The residuals and the activations that the cases of a fused op have.
#pragma once

#include <array>
#include <vector>

#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

/// Gives the activations in turn, first with a residual and then without.
class Epilogues {
  static constexpr std::array kActivations{"relu", "gelu", "none", "relu6", "gelu_tanh", "silu"};

 public:
  static constexpr size_t kCount = 2 * kActivations.size();
  /// Small enough that many sums fall where the activations bend.
  static constexpr Domain kFactors{-2, 2};

  /// The last arguments of a call whose result has `shape`.
  Keywords next(Samples& s, IntList shape) {
    Keywords keywords{{"activation", kActivations[turn_ % kActivations.size()]}};
    if (turn_ < kActivations.size()) keywords.emplace_back("residual", s.tensor(shape, {-9, 9}));
    turn_ = (turn_ + 1) % kCount;
    return keywords;
  }

  static std::vector<Keywords> invalid(Samples& s, IntList shape) {
    return {{{"activation", "tanh"}},
            {{"residual", s.tensor(shape.drop(1))}},
            {{"residual", s.mask(shape)}}};
  }

 private:
  size_t turn_ = 0;
};

}  // namespace opmux::conformance
