// What the bounds of the ops of quantisation are worked out with.
#pragma once

#include <algorithm>
#include <cmath>

#include "conformance/bounds/precision.hpp"
#include "conformance/bounds/quantization.hpp"
#include "conformance/cases/samples.hpp"

namespace opmux::conformance {

inline constexpr Range kAnyValue{-kInfinity, kInfinity};

/// `value`, give or take `error`. Where only the error is not finite, the order of the arithmetic
/// decides the result.
inline Range around(double value, double error) {
  if (std::isnan(value)) return {value, value};
  return std::isfinite(error) ? Range{value - error, value + error} : kAnyValue;
}

/// A call's arguments by name, as numbers.
struct QuantizedCall {
  const OpInfo& op;
  const Case& call;
  const Tensor& result;

  Value argument(std::string_view name) const {
    const Value* value = find_argument(op, call, name);
    return value == nullptr ? Value() : *value;
  }
  Tensor tensor(std::string_view name) const {
    const Value value = argument(name);
    return value.get_if<Tensor>() != nullptr ? value.tensor() : Tensor();
  }
  /// A tensor's elements, or one number. It is `fallback` for None.
  Floats numbers(std::string_view name, double fallback = 0) const {
    const Value value = argument(name);
    if (const auto* number = value.get_if<Scalar>()) return {number->to<double>()};
    return tensor(name).defined() ? elements_of(value.tensor()) : Floats{fallback};
  }
  double number(std::string_view name, double fallback = 0) const {
    return numbers(name, fallback).at(0);
  }
  Ints ints(std::string_view name) const {
    const Value value = argument(name);
    if (const auto* single = value.get_if<Scalar>()) return {single->to<int64_t>()};
    return value.get_if<Ints>() != nullptr ? value.get<Ints>() : Ints();
  }
};

/// The values of a list that has one for each item, or one for all.
inline double for_item(const Floats& values, int64_t item) {
  return values[values.size() == 1 ? 0 : static_cast<size_t>(item)];
}

/// All that an integer dtype of up to 32 bits holds.
inline Range range_of(DType dtype) {
  const double count = power_of_two(static_cast<int>(8 * item_size(dtype)));
  return dtype == DType::UInt8 ? Range{0, count - 1} : Range{-count / 2, (count / 2) - 1};
}

/// The integers that a value of `steps` may become. A NaN becomes 0.
inline Range quantized(Range steps, double zero_point, Range limits) {
  if (std::isnan(steps.low)) return {0, 0};
  if (steps.low == -kInfinity && steps.high == kInfinity) return kAnyValue;
  const auto step = [&](double value) {
    return std::clamp(std::nearbyint(value) + zero_point, limits.low, limits.high);
  };
  return {step(steps.low), step(steps.high)};
}

/// The ranges of a fused layer, or of `_scaled_mm`.
Ranges layer_ranges(const QuantizedCall& call);

}  // namespace opmux::conformance
