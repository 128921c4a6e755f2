#include "conformance/bounds/accuracy.hpp"

#include <cmath>
#include <limits>
#include <memory>
#include <utility>

#include "conformance/bounds/precision.hpp"

namespace opmux::conformance {
namespace {

Value magnitude_of(const Value& value, const OpInfo::Argument& argument) {
  if (const auto* number = value.get_if<Scalar>()) {
    const bool is_operand =
        argument.type.starts_with("Scalar") || argument.type.starts_with("Tensor");
    return is_operand ? Value(std::abs(number->to<std::complex<double>>())) : value;
  }
  const auto* tensor = value.get_if<Tensor>();
  if (tensor == nullptr || is_integral(tensor->dtype())) return value;
  const auto owner = std::make_shared<std::vector<double>>(magnitudes_of(*tensor));
  // Borrowing saves a copy, which matters for a model's largest weights.
  if (tensor->dtype() == DType::Float64)
    return Tensor::borrow(owner->data(), tensor->sizes(), DType::Float64, {}, owner);
  return Tensor::borrow(owner->data(), tensor->sizes(), DType::Float64).copy_as(tensor->dtype());
}

/// One magnitude for each element of `result`; none if the argument is not an operand.
std::vector<double> operand_magnitudes(const WidenedCall& call, const OpInfo::Argument& argument,
                                       const Tensor& result) {
  const Value value = call.argument(argument.name);
  if (const auto* number = value.get_if<Scalar>())
    return {std::abs(number->to<std::complex<double>>())};
  if (const auto* tensor = value.get_if<Tensor>(); tensor != nullptr && call.op.elementwise) {
    const Tensor expanded = Tensor::empty(result.sizes(), tensor->dtype());
    expanded.copy_from(*tensor);
    return magnitudes_of(expanded);
  }
  const std::string& fallback = argument.default_value;
  if (!value.is_none() || fallback.empty() ||
      fallback.find_first_not_of("-.0123456789e") != std::string::npos)
    return {};
  return {std::abs(std::stod(fallback))};
}

}  // namespace

Value WidenedCall::argument(std::string_view name) const {
  const Value* value = find_argument(op, call, name);
  return value == nullptr ? Value() : *value;
}

const Tensor& WidenedCall::first_input() const {
  return find_argument(op, call, op.arguments.front().name)->tensor();
}

Scalar WidenedCall::number(std::string_view name, Scalar fallback) const {
  const Value value = argument(name);
  return value.is_none() ? fallback : value.get<Scalar>();
}

std::string WidenedCall::word(std::string_view name, const char* fallback) const {
  const Value value = argument(name);
  return value.is_none() ? fallback : value.get<std::string>();
}

Accuracy Accuracy::any_zero_sign() const {
  Accuracy changed = *this;
  changed.zero_signs_count = false;
  return changed;
}

Accuracy Accuracy::with_wide_scalars() const {
  Accuracy changed = *this;
  changed.scalars_are_wide = true;
  return changed;
}

Accuracy Accuracy::with_a_rounded_factor() const {
  Accuracy changed = *this;
  changed.rounds_a_factor = true;
  return changed;
}

Accuracy Accuracy::with_wide_second_operand() const {
  Accuracy changed = *this;
  changed.second_operand_is_wide = true;
  return changed;
}

Accuracy same_bits() { return {.kind = Accuracy::Kind::Bits}; }

Accuracy exact() { return {.kind = Accuracy::Kind::Exact}; }

Accuracy within(double ulps, Tolerance tolerance) {
  // Where terms can cancel, the sign of a zero depends on their order.
  const bool zero_signs_count = !tolerance;
  return {.kind = Accuracy::Kind::Bounded,
          .ulps = ulps,
          .tolerance = std::move(tolerance),
          .zero_signs_count = zero_signs_count};
}

Accuracy by_property(Property property) {
  return {.kind = Accuracy::Kind::ByProperty, .property = std::move(property)};
}

double sum_growth(int64_t count) { return 2 + std::sqrt(static_cast<double>(count)); }

Tolerance sum_of_terms(std::function<int64_t(const WidenedCall&)> count) {
  return [count = std::move(count)](const WidenedCall& call, size_t output) {
    const Case positive =
        map_arguments(call.op, call.call, [&](size_t arg_index, const Value& value) {
          return magnitude_of(value, call.op.arguments[arg_index]);
        });
    std::vector<double> tolerance =
        magnitudes_of(evaluate(call.reference, call.op, positive).at(output));
    const double growth = sum_growth(count(call));
    for (double& total : tolerance) total = std::isfinite(total) ? total * growth : 0;
    return tolerance;
  };
}

double Element::operand(size_t arg_index) const {
  const std::vector<double>& values = operands_.at(arg_index);
  return values.at(values.size() == 1 ? 0 : position);
}

double Element::term(double a, double b) const {
  if (!std::isfinite(a) || !std::isfinite(b)) return 0;
  const bool overflows = std::abs(a * b) > format_of(compute_dtype(call_.dtype)).largest;
  return overflows ? std::numeric_limits<double>::infinity() : std::abs(a * b);
}

Tolerance per_element(std::function<double(const Element&)> formula) {
  return [formula = std::move(formula)](const WidenedCall& call, size_t output) {
    const Tensor& result = call.results.at(output);
    std::vector<std::vector<double>> operands;
    operands.reserve(call.op.arguments.size());
    for (const OpInfo::Argument& argument : call.op.arguments)
      operands.push_back(operand_magnitudes(call, argument, result));
    Element element(call, std::move(operands), magnitudes_of(result));
    std::vector<double> tolerance(static_cast<size_t>(result.numel()));
    for (; element.position < tolerance.size(); ++element.position) {
      const double allowed = formula(element);
      tolerance[element.position] = std::isnan(allowed) ? 0 : allowed;
    }
    return tolerance;
  };
}

}  // namespace opmux::conformance
