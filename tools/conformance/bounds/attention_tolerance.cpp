// A result is a mean of values, so it is judged against the same mean of their magnitudes.
#include "conformance/bounds/attention_tolerance.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "conformance/bounds/fast_math_tolerance.hpp"
#include "conformance/bounds/moment_errors.hpp"
#include "conformance/bounds/product_profiles.hpp"

namespace opmux::conformance {
namespace {

/// The largest Euclidean norm of a row's finite elements.
double largest_norm(const Tensor& tensor) {
  const std::vector<double> elements = elements_of(tensor);
  const auto length = static_cast<size_t>(tensor.sizes().back());
  double largest = 0;
  double squares = 0;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (i % length == 0) squares = 0;
    if (std::isfinite(elements[i])) squares += elements[i] * elements[i];
    largest = std::max(largest, squares);
  }
  return std::sqrt(largest);
}

int64_t feature_count(const WidenedCall& call) {
  return std::max<int64_t>(call.argument("query").tensor().sizes().back(), 1);
}

int64_t key_count(const WidenedCall& call) {
  return call.argument("key").tensor().sizes().last(2)[0];
}

/// The rows' norms bound the total magnitude of any score's terms (Cauchy and Schwarz).
double largest_score(const WidenedCall& call) {
  const double usual = 1 / std::sqrt(static_cast<double>(feature_count(call)));
  return std::abs(call.number("scale", usual).to<double>()) *
         largest_norm(call.argument("query").tensor()) *
         largest_norm(call.argument("key").tensor());
}

/// The tolerance for weights that are each off by this many epsilons of themselves.
Floats of_weight_errors(const WidenedCall& call, double epsilons) {
  Case positive = map_tensors(call.op, call.call, [&](size_t arg_index, const Tensor& tensor) {
    if (call.op.arguments[arg_index].name != "value") return tensor;
    const std::vector<double> magnitudes = magnitudes_of(tensor);
    return Tensor::borrow(magnitudes.data(), tensor.sizes(), DType::Float64)
        .copy_as(DType::Float64);
  });
  std::erase_if(positive.keywords, [](const auto& entry) { return entry.first == "dropout_p"; });
  Floats tolerance = magnitudes_of(evaluate(call.reference, call.op, positive).at(0));
  for (double& mean : tolerance) mean = finite_or_zero(mean * epsilons);
  return tolerance;
}

/// FlashAttention, PyTorch's included, rounds the weights to 16 bits for their product with the
/// values. This is the error of that, as a share of a weight and in epsilons.
double weight_rounding(const WidenedCall& call) {
  return kHalves.contains(call.dtype) ? epsilon_of(call.dtype) / 2 / computing_epsilon(call) : 0;
}

/// The weights' sum may be taken after that rounding too, which scales the whole result. A weight
/// that is subnormal is off by half a unit instead, and where that makes it 0, an infinite value
/// gives NaN.
void add_rounded_weights(const WidenedCall& call, Floats& tolerance) {
  const double largest_value = largest_finite_magnitude(call.argument("value").tensor());
  const auto keys = static_cast<double>(key_count(call));
  const double half_unit = smallest_subnormal_of(call.dtype) / 2;
  const double underflow = keys * largest_value * half_unit / computing_epsilon(call);
  const bool may_vanish = std::exp(-2 * largest_score(call)) / keys <= half_unit;
  const double rounding = weight_rounding(call);
  const Floats results = magnitudes_of(call.results[0]);
  for (size_t i = 0; i < tolerance.size(); ++i) {
    tolerance[i] += finite_or_zero(results[i] * rounding) + underflow;
    if (may_vanish && std::isinf(results[i])) tolerance[i] = HUGE_VAL;
  }
}

/// Adding the mask rounds a score at the mask's magnitude, which matters in a row that is wholly
/// masked by a finite number such as -10,000. The weights can move no further than to another mean.
void add_mask_rounding(const WidenedCall& call, Floats& tolerance) {
  // Below this the bound has room already. Above the other, every precision rounds the scores away.
  constexpr double kSmallMask = 16;
  constexpr double kAbsorbingMask = 0x1p70;
  const Value mask = call.argument("attn_mask");
  if (mask.is_none() || mask.tensor().dtype() == DType::Bool || mask.tensor().numel() == 0) return;
  const std::vector<double> added = elements_of(mask.tensor());
  Ints sizes(mask.tensor().sizes().begin(), mask.tensor().sizes().end());
  const int64_t length = sizes.empty() ? 1 : std::exchange(sizes.back(), 1);
  Floats by_row;
  for (auto row = added.begin(); row != added.end(); row += length) {
    const double offset = std::abs(*std::max_element(row, row + length));
    const bool matters = offset > kSmallMask && offset < kAbsorbingMask;
    by_row.push_back(matters ? std::min(offset, 2 / computing_epsilon(call)) : 0);
  }
  if (std::ranges::max(by_row) == 0) return;
  const Floats epsilons = broadcast_elements(Tensor::borrow(by_row.data(), sizes, DType::Float64),
                                             call.results[0].sizes());
  const Floats means = of_weight_errors(call, 1);
  for (size_t i = 0; i < tolerance.size(); ++i) tolerance[i] += epsilons[i] * means[i];
}

}  // namespace

/// Each weight is off by the error of its score and of the largest score; by that of adding a mask
/// and taking an exponential; and by two sums.
std::vector<double> attention_tolerance(const WidenedCall& call, size_t /*output*/) {
  double growth = (2 * largest_score(call) * (sum_growth(feature_count(call)) + 2)) + 16 +
                  (2 * sum_growth(key_count(call))) + weight_rounding(call);
  // With dropout, a result and the reference can each be anywhere within the scaled-up mean.
  if (const auto p = call.number("dropout_p", 0).to<double>(); p > 0 && p < 1)
    growth += 2 / (1 - p) / computing_epsilon(call);
  Floats tolerance = of_weight_errors(call, growth);
  add_mask_rounding(call, tolerance);
  if (kHalves.contains(call.dtype)) add_rounded_weights(call, tolerance);
  return tolerance;
}

/// Both factors of a score are cut, which moves it by d at most. That moves each term of the mean
/// by d of itself, and through the weights' sum the whole result by d of itself. Then the weight
/// and the value are cut.
std::vector<double> attention_tf32_tolerance(const WidenedCall& call) {
  const double d = 2 * kTf32Epsilon * largest_score(call);
  const double moved = std::expm1(d) * std::exp(d) / computing_epsilon(call);
  Floats tolerance = of_weight_errors(call, moved + (2 * kTf32Epsilon / computing_epsilon(call)));
  const Floats results = magnitudes_of(call.results[0]);
  for (size_t i = 0; i < tolerance.size(); ++i) tolerance[i] += finite_or_zero(results[i] * moved);
  return tolerance;
}

/// A weight and the weights' sum each have the error of an exponential of two scores' difference.
std::vector<double> attention_fast_math_tolerance(const WidenedCall& call) {
  return of_weight_errors(call, 2 * fast_exp_error(2 * largest_score(call)));
}

}  // namespace opmux::conformance
