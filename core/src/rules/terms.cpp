#include "rules/terms.hpp"

#include <algorithm>

#include "rules/operands.hpp"
#include "rules/views.hpp"
#include "tensor/layout.hpp"

namespace opmux {

Term Term::to(DType dtype) const {
  return dtype == tensor_.dtype() ? *this : apply<"aten::_to_copy">(dtype);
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
