#include "conformance/bounds/expression_ranges.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <opmux/sdk/expression.hpp>

#include "conformance/bounds/activation_tolerance.hpp"

namespace opmux::conformance {
namespace {

using sdk::Expression;
using Function = Expression::Function;
using Step = Expression::Step;

/// The numbers that a value may be, of which there may be none, and whether it may be NaN.
struct Interval {
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  bool may_be_nan = false;

  bool has_numbers() const { return low <= high; }
  bool is_wide() const { return low < high; }
  bool contains(double x) const { return low <= x && x <= high; }
  double magnitude() const { return std::max(std::abs(low), std::abs(high)); }

  void add(double x) {
    may_be_nan = may_be_nan || std::isnan(x);
    low = std::min(low, x);
    high = std::max(high, x);
  }
};

constexpr Interval kAnything{-HUGE_VAL, HUGE_VAL, true};

using Operands = std::array<Interval, 3>;

double larger(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }
double smaller(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }
double truth(bool holds) { return holds ? 1 : 0; }

double exact_value(Function function, double a, double b, double c) {
  constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  // clang-format off
  switch (function) {
    case Function::Add: return a + b;
    case Function::Sub: return a - b;
    case Function::Mul: return a * b;
    case Function::Div: return a / b;
    case Function::Pow: return std::pow(a, b);
    case Function::Maximum: return larger(a, b);
    case Function::Minimum: return smaller(a, b);
    case Function::Clamp: return smaller(larger(a, b), c);
    case Function::Where: return a != 0 ? b : c;
    case Function::Eq: return truth(a == b);
    case Function::Ne: return truth(a != b);
    case Function::Lt: return truth(a < b);
    case Function::Le: return truth(a <= b);
    case Function::Gt: return truth(a > b);
    case Function::Ge: return truth(a >= b);
    case Function::Cast: return a;
    case Function::Neg: return -a;
    case Function::Abs: return std::abs(a);
    case Function::Relu: return larger(a, 0);
    case Function::LeakyRelu: return a > 0 ? a : a * b;
    case Function::Hardswish: return a * (std::clamp(a + 3, 0.0, 6.0) / 6);
    case Function::Sigmoid: return 1 / (1 + std::exp(-a));
    case Function::Silu: return a / (1 + std::exp(-a));
    case Function::Gelu: return a / 2 * std::erfc(-a / std::numbers::sqrt2);
    case Function::GeluTanh: return a / 2 * (1 + std::tanh(kTanhScale * a * (1 + (0.044715 * a * a))));
    case Function::Tanh: return std::tanh(a);
    case Function::Sqrt: return std::sqrt(a);
    case Function::Rsqrt: return 1 / std::sqrt(a);
    case Function::Reciprocal: return 1 / a;
    case Function::Exp: return std::exp(a);
    case Function::Expm1: return std::expm1(a);
    case Function::Log: return std::log(a);
    case Function::Log1p: return std::log1p(a);
    case Function::Erf: return std::erf(a);
    case Function::Sin: return std::sin(a);
    case Function::Cos: return std::cos(a);
  }
  // clang-format on
  return NAN;
}

/// Where the function turns, or its domain ends, other than at 0.
double turning_point(Function function) {
  if (function == Function::Silu) return -1.2784645427610738;
  if (function == Function::Gelu) return -0.7517915246935645;
  if (function == Function::GeluTanh) return -0.7524614220710163;
  if (function == Function::Hardswish) return -1.5;
  return function == Function::Log1p ? -1 : 1;
}

/// The points of an interval between which every function is monotonic, but for the sines.
class Points {
 public:
  Points(const Interval& of, Function function) {
    if (of.may_be_nan) add(NAN);
    if (of.has_numbers()) add(of.low);
    if (of.is_wide()) add(of.high);
    if (of.contains(0)) {
      add(0.0);
      add(-0.0);
    }
    if (of.is_wide() && of.contains(turning_point(function))) add(turning_point(function));
  }

  List<double> all() const { return List<double>(points_.data(), count_); }

