// Ops on the bits of integers, and on the truth of any numbers.
#include "rules/elementwise.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

constexpr DTypeSet kBits = kBool | kIntegers;

constexpr Contract kLogicalBinaryContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, before they are "
        "tested: that can round a 0-dim operand to 0. They broadcast to the output, which is "
        "bool."};

constexpr Contract kShiftContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, and broadcast "
        "to the output, which has that dtype. A count that is negative, or at least the dtype's "
        "width, shifts out every bit: the result is 0, or -1 for a right shift of a negative "
        "number."};

void define_bitwise_binary(OpTable& ops, const char* stem, const char* scalar_overload,
                           DTypeSet dtypes, const Contract& contract) {
  ops.kernel(text(stem, ".Tensor(Tensor self, Tensor other) -> Tensor"), dtypes, check_binary)
      .contract(contract)
      .elementwise()
      .in_place();
  ops.scalar_form(text(stem, ".", scalar_overload, "(Tensor self, Scalar other) -> Tensor"),
                  text(stem, ".Tensor"))
      .in_place();
}

}  // namespace

void define_bitwise(OpTable& ops) {
  for (const char* stem : {"aten::bitwise_and", "aten::bitwise_or", "aten::bitwise_xor"}) {
    define_bitwise_binary(ops, stem, "Scalar", kBits, kBinaryContract);
  }
  for (const char* stem : {"aten::bitwise_left_shift", "aten::bitwise_right_shift"}) {
    define_bitwise_binary(ops, stem, "Tensor_Scalar", kIntegers, kShiftContract);
  }
  ops.kernel("aten::bitwise_not(Tensor self) -> Tensor", kBits, check_unary)
      .contract(kUnaryContract)
      .elementwise()
      .in_place();
  ops.composite("aten::__and__.Tensor(Tensor self, Tensor other) -> Tensor",
                {"aten::bitwise_and.Tensor"}, same_as<"aten::bitwise_and.Tensor", 2>)
      .checked_by(check_binary, kBits)
      .contract(kBinaryContract)
      .elementwise()
      .unnamed_out()
      .in_place("aten::__iand__.Tensor");

  for (const char* stem : {"aten::logical_and", "aten::logical_or", "aten::logical_xor"}) {
    ops.kernel(text(stem, "(Tensor self, Tensor other) -> Tensor"), kReals, check_comparison)
        .contract(kLogicalBinaryContract)
        .elementwise()
        .in_place();
  }
  ops.kernel("aten::logical_not(Tensor self) -> Tensor", kReals, check_classification)
      .contract(kClassificationContract)
      .elementwise()
      .in_place();
}

}  // namespace opmux
