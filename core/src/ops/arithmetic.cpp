// Sums, products and quotients of two operands.
#include <opmux/sdk/dispatch.hpp>

#include "rules/elementwise.hpp"

namespace opmux {
namespace {

constexpr int kAlpha = 2;

void check_alpha(const Check& call, DType dtype) {
  const Scalar alpha = call.scalar(kAlpha);
  require(!alpha.is_bool() || dtype == DType::Bool, "alpha = ", alpha,
          " is a bool, but the operands are ", dtype);
  require(alpha.is_integral() || !is_integral(dtype), "alpha = ", alpha,
          " must be an integer, since the operands are ", dtype);
  require(!alpha.is_complex() || is_complex(dtype), "alpha = ", alpha,
          " is complex, but the operands are ", dtype);
}

void check_add(Check& call) {
  check_binary(call);
  check_alpha(call, call.dtype());
  call.round_scalar(kAlpha, call.dtype());
}

void check_subtraction(Check& call) {
  for (const int index : {0, 1}) {
    const bool is_bool = call.is_tensor(index) ? call.tensor(index).dtype() == DType::Bool
                                               : call.scalar(index).is_bool();
    require(!is_bool, call.name(index), " is bool, which cannot be subtracted; cast it first");
  }
  check_binary(call);
  const DType dtype = call.dtype();
  check_alpha(call, dtype);
  if (!is_integral(dtype)) return call.round_scalar(kAlpha, dtype);
  // PyTorch adds -alpha, so that is what must fit. Both negations wrap.
  const auto negate = [&] { call.set(kAlpha, 0 - call.scalar(kAlpha).to<std::uint64_t>()); };
  negate();
  call.round_scalar(kAlpha, dtype);
  negate();
  sdk::dispatch<kIntegers>(dtype,
                           [&]<class T>() { call.set(kAlpha, call.scalar(kAlpha).to<T>()); });
}

/// Multiplying float16 by 1e-9 or 1e5 can give a result that float16 holds.
void check_scaling(Check& call) {
  const DType dtype = call.route_as(result_type(call, {0, 1}));
  call.cast(0, dtype);
  call.cast_keeping_precision(1, dtype);
  call.output_broadcast(dtype, {0, 1});
}

void check_divmod(Check& call) {
  check_binary(call);
  call.output_again(call.dtype());
}

}  // namespace

void define_arithmetic(OpTable& ops) {
  ops.kernel("aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", kAllTypes,
             check_add)
      .elementwise()
      .out("out")
      .in_place();
  ops.scalar_form("aten::add.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
                  "aten::add.Tensor")
      .in_place();

  ops.kernel("aten::rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
             kAllTypes - kBool, check_subtraction)
      .elementwise();
  ops.scalar_form("aten::rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
                  "aten::rsub.Tensor");

  ops.kernel("aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", kAllTypes, check_scaling)
      .elementwise()
      .out("out")
      .in_place();
  ops.scalar_form("aten::mul.Scalar(Tensor self, Scalar other) -> Tensor", "aten::mul.Tensor")
      .in_place();

  ops.kernel("opmux::divmod(Tensor self, Tensor other) -> (Tensor quotient, Tensor remainder)",
             kNumbers, check_divmod)
      .elementwise();
}

}  // namespace opmux
