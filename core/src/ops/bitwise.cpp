// Ops on the bits of integers, and on the truth of any numbers.
#include "rules/elementwise.hpp"
#include "rules/parts.hpp"

namespace opmux {
namespace {

constexpr DTypeSet kBits = kBool | kIntegers;

/// The operands are promoted first, which can turn a 0-dim one to zero.
void check_connective(Check& call) {
  promote(call, {0, 1});
  call.output_broadcast(DType::Bool, {0, 1});
}

void check_logical_not(Check& call) {
  promote(call, {0});
  call.output_broadcast(DType::Bool, {0});
}

void operator_and(Parts& op) { op.forward<"aten::bitwise_and.Tensor">(op.arg(0), op.arg(1)); }

void define_on_bits(OpTable& ops, const char* stem, const char* scalar_overload, DTypeSet dtypes) {
  ops.kernel(text(stem, ".Tensor(Tensor self, Tensor other) -> Tensor"), dtypes, check_binary)
      .elementwise()
      .in_place();
  ops.scalar_form(text(stem, ".", scalar_overload, "(Tensor self, Scalar other) -> Tensor"),
                  text(stem, ".Tensor"))
      .in_place();
}

}  // namespace

void define_bitwise(OpTable& ops) {
  for (const char* stem : {"aten::bitwise_and", "aten::bitwise_or", "aten::bitwise_xor"}) {
    define_on_bits(ops, stem, "Scalar", kBits);
  }
  for (const char* stem : {"aten::bitwise_left_shift", "aten::bitwise_right_shift"}) {
    define_on_bits(ops, stem, "Tensor_Scalar", kIntegers);
  }
  ops.kernel("aten::bitwise_not(Tensor self) -> Tensor", kBits, check_unary)
      .elementwise()
      .in_place();
  ops.composite("aten::__and__.Tensor(Tensor self, Tensor other) -> Tensor",
                {"aten::bitwise_and.Tensor"}, operator_and)
      .checked_by(check_binary, kBits)
      .elementwise()
      .unnamed_out()
      .in_place("aten::__iand__.Tensor");

  for (const char* stem : {"aten::logical_and", "aten::logical_or", "aten::logical_xor"}) {
    ops.kernel(text(stem, "(Tensor self, Tensor other) -> Tensor"), kReals, check_connective)
        .elementwise()
        .in_place();
  }
  ops.kernel("aten::logical_not(Tensor self) -> Tensor", kReals, check_logical_not)
      .elementwise()
      .in_place();
}

}  // namespace opmux
