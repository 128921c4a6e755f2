#include "rules/promotion.hpp"

#include <algorithm>

namespace opmux {
namespace {

constexpr DTypeCategory category_of(DType dtype) { return dtype_info(dtype).category; }

/// Whether `wide`, of the same category as `narrow` or complex, has all of its range and precision.
constexpr bool holds(const DTypeInfo& wide, const DTypeInfo& narrow) {
  if (narrow.category == DTypeCategory::Integer)
    return wide.dtype == narrow.dtype ||
           (wide.size > narrow.size && (wide.is_signed || !narrow.is_signed));
  return wide.format.exponent_bits >= narrow.format.exponent_bits &&
         wide.format.fraction_bits >= narrow.format.fraction_bits;
}

void widen(std::optional<DType>& so_far, DType dtype) {
  so_far = so_far ? promote_types(*so_far, dtype) : dtype;
}

std::optional<DType> outrank(std::optional<DType> higher, std::optional<DType> lower) {
  if (!higher || !lower) return higher ? higher : lower;
  if (category_of(*lower) <= category_of(*higher)) return higher;
  if (!is_float(*higher)) return promote_types(*higher, *lower);
  // A float meets a complex number: it keeps its own precision.
  if (kHalves.contains(*higher)) {
    raise(ErrorKind::UnsupportedDType, *higher,
          " and a complex number would give a complex32 dtype, which is not supported");
  }
  return promote_types(*higher, DType::Complex64);
}

}  // namespace

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (kFloat8s.contains(a) || kFloat8s.contains(b))
    raise(ErrorKind::UnsupportedDType, a, " and ", b, " have no common dtype; cast one of them");
  if (category_of(a) > category_of(b)) std::swap(a, b);
  // A bool takes on any dtype, and an integer any float's, however narrow.
  if (a == DType::Bool || (is_integral(a) && !is_integral(b))) return b;
  const DTypeInfo* smallest = nullptr;
  for (const DType dtype : kDTypes) {
    const DTypeInfo& candidate = dtype_info(dtype);
    if (candidate.category == category_of(b) && holds(candidate, dtype_info(a)) &&
        holds(candidate, dtype_info(b)) && (smallest == nullptr || candidate.size < smallest->size))
      smallest = &candidate;
  }
  if (smallest == nullptr)
    raise(ErrorKind::UnsupportedDType, "no dtype holds both ", a, " and ", b);
  return smallest->dtype;
}

bool can_cast(DType from, DType to) { return category_of(from) <= category_of(to); }

void Promotion::add_tensor(TensorView tensor) {
  if (tensor) widen(tensor.rank() > 0 ? with_dims_ : without_dims_, tensor.dtype());
}

void Promotion::add(const opmux_value& operand) {
  switch (operand.kind) {
    case OPMUX_VALUE_TENSOR:
      return add_tensor(operand.as.tensor);
    case OPMUX_VALUE_TENSOR_LIST:
      for (const TensorView item : sdk::Arguments(&operand, 1).tensors(0)) add_tensor(item);
      return;
    case OPMUX_VALUE_BOOL:
      return widen(numbers_, DType::Bool);
    case OPMUX_VALUE_INT:
      return widen(numbers_, DType::Int64);
    case OPMUX_VALUE_FLOAT:
      return widen(numbers_, DType::Float32);
    case OPMUX_VALUE_COMPLEX:
      return widen(numbers_, DType::Complex64);
    default:
      return;
  }
}

DType Promotion::result() const {
  const std::optional<DType> dtype = outrank(with_dims_, outrank(without_dims_, numbers_));
  if (!dtype) fail("needs at least one tensor");
  return *dtype;
}

DType promote_generally(const OpArguments& call, Positions operands) {
  Promotion promotion;
  for (const int index : operands) promotion.add(call.arg(index));
  return promotion.result();
}

}  // namespace opmux
