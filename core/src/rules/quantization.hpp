// The dtypes and ranges that the ops of quantisation share.
#pragma once

#include <cstdint>
#include <opmux/sdk/quantized_schema.hpp>

#include "rules/terms.hpp"

namespace opmux {

/// What a model's values are before they are quantised.
inline constexpr DTypeSet kUnquantized =
    DTypeSet(DType::Float32) | DType::Float16 | DType::BFloat16;
inline constexpr DTypeSet kBytes = DTypeSet(DType::Int8) | DType::UInt8;
inline constexpr DTypeSet kQuantized = kBytes | DType::Int16 | DType::Int32;

inline void require_dtype(std::string_view name, DType dtype, DTypeSet allowed) {
  if (!allowed.contains(dtype))
    raise(ErrorKind::UnsupportedDType, name, " must be one of ", allowed, ", but is ", dtype);
}

struct QuantizedRange {
  int64_t low;
  int64_t high;

  /// All that the dtype holds.
  static QuantizedRange of(DType dtype) {
    require_dtype("the quantised dtype", dtype, kQuantized);
    const int64_t count = int64_t{1} << static_cast<unsigned>(8 * item_size(dtype));
    if (dtype == DType::UInt8) return {0, count - 1};
    return {-count / 2, (count / 2) - 1};
  }

  /// Throws unless the dtype holds all of it.
  QuantizedRange within(DType dtype) const {
    const QuantizedRange whole = of(dtype);
    require(low >= whole.low && low <= high && high <= whole.high, "the quantised range [", low,
            ", ", high, "] does not lie within that of ", dtype);
    return *this;
  }

  double steps() const { return static_cast<double>(high - low); }
  Term clamp(const Term& values) const { return values.apply<"aten::clamp">(low, high); }
};

/// Divides by multiplying with the reciprocal, as PyTorch does; the two round differently.
inline Term in_steps_of(const Term& values, const Term& scale) {
  return values * scale.apply<"aten::reciprocal">();
}

inline Term rounded(const Term& values) { return values.apply<"aten::round">(); }

/// The least and the greatest value along `dims`, widened to include 0.
inline std::pair<Term, Term> extremes_with_zero(const Term& values, IntList dims, bool keepdim) {
  return {values.amin(dims, keepdim).apply<"aten::clamp">(std::nullopt, 0),
          values.amax(dims, keepdim).apply<"aten::clamp">(0)};
}

}  // namespace opmux
