// The functions of a math library.
#include "rules/elementwise.hpp"

namespace opmux {
namespace {

constexpr Contract kFrexpContract{.given =
                                      "mantissa has self's dtype, and exponent is int32. Both have "
                                      "self's shape. The exponent of an infinity or a NaN is 0."};

void check_frexp(Check& call) {
  check_unary(call);
  call.output_again(DType::Int32);
}

constexpr Contract kLogitContract{
    .given =
        "self is cast to the call's dtype, which is the output's. eps is rounded to that dtype and "
        "is never None: a negative eps, which None becomes, means no clamping. The upper bound, 1 "
        "- eps, is to be rounded to the dtype too."};

void check_logit(Check& call) {
  const schema::logit args{call};
  check_unary(call);
  if (args.eps) {
    call.round_scalar(args.kEps, call.dtype());
  } else {
    call.set(args.kEps, -1.0);
  }
}

}  // namespace

void define_math(OpTable& ops) {
  for (const char* name : {"reciprocal", "sqrt", "rsqrt", "exp",   "expm1", "log",  "log2", "log10",
                           "log1p",      "sin",  "cos",   "tan",   "asin",  "acos", "atan", "sinh",
                           "cosh",       "tanh", "asinh", "acosh", "atanh", "erf"}) {
    ops.kernel(text("aten::", name, "(Tensor self) -> Tensor"), kFloats, check_unary)
        .contract(kUnaryContract)
        .elementwise()
        .to_float()
        .in_place();
  }
  for (const char* name : {"ceil", "floor", "round", "trunc"}) {
    ops.kernel(text("aten::", name, "(Tensor self) -> Tensor"), kNumbers, check_unary)
        .contract(kUnaryContract)
        .elementwise()
        .in_place();
  }
  ops.kernel("aten::atan2(Tensor self, Tensor other) -> Tensor", kFloats, check_binary)
      .contract(kBinaryContract)
      .elementwise()
      .to_float()
      .in_place();
  ops.kernel("aten::logit(Tensor self, float? eps=None) -> Tensor", kFloats, check_logit)
      .contract(kLogitContract)
      .elementwise()
      .to_float()
      .in_place();
  ops.kernel("aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)", kFloats,
             check_frexp)
      .contract(kFrexpContract)
      .elementwise();
}

}  // namespace opmux
