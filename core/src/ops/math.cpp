// The functions of a math library.
#include "rules/elementwise.hpp"

namespace opmux {
namespace {

void check_frexp(Check& call) {
  check_unary(call);
  call.output_again(DType::Int32);
}

/// Kernels get eps rounded to the dtype. A negative one, which None becomes, means no clamping.
void check_logit(Check& call) {
  check_unary(call);
  if (call.has(1)) {
    call.round_scalar(1, call.dtype());
  } else {
    call.set(1, -1.0);
  }
}

}  // namespace

void define_math(OpTable& ops) {
  for (const char* name : {"reciprocal", "sqrt", "rsqrt", "exp",   "expm1", "log",  "log2", "log10",
                           "log1p",      "sin",  "cos",   "tan",   "asin",  "acos", "atan", "sinh",
                           "cosh",       "tanh", "asinh", "acosh", "atanh", "erf"}) {
    ops.kernel(text("aten::", name, "(Tensor self) -> Tensor"), kFloats, check_unary)
        .elementwise()
        .to_float()
        .in_place();
  }
  for (const char* name : {"ceil", "floor", "round", "trunc"}) {
    ops.kernel(text("aten::", name, "(Tensor self) -> Tensor"), kNumbers, check_unary)
        .elementwise()
        .in_place();
  }
  ops.kernel("aten::atan2(Tensor self, Tensor other) -> Tensor", kFloats, check_binary)
      .elementwise()
      .to_float()
      .in_place();
  ops.kernel("aten::logit(Tensor self, float? eps=None) -> Tensor", kFloats, check_logit)
      .elementwise()
      .to_float()
      .in_place();
  ops.kernel("aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)", kFloats,
             check_frexp)
      .elementwise();
}

}  // namespace opmux
