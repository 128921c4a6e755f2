// The epilogue of a convolution or a linear layer that is an expression of its result and of other
// tensors.
#pragma once

#include <array>
#include <opmux/sdk/expression.hpp>
#include <opmux/sdk/fusion_schema.hpp>
#include <string_view>

#include "rules/parts.hpp"
#include "tensor/layout.hpp"

namespace opmux {

/// The layer's output must have been added.
template <class Args>
void check_expression_epilogue(Check& call, const Args& args) {
  const sdk::Expression expression(call.dtype(), args.others, args.expression);
  for (const sdk::Expression::Step& step : expression.steps()) {
    require(step.function != sdk::Expression::Function::Cast, "the expression casts to ",
            step.dtype, ", but an epilogue has no casts; call opmux::elementwise after the layer");
  }
  const IntList shape = call.outputs()[0].sizes;
  int64_t number = 0;
  for (const TensorView other : args.others) {
    ++number;
    require(other.dtype() == call.dtype(), "x", number, " must have the layer's dtype ",
            call.dtype(), ", but is ", other.dtype());
    require(broadcasts_to(other.sizes(), shape), "cannot broadcast x", number, " of shape ",
            other.sizes(), " to the layer's result of shape ", shape);
    if (other.sizes() != shape) call.broadcast(args.kOthers);
  }
}

/// Ends a body whose layer gave `result`. It writes to the caller's out if there is one, and
/// otherwise over `result`.
inline void finish_with_expression(Parts& call, const Tensor& result, TensorViews others,
                                   std::string_view expression) {
  std::array<Tensor, sdk::Expression::kMaxInputs> tensors{result};
  size_t count = 1;
  for (const TensorView other : others) tensors[count++] = TensorImpl::handle(other);
  const TensorList inputs(tensors.data(), count);
  if (call.destination().given) return call.forward<"opmux::elementwise">(inputs, expression);
  call.call_into<"opmux::elementwise">(result, inputs, expression);
  call.result(result);
}

}  // namespace opmux
