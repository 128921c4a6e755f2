#include "rules/tensor_ops.hpp"

#include <algorithm>

#include "rules/promotion.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

namespace opmux {

Tensor TensorOps::input(int index) const {
  const DType dtype = result_type(call_, {index});
  call_.require_supported(dtype);
  return call_.is_tensor(index) ? call_.handle(index) : full({}, call_.scalar(index), dtype);
}

Tensor TensorOps::cast(const Tensor& x, DType dtype) const {
  return x.dtype() == dtype ? x : call_.call<"aten::_to_copy">(x, dtype);
}

Tensor TensorOps::laid_out(const Tensor& x, DType dtype, IntList strides) const {
  const bool fits = strides.empty() ? x.is_contiguous() : x.strides() == strides;
  return fits && x.dtype() == dtype ? x : copy(x, dtype, strides);
}

Tensor TensorOps::copy(const Tensor& x, DType dtype, IntList strides) const {
  Tensor result = call_.empty(x.sizes(), dtype, strides);
  copy_into(call_, result, x);
  return result;
}

Tensor TensorOps::copy_with_same_strides(const Tensor& x) const {
  const bool has_negative_stride =
      std::ranges::any_of(x.strides(), [](int64_t step) { return step < 0; });
  const bool keeps = !has_negative_stride && x.numel() > 0 && !overlaps_itself(x.raw());
  return copy(x, x.dtype(), keeps ? Dims(x.strides()) : strides_like(x.raw()));
}

Tensor TensorOps::along(const Tensor& vector, int64_t dim, int64_t rank) const {
  Dims sizes = Dims::filled(rank, 1);
  sizes[dim] = vector.numel();
  return reshape(vector, sizes);
}

Tensor TensorOps::reshape(const Tensor& x, IntList sizes) const {
  return call_.call<"aten::reshape">(x, sizes);
}

Tensor TensorOps::expand(const Tensor& x, IntList sizes) const {
  return call_.call<"aten::expand">(x, sizes);
}

Tensor TensorOps::permute(const Tensor& x, IntList dims) const {
  return call_.call<"aten::permute">(x, dims);
}

Tensor TensorOps::transpose(const Tensor& x, int64_t dim0, int64_t dim1) const {
  return call_.call<"aten::transpose.int">(x, dim0, dim1);
}

Tensor TensorOps::select(const Tensor& x, int64_t dim, int64_t index) const {
  return call_.call<"aten::select.int">(x, dim, index);
}

Tensor TensorOps::squeeze(const Tensor& x, int64_t dim) const {
  return call_.call<"aten::squeeze.dim">(x, dim);
}

Tensor TensorOps::unsqueeze(const Tensor& x, int64_t dim) const {
  return call_.call<"aten::unsqueeze">(x, dim);
}

Tensor TensorOps::arange(int64_t count, DType dtype) const {
  return call_.call<"aten::arange">(count, dtype);
}

Tensor TensorOps::full(IntList sizes, const Scalar& value, DType dtype) const {
  return call_.call<"aten::full">(sizes, value, dtype);
}

Tensor TensorOps::add(Operand a, Operand b) const {
  return call_.call<"aten::add.Tensor">(a.value, b.value);
}

Tensor TensorOps::sub(Operand a, Operand b) const {
  return call_.call<"aten::sub.Tensor">(a.value, b.value);
}

Tensor TensorOps::mul(Operand a, Operand b) const {
  return call_.call<"aten::mul.Tensor">(a.value, b.value);
}

Tensor TensorOps::div(Operand a, Operand b) const {
  return call_.call<"aten::div.Tensor">(a.value, b.value);
}

Tensor TensorOps::floor_divide(Operand a, Operand b) const {
  return call_.call<"aten::floor_divide">(a.value, b.value);
}

Tensor TensorOps::minimum(Operand a, Operand b) const {
  return call_.call<"aten::minimum">(a.value, b.value);
}

Tensor TensorOps::maximum(Operand a, Operand b) const {
  return call_.call<"aten::maximum">(a.value, b.value);
}

Tensor TensorOps::clamp(Operand x, Operand low, Operand high) const {
  return call_.call<"aten::clamp.Tensor">(x.value, low.value, high.value);
}

Tensor TensorOps::abs(Operand x) const { return call_.call<"aten::abs">(x.value); }

Tensor TensorOps::floor(Operand x) const { return call_.call<"aten::floor">(x.value); }

Tensor TensorOps::exp(Operand x) const { return call_.call<"aten::exp">(x.value); }

Tensor TensorOps::log1p(Operand x) const { return call_.call<"aten::log1p">(x.value); }

Tensor TensorOps::eq(Operand a, Operand b) const {
  return call_.call<"aten::eq.Tensor">(a.value, b.value);
}

Tensor TensorOps::ne(Operand a, Operand b) const {
  return call_.call<"aten::ne.Tensor">(a.value, b.value);
}

Tensor TensorOps::lt(Operand a, Operand b) const {
  return call_.call<"aten::lt.Tensor">(a.value, b.value);
}

Tensor TensorOps::le(Operand a, Operand b) const {
  return call_.call<"aten::le.Tensor">(a.value, b.value);
}

Tensor TensorOps::logical_and(Operand a, Operand b) const {
  return call_.call<"aten::logical_and">(a.value, b.value);
}

Tensor TensorOps::logical_or(Operand a, Operand b) const {
  return call_.call<"aten::logical_or">(a.value, b.value);
}

Tensor TensorOps::where(Operand condition, Operand a, Operand b) const {
  return call_.call<"aten::where.self">(condition.value, a.value, b.value);
}

Tensor TensorOps::sum(const Tensor& x, int64_t dim, bool keepdim) const {
  return call_.call<"aten::sum.dim_IntList">(x, IntList{dim}, keepdim);
}

Tensor TensorOps::amax(const Tensor& x, int64_t dim, bool keepdim) const {
  return call_.call<"aten::amax">(x, IntList{dim}, keepdim);
}

Tensor TensorOps::amin(const Tensor& x, int64_t dim, bool keepdim) const {
  return call_.call<"aten::amin">(x, IntList{dim}, keepdim);
}

Tensor TensorOps::gather(const Tensor& x, int64_t dim, const Tensor& index) const {
  return call_.call<"aten::gather">(x, dim, index);
}

Tensor TensorOps::cat(TensorList tensors, int64_t dim) const {
  return call_.call<"aten::cat">(tensors, dim);
}

void TensorOps::require_all(const Tensor& condition, std::string_view message) const {
  const Tensor holds = call_.call<"aten::all">(condition);
  require(call_.is_dry_run() || holds.at(0).to<bool>(), message);
}

}  // namespace opmux
