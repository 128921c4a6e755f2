#include "rules/promotion.hpp"

#include <algorithm>

namespace opmux {
namespace {

int category_of(DType dtype) {
  if (is_integral(dtype)) return dtype == DType::Bool ? 0 : 1;
  return is_float(dtype) ? 2 : 3;
}

void widen(std::optional<DType>& so_far, DType dtype) {
  so_far = so_far ? promote_types(*so_far, dtype) : dtype;
}

std::optional<DType> outrank(std::optional<DType> higher, std::optional<DType> lower) {
  if (!higher || !lower) return higher ? higher : lower;
  if (category_of(*lower) <= category_of(*higher)) return higher;
  if (!is_float(*higher)) return lower;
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
  // Within a category, the enum goes from narrow to wide.
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (low == DType::UInt8 && high == DType::Int8) return DType::Int16;
  if (low == DType::Float16 && high == DType::BFloat16) return DType::Float32;
  if (low == DType::Float64 && high == DType::Complex64) return DType::Complex128;
  return high;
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
