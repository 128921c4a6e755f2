// PyTorch's type promotion.
#pragma once

#include <optional>

#include "rules/check.hpp"

namespace opmux {

/// The smallest dtype that holds both.
DType promote_types(DType a, DType b);

/// Whether a result may be written to a tensor of dtype `to`: it must not drop a category, from
/// complex to real, float to integer, or integer to bool.
bool can_cast(DType from, DType to);

/// The dtype of a result that may have a fraction: float32 for integers and bools.
inline DType promote_to_float(DType dtype) { return is_integral(dtype) ? DType::Float32 : dtype; }

/// Finds the promoted dtype of several operands. A tensor with dims decides it before a 0-dim
/// tensor, and that before a number, unless the later one is of a higher category: int64 + 0.5 is
/// float32.
class Promotion {
 public:
  /// A tensor, a list of tensors, a number or None.
  void add(const opmux_value& operand);
  DType result() const;

 private:
  void add_tensor(TensorView tensor);

  std::optional<DType> with_dims_;
  std::optional<DType> without_dims_;
  std::optional<DType> numbers_;
};

DType promote_generally(const OpArguments& call, Positions operands);

/// The promoted dtype of the operands at these positions.
inline DType result_type(const OpArguments& call, Positions operands) {
  const int first = *operands.begin();
  if (!call.is_tensor(first)) return promote_generally(call, operands);
  const DType dtype = call.tensor(first).dtype();
  for (const int index : operands) {
    const int64_t kind = call.arg(index).kind;
    const bool changes_nothing = kind == OPMUX_VALUE_TENSOR
                                     ? call.tensor(index).dtype() == dtype
                                     : kind <= OPMUX_VALUE_FLOAT && is_float(dtype);
    if (!changes_nothing) return promote_generally(call, operands);
  }
  return dtype;
}

/// Routes the call by the operands' promoted dtype, casts them all to it, and returns it.
inline DType promote(Check& call, Positions operands) {
  const DType dtype = call.route_as(result_type(call, operands));
  for (const int index : operands) call.cast(index, dtype);
  return dtype;
}

}  // namespace opmux
