// Mathematical functions of one operand.
#include "rules/elementwise.hpp"

namespace opmux {
namespace {

void check_frexp(Check& call) {
  check_unary(call);
  call.output_again(DType::Int32);
}

}  // namespace

void define_math(OpTable& ops) {
  for (const char* name : {"exp", "tanh"}) {
    ops.kernel(text("aten::", name, "(Tensor self) -> Tensor"), kFloats, check_unary)
        .elementwise()
        .to_float()
        .in_place();
  }
  ops.kernel("aten::frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)", kFloats,
             check_frexp)
      .elementwise();
}

}  // namespace opmux
