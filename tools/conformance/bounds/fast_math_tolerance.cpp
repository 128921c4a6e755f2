// The intrinsics' errors are those that NVIDIA documents, in epsilons of float32, which is 2^-23.
#include "conformance/bounds/fast_math_tolerance.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <opmux/sdk/schema_view.hpp>

#include "conformance/bounds/activation_tolerance.hpp"
#include "conformance/bounds/moment_errors.hpp"
#include "conformance/bounds/profiles.hpp"

namespace opmux::conformance {
namespace {

constexpr double kEpsilon = 0x1p-23;
constexpr double kDivision = 2;
/// Absolute, for arguments from 0.5 to 2. Elsewhere it is within a library's 4 ULP.
constexpr double kLogarithm = 3.1;
/// Absolute, for angles up to pi.
constexpr double kSine = 3.6;
/// Relative, for the hardware's tanh.
constexpr double kTanh = 0x1p-11 / kEpsilon;

double input_of(const Element& e) { return e.operand(schema::kSelf); }

/// An infinite result must still be matched.
double of_result(const Element& e, double epsilons) {
  return finite_or_zero(e.expected() * epsilons);
}

double exponential(const Element& e) { return of_result(e, fast_exp_error(input_of(e))); }

double logarithm(const Element& e) {
  return input_of(e) >= 0.5 && input_of(e) <= 2 ? kLogarithm : 0;
}

/// The angle is multiplied by 1 / 2 pi in float32, which moves it by up to 2 epsilons of itself.
double sine(const Element& e) { return std::min(kSine + (2 * input_of(e)), 2 / kEpsilon); }

/// The sine over the cosine, which may come out as 0.
double tangent(const Element& e) {
  if (!std::isfinite(input_of(e))) return 0;
  const double least_cosine = std::abs(std::cos(input_of(e))) - (sine(e) * kEpsilon);
  if (least_cosine <= 0) return HUGE_VAL;
  return (sine(e) * (1 + e.expected()) / least_cosine) + of_result(e, kDivision);
}

/// The hardware's, or 1 - 2 / (exp(2 x) + 1), which cancels near 0.
double hyperbolic_tangent(const Element& e) { return of_result(e, kTanh) + (2 * kDivision); }

/// A product with the divisor's reciprocal, which may leave the normal numbers.
template <size_t Divisor>
double quotient(const Element& e) {
  const double divisor = e.operand(Divisor);
  const bool is_extreme = std::isfinite(divisor) && divisor > 0x1p126;
  return is_extreme || (divisor > 0 && divisor < 0x1p-126) ? HUGE_VAL : of_result(e, kDivision);
}

double root(const Element& e) { return of_result(e, kDivision); }

/// exp2(y * log2(x)). The logarithm is off by 2 epsilons or by 2 ULP, and the product is rounded.
double power(const Element& e) {
  const double exponent = e.operand(schema::kOther);
  return of_result(e, 2 + (1.4 * exponent) + (2.5 * std::abs(std::log(e.expected()))));
}

/// A quotient with 1 + exp(-x) below the line.
double gate(const Element& e) {
  const double argument = e.call().op.elementwise ? input_of(e) : HUGE_VAL;
  return of_result(e, fast_exp_error(argument) + kDivision);
}

double tanh_gelu(double magnitude) { return finite_or_zero(magnitude / 2 * kTanh); }

double gelu(const Element& e) {
  return e.call().word("approximate", "none") == "tanh" ? tanh_gelu(input_of(e)) : 0;
}

/// Under a softmax's own probabilities, max - x has a mean of log n at most.
double error_of_exponentials_sum(const Element& e) {
  return fast_exp_error(std::log(static_cast<double>(e.call().results[0].numel())));
}

double softmax(const Element& e) {
  return of_result(e, fast_exp_error(std::abs(std::log(e.expected()))) +
                          error_of_exponentials_sum(e) + kDivision);
}

double log_softmax(const Element& e) { return error_of_exponentials_sum(e) + kLogarithm; }

const std::map<std::string_view, double (*)(const Element&)>& formulas() {
  static const std::map<std::string_view, double (*)(const Element&)> kFormulas{
      {"exp", exponential},
      {"log", logarithm},
      {"log2", logarithm},
      {"log10", logarithm},
      {"sin", sine},
      {"cos", sine},
      {"tan", tangent},
      {"tanh", hyperbolic_tangent},
      {"div", quotient<schema::kOther>},
      {"reciprocal", quotient<schema::kSelf>},
      {"sqrt", root},
      {"pow", power},
      {"sigmoid", gate},
      {"silu", gate},
      {"glu", gate},
      {"gelu", gelu},
      {"_softmax", softmax},
      {"softmax", softmax},
      {"_log_softmax", log_softmax},
      {"log_softmax", log_softmax}};
  return kFormulas;
}

bool is_fused(const OpInfo& op) {
  return op.name == "opmux::fused_linear" || op.name == "opmux::fused_convolution";
}

/// The activation's error, at the sums that it is applied to.
Floats fused_tolerance(const WidenedCall& call) {
  const std::string activation = call.word("activation", "none");
  if (activation != "silu" && activation != "gelu_tanh") return {};
  const Case plain = without_activation(call);
  const Floats sums = magnitudes_of(evaluate(call.reference, call.op, plain).at(0));
  Floats tolerance = magnitudes_of(call.results[0]);
  for (size_t i = 0; i < sums.size(); ++i) {
    tolerance[i] = activation == "silu"
                       ? finite_or_zero(tolerance[i] * (fast_exp_error(sums[i]) + kDivision))
                       : tanh_gelu(sums[i]);
  }
  return tolerance;
}

}  // namespace

double fast_exp_error(double magnitude) { return 2 + (1.173 * std::min(magnitude, 104.0)); }

bool has_fast_math_bound(const OpInfo& op) {
  return !op.own && (is_fused(op) || formulas().contains(stem_of(op)));
}

std::vector<double> fast_math_tolerance(const WidenedCall& call) {
  if (is_fused(call.op)) return fused_tolerance(call);
  return per_element(formulas().at(stem_of(call.op)))(call, 0);
}

}  // namespace opmux::conformance
