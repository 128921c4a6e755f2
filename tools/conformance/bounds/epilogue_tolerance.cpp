#include "conformance/bounds/epilogue_tolerance.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/bounds/expression_ranges.hpp"
#include "conformance/bounds/precision.hpp"
#include "conformance/bounds/profiles.hpp"
#include "conformance/database/catalogue.hpp"

namespace opmux::conformance {
namespace {

/// The call of the plain op `layer`, with the fused call's arguments.
Case plain_call(const WidenedCall& call, const OpInfo& layer) {
  Case plain;
  for (const OpInfo::Argument& argument : layer.arguments) {
    if (argument.name == "transposed") {
      plain.args.emplace_back(false);
    } else if (argument.name == "output_padding") {
      plain.args.emplace_back(Ints{0});
    } else {
      plain.args.push_back(call.argument(argument.name));
    }
  }
  return plain;
}

/// What the layer may give by its own op's bound, before that is rounded.
Ranges layer_ranges(const WidenedCall& call, Precision precision) {
  const OpInfo& layer = op_named(is_convolution(call.op) ? "aten::convolution" : "aten::linear");
  const Case plain = plain_call(call, layer);
  const Tensors sums = evaluate(call.reference, layer, plain);
  const WidenedCall product{call.reference, layer, plain, sums, call.dtype};
  const Accuracy& accuracy = test_info_of(layer).accuracy;
  const Floats tolerance = accuracy.tolerance(product, 0);
  const Floats added = profile_tolerance(product, 0, precision);
  const DType computed = compute_dtype(call.dtype);
  // In float64 the reference is no better than a kernel, and may be off as far the other way.
  const double sides = computed == DType::Float64 ? 2 : 1;
  Ranges ranges;
  for (const double sum : elements_of(sums[0])) {
    const size_t i = ranges.size();
    const double epsilons = tolerance[i] + (added.empty() ? 0 : added[i]);
    const double error =
        sides * ((accuracy.ulps * ulp_of(computed, sum)) + (epsilons * epsilon_of(computed)));
    ranges.push_back(std::isinf(error) ? Range{-HUGE_VAL, HUGE_VAL}
                                       : Range{sum - error, sum + error});
  }
  return ranges;
}

/// The way from the reference's value to the farther end of the range. It is infinite where a right
/// result may be either finite or not.
double reach_of(Range range, double expected) {
  if (std::isnan(range.low)) return std::isnan(expected) ? 0 : HUGE_VAL;
  if (range.low == expected && range.high == expected) return 0;
  return std::isfinite(expected) ? std::max(expected - range.low, range.high - expected) : HUGE_VAL;
}

Floats epilogue_tolerance(const WidenedCall& call, Precision precision) {
  const Tensor& result = call.results[0];
  if (result.numel() == 0) return {};
  const Ranges ranges = epilogue_ranges(call.op, call.call, result, layer_ranges(call, precision),
                                        call.dtype, precision.contains(kFtz));
  Floats tolerance = elements_of(result);
  const double epsilon = epsilon_of(compute_dtype(call.dtype));
  for (size_t i = 0; i < tolerance.size(); ++i)
    tolerance[i] = reach_of(ranges[i], tolerance[i]) / epsilon;
  return tolerance;
}

}  // namespace

bool has_expression_epilogue(const OpInfo& op) {
  return op.name == "opmux::linear_elementwise" || op.name == "opmux::convolution_elementwise";
}

Accuracy with_expression_epilogue() {
  return within(1, [](const WidenedCall& call, size_t) { return epilogue_tolerance(call, {}); });
}

std::vector<double> epilogue_profile_tolerance(const WidenedCall& call, Precision precision) {
  Floats added = epilogue_tolerance(call, precision);
  const Floats strict = epilogue_tolerance(call, {});
  for (size_t i = 0; i < added.size(); ++i)
    added[i] = added[i] > strict[i] ? added[i] - strict[i] : 0;
  return added;
}

}  // namespace opmux::conformance
