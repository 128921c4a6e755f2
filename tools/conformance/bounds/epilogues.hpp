// The cases and the error bounds of what a fused op does after its product.
#pragma once

#include <array>
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "conformance/bounds/activation_tolerance.hpp"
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

using TermCount = std::function<int64_t(const WidenedCall&)>;

/// The residual is one more term of the product's sum. Run in parts, the product and then that sum
/// are rounded to the dtype, and may overflow it. The activation's slope carries these errors on.
inline std::vector<double> epilogue_tolerance(const WidenedCall& call, const TermCount& terms) {
  const Value named = call.argument("activation");
  const std::string activation = named.is_none() ? "none" : named.get<std::string>();
  const Case plain = map_arguments(call.op, call.call, [&](size_t arg_index, const Value& value) {
    return call.op.arguments[arg_index].name == "activation" ? Value("none") : value;
  });
  const Tensors sums =
      activation == "none" ? call.results : evaluate(call.reference, call.op, plain);
  const Value residual = call.argument("residual");
  const bool adds = !residual.is_none();
  std::vector<double> tolerance = sum_of_terms([&](const WidenedCall& own) {
    return terms(own) + (adds ? 1 : 0);
  })({call.reference, call.op, plain, sums, call.dtype}, 0);
  const std::vector<double> sum = elements_of(sums[0]);
  const std::vector<double> result = magnitudes_of(call.results[0]);
  const std::vector<double> added = adds ? elements_of(residual.tensor()) : Floats(sum.size());
  const double largest = format_of(call.dtype).largest;
  const double epsilon = epsilon_of(compute_dtype(call.dtype));
  const auto rounding = [&](double value) {
    return std::abs(value) > largest ? kInfinity : ulp_of(call.dtype, value) / 2 / epsilon;
  };
  for (size_t i = 0; i < tolerance.size(); ++i) {
    if (!std::isfinite(sum[i])) continue;
    if (adds) tolerance[i] += rounding(sum[i] - added[i]);
    if (activation == "none") continue;
    tolerance[i] = ((tolerance[i] + rounding(sum[i])) *
                    (activation.starts_with("relu") ? 1 : kSteepestSlope)) +
                   activation_tolerance(activation, std::abs(sum[i]), result[i], call.dtype);
  }
  return tolerance;
}

/// For a fused op whose product sums `terms` terms.
inline Accuracy with_epilogue(TermCount terms) {
  return within(1, [terms = std::move(terms)](const WidenedCall& call, size_t) {
    return epilogue_tolerance(call, terms);
  });
}

}  // namespace opmux::conformance