 private:
  void add(double x) { points_[count_++] = x; }

  std::array<double, 6> points_{};
  size_t count_ = 0;
};

Interval exact_interval(Function function, const Operands& operands) {
  const auto& [a, b, c] = operands;
  // A negative base has a power only at the whole numbers among its exponents.
  if (function == Function::Pow && b.is_wide() && a.low <= 0) return kAnything;
  const Points as(a, function);
  const Points bs(b, function);
  const Points cs(c, function);
  Interval result;
  for (const double x : as.all()) {
    for (const double y : bs.all()) {
      for (const double z : cs.all()) result.add(exact_value(function, x, y, z));
    }
  }
  if ((function == Function::Eq || function == Function::Ne) && a.low <= b.high && b.low <= a.high)
    result.add(truth(function == Function::Eq));
  if ((function == Function::Sin || function == Function::Cos) && a.is_wide()) {
    // No curve whose second derivative is at most 1 strays further from its chord.
    const double sag = (a.high - a.low) * (a.high - a.low) / 8;
    result.low = std::max(result.low - sag, -1.0);
    result.high = std::min(result.high + sag, 1.0);
  }
  return result;
}

/// The bound of the step's own op: units in the last place, and epsilons.
struct Bound {
  double ulps;
  double epsilons = 0;
};

Bound bound_of(Function function, double argument, DType dtype) {
  switch (function) {
    // A whole unit leaves room for a fused multiply-add.
    case Function::Add:
    case Function::Sub:
    case Function::Mul:
    case Function::LeakyRelu:
    case Function::Sqrt:
    case Function::Reciprocal:
      return {1};
    case Function::Div:
      return {2};
    case Function::Sigmoid:
      return {kExponentialUlps, sigmoid_underflow(dtype)};
    case Function::Silu:
      return {kExponentialUlps, silu_underflow(argument, dtype)};
    case Function::Gelu:
    case Function::GeluTanh:
      return {kGeluUlps, gelu_cancellation(argument)};
    case Function::Hardswish:
      return {3, std::min(argument, 3.0)};
    default:
      const bool is_exact = function == Function::Cast || function == Function::Relu ||
                            (function >= Function::Neg && function <= Function::Ge);
      return {is_exact ? 0.0 : 4.0};
  }
}

double rounded(double x, DType dtype) {
  if (dtype == DType::Float16) return cast<double>(cast<Half>(x));
  if (dtype == DType::BFloat16) return cast<double>(cast<BFloat16>(x));
  return dtype == DType::Float32 ? cast<double>(cast<float>(x)) : x;
}

/// What a kernel may do with a value, besides rounding it to its dtype.
struct Leeway {
  bool may_stay_wide = false;
  bool may_flush = false;
};

/// Rounding keeps the order of numbers, so a rounded value lies between the rounded ends.
Interval as_stored(const Interval& value, DType dtype, Leeway leeway) {
  if (dtype == DType::Bool || !value.has_numbers()) return value;
  Interval stored{rounded(value.low, dtype), rounded(value.high, dtype), value.may_be_nan};
  if (leeway.may_stay_wide) {
    stored.add(rounded(value.low, compute_dtype(dtype)));
    stored.add(rounded(value.high, compute_dtype(dtype)));
  }
  if (leeway.may_flush && stored.low < smallest_normal_of(dtype) &&
      stored.high > -smallest_normal_of(dtype))
    stored.add(0);
  return stored;
}

/// The step's result, before it is rounded.
Interval step_interval(const Step& step, const Operands& operands) {
  Interval result = exact_interval(step.function, operands);
  if (step.dtype == DType::Bool || !result.has_numbers()) return result;
  const DType computed = compute_dtype(step.dtype);
  const double argument = operands[0].magnitude();
  // The product may overflow before it is divided by 6.
  if (step.function == Function::Hardswish && 6 * argument > format_of(computed).largest)
    return kAnything;
  const Bound bound = bound_of(step.function, argument, step.dtype);
  // In float64 the value here is no better than a kernel's, and may be off as far the other way.
  const double sides = computed == DType::Float64 ? 2 : 1;
  const auto error = [&](double x) {
    return sides * ((bound.ulps * ulp_of(computed, x)) + (bound.epsilons * epsilon_of(computed)));
  };
  // An exact zero stays one, or it would leave the roots and quotients after it unjudged.
  const bool is_zero = result.magnitude() == 0 && bound.ulps <= 2;
  if (is_zero) return result;
  return {result.low - error(result.low), result.high + error(result.high), result.may_be_nan};
}

Interval point(double x) {
  Interval interval;
  interval.add(x);
  return interval;
}

Range as_range(const Interval& interval) {
  if (!interval.has_numbers()) return {NAN, NAN};
  return interval.may_be_nan ? Range{-HUGE_VAL, HUGE_VAL} : Range{interval.low, interval.high};
}

Interval as_interval(Range range) {
  if (std::isnan(range.low)) return point(NAN);
  return {range.low, range.high, range.low == -HUGE_VAL && range.high == HUGE_VAL};
}

using Intervals = std::array<Interval, Expression::kMaxValues>;

/// `values` start with the inputs', and get those of the steps.
Range range_of_result(const Expression& expression, Intervals& values, Leeway leeway) {
  size_t count = expression.input_count();
  for (const Step& step : expression.steps()) {
    Operands operands{point(1), point(1), point(1)};
    for (size_t i = 0; i < step.arity; ++i) {
      const Expression::Operand& operand = step.operands[i];
      operands[i] = operand.is_number() ? point(operand.number) : values[operand.value];
    }
    values[count++] = as_stored(step_interval(step, operands), step.dtype, leeway);
  }
  return as_range(values[count - 1]);
}

}  // namespace

Ranges expression_ranges(const OpInfo& op, const Case& call, const Tensor& result) {
  std::vector<const opmux_tensor*> views;
  std::vector<Floats> inputs;
  for (const Tensor& input : find_argument(op, call, "inputs")->get<Tensors>()) {
    views.push_back(input.raw());
    inputs.push_back(broadcast_elements(input, result.sizes()));
  }
  const Expression expression(views, find_argument(op, call, "expression")->get<std::string>());
  Ranges ranges(static_cast<size_t>(result.numel()));
  Intervals values;
  for (size_t position = 0; position < ranges.size(); ++position) {
    size_t count = 0;
    for (const Floats& input : inputs) values[count++] = point(input[position]);
    ranges[position] = range_of_result(expression, values, {});
  }
  return ranges;
}

Ranges epilogue_ranges(const OpInfo& op, const Case& call, const Tensor& result,
                       const Ranges& layer, DType dtype, bool may_flush) {
  std::vector<const opmux_tensor*> views;
  std::vector<Floats> others;
  for (const auto& [arg_index, tensor] : tensors_of(op, call)) {
    if (op.arguments[arg_index].name != "others") continue;
    views.push_back(tensor.raw());
    others.push_back(broadcast_elements(tensor, result.sizes()));
  }
  const Expression expression(dtype, views,
                              find_argument(op, call, "expression")->get<std::string>());
  const Leeway leeway{.may_stay_wide = true, .may_flush = may_flush};
  Ranges ranges(layer.size());
  Intervals values;
  for (size_t position = 0; position < ranges.size(); ++position) {
    size_t count = 0;
    values[count++] = as_stored(as_interval(layer[position]), dtype, leeway);
    for (const Floats& other : others)
      values[count++] = as_stored(point(other[position]), dtype, leeway);
    ranges[position] = range_of_result(expression, values, leeway);
  }
  return ranges;
}

Accuracy within_expression_ranges() {
  return by_property([](const OpInfo& op, const Case& call, const Tensors& results) {
    const std::string fault = fault_in(results.at(0), expression_ranges(op, call, results[0]));
    return fault.empty() ? fault : "output 0 " + fault;
  });
}

}  // namespace opmux::conformance
