#include "rules/terms.hpp"

#include <algorithm>

#include "rules/operands.hpp"
#include "rules/promotion.hpp"
#include "rules/restride.hpp"
#include "rules/views.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

namespace opmux {

Term Term::to(DType dtype) const {
  return dtype == tensor_.dtype() ? *this : apply<"aten::_to_copy">(dtype);
}

Term Term::copy(DType dtype, IntList strides) const {
  Tensor result = call_->empty(tensor_.sizes(), dtype, strides);
  copy_into(*call_, result, tensor_);
  return {*call_, std::move(result)};
}

Term Term::laid_out(DType dtype, IntList strides) const {
  const bool fits = strides.empty() ? tensor_.is_contiguous() : tensor_.strides() == strides;
  return fits && tensor_.dtype() == dtype ? *this : copy(dtype, strides);
}

Term Term::copy_with_same_strides() const {
  const TensorView x = tensor_.raw();
  const bool has_negative_stride =
      std::ranges::any_of(x.strides(), [](int64_t step) { return step < 0; });
  const bool keeps = !has_negative_stride && x.numel() > 0 && !overlaps_itself(x);
  return copy(x.dtype(), keeps ? Dims(x.strides()) : strides_like(x));
}

Term Term::along(int64_t dim, int64_t rank) const {
  Dims sizes = Dims::filled(rank, 1);
  sizes[dim] = tensor_.numel();
  return reshape(sizes);
}

Term checked_input(const Parts& call, int index) {
  const DType dtype = result_type(call, {index});
  call.require_supported(dtype);
  return call.is_tensor(index) ? Term(call, index) : full(call, {}, call.scalar(index), dtype);
}

Term arange(const Parts& call, int64_t count, DType dtype) {
  return {call, call.call<"aten::arange">(count, dtype)};
}

Term full(const Parts& call, IntList sizes, const Scalar& value, DType dtype) {
  return {call, call.call<"aten::full">(sizes, value, dtype)};
}

Term cat(const Term& first, const Term& second, int64_t dim) {
  const Parts& call = first.call();
  return {call, call.call<"aten::cat">(TensorList{first.tensor(), second.tensor()}, dim)};
}

Term narrowed(const Term& x, int64_t dim, int64_t start, int64_t length) {
  return {x.call(), narrowed(x.tensor(), dim, start, length)};
}

void require_all(const Term& condition, std::string_view message) {
  const Term holds = condition.apply<"aten::all">();
  require(condition.call().is_dry_run() || holds->at(0).to<bool>(), message);
}

Operands::Operands(const Parts& call) : call_(call), check_(call.op(), values_.data()) {
  // The rule rewrites the arguments, so it gets a copy of them.
  std::copy_n(&call.arg(0), call.op().schema.parameters.size(), values_.begin());
  call.op().rule(check_);
}

Term Operands::exact(int index) const {
  if (call_.is_tensor(index)) return Term(call_, index).to(dtype());
  Tensor number = call_.call<"aten::_to_copy">(call_.arg(index), dtype());
  return {call_, std::move(number)};
}

Tensor Operands::empty_output() const {
  const OutputSpec& output = check_.outputs()[0];
  return call_.empty(output.sizes, output.dtype, output.strides);
}

Tensor Operands::output_of(const Term& result) const {
  const OutputSpec& output = check_.outputs()[0];
  const Dims strides = output.strides.empty() ? dense_strides(output.sizes) : Dims(output.strides);
  bool fits = result->dtype() == output.dtype && result->sizes() == output.sizes &&
              strides == result->strides() && result->out_kind() == OutKind::Unbounded;
  const Storage* storage = TensorImpl::of(result->raw()).storage;
  for_each_tensor(&call_.arg(0), call_.op().tensor_mask, [&](int, TensorView argument) {
    fits = fits && TensorImpl::of(argument).storage != storage;
  });
  if (fits) return result.tensor();
  const Tensor copy = empty_output();
  call_.call_into<"aten::_to_copy">(copy, views::expanded(result->raw(), output.sizes),
                                    output.dtype);
  return copy;
}

Scalar number_in(const Parts& call, int index) {
  if (!call.is_tensor(index)) return call.scalar(index);
  call.require_rank(index, 0);
  return call.is_dry_run() ? Scalar(0) : call.handle(index).at(0);
}

}  // namespace opmux
