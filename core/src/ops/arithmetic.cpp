// Sums, products, quotients, remainders, powers and signs.
#include <opmux/sdk/dispatch.hpp>

#include "rules/elementwise.hpp"
#include "rules/parts.hpp"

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

/// The result's strides follow the minuend's first.
void check_difference(Check& call, int minuend, int subtrahend) {
  for (const int index : {0, 1}) {
    const bool is_bool = call.is_tensor(index) ? call.tensor(index).dtype() == DType::Bool
                                               : call.scalar(index).is_bool();
    require(!is_bool, call.name(index), " is bool, which cannot be subtracted; cast it first");
  }
  const DType dtype = promote(call, {0, 1});
  call.output_broadcast(dtype, {minuend, subtrahend});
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

void check_sub(Check& call) { check_difference(call, 0, 1); }

void check_rsub(Check& call) { check_difference(call, 1, 0); }

/// Multiplying float16 by 1e-9 or 1e5 can give a result that float16 holds.
void check_scaling_as(Check& call, DType dtype) {
  call.cast(0, dtype);
  call.cast_keeping_precision(1, dtype);
  call.output_broadcast(dtype, {0, 1});
}

void check_scaling(Check& call) {
  check_scaling_as(call, call.route_as(result_type(call, {0, 1})));
}

/// Without a mode the dtype is a float or complex, and with one it is real.
void check_rounded_division(Check& call) {
  DType dtype = result_type(call, {0, 1});
  if (call.has(2)) {
    const std::string_view mode = call.string(2);
    require(mode == "trunc" || mode == "floor",
            "rounding_mode must be None, 'trunc' or 'floor', not '", mode, "'");
    require(!is_complex(dtype), "a quotient of ", dtype, " cannot be rounded");
  } else if (is_integral(dtype)) {
    dtype = DType::Float32;
  }
  check_scaling_as(call, call.route_as(dtype));
}

void floor_divide(Parts& op) { op.forward<"aten::div.Tensor_mode">(op.arg(0), op.arg(1), "floor"); }

void check_divmod(Check& call) {
  check_binary(call);
  call.output_again(call.dtype());
}

void check_power_of_number(Check& call) {
  call.output_broadcast(promote(call, {0, 1}), {0, 1}).strides = {};
}

/// A kernel gets the exponent rounded to the dtype, and never a negative one for integers.
void check_fixed_power(Check& call) {
  const DType dtype = call.route_as(result_type(call, {0, 1}));
  const Scalar exponent = call.scalar(1);
  require(!is_integral(dtype) || exponent.to<int64_t>() >= 0, "cannot raise ", dtype,
          " to the negative power ", exponent, "; write the exponent as a float");
  if (dtype == DType::Float32) {
    call.set(1, exponent.to<float>());  // only here does PyTorch let it overflow
  } else {
    call.round_scalar(1, dtype);
  }
  call.cast(0, dtype);
  call.output_broadcast(dtype, {0});
}

void fixed_power(Parts& op) {
  const DType dtype = result_type(op, {0, 1});
  const opmux_value& base = op.arg(0);
  const Scalar exponent = op.scalar(1);
  if (dtype == DType::Bool) return op.forward<"aten::bitwise_or.Scalar">(base, exponent == 0);
  // Roots differ from powers at -0 and -inf. PyTorch takes them for every float but float16.
  if (dtype != DType::Float16) {
    if (exponent == 0.5) return op.forward<"aten::sqrt">(base);
    if (exponent == -0.5) return op.forward<"aten::rsqrt">(base);
  }
  if (exponent == 2 && op.is_tensor(0) && op.tensor(0).dtype() == dtype) {
    return op.forward<"aten::mul.Tensor">(base, base);
  }
  op.forward<"aten::pow.Tensor_Tensor">(base, exponent);
}

void check_abs(Check& call) { call.output_broadcast(real_dtype(promote(call, {0})), {0}); }

void define_sums(OpTable& ops) {
  ops.kernel("aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", kAllTypes,
             check_add)
      .elementwise()
      .out("out")
      .in_place();
  ops.scalar_form("aten::add.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
                  "aten::add.Tensor")
      .in_place();

  ops.kernel("aten::sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
             kAllTypes - kBool, check_sub)
      .elementwise()
      .out("out")
      .in_place();
  ops.scalar_form("aten::sub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
                  "aten::sub.Tensor")
      .in_place();

  ops.kernel("aten::rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
             kAllTypes - kBool, check_rsub)
      .elementwise();
  ops.scalar_form("aten::rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
                  "aten::rsub.Tensor");
}

void define_products(OpTable& ops) {
  ops.kernel("aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", kAllTypes, check_scaling)
      .elementwise()
      .out("out")
      .in_place();
  ops.scalar_form("aten::mul.Scalar(Tensor self, Scalar other) -> Tensor", "aten::mul.Tensor")
      .in_place();

  ops.kernel("aten::pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor", kNumbers,
             check_binary)
      .elementwise()
      .in_place("aten::pow_.Tensor");
  ops.scalar_form("aten::pow.Scalar(Scalar self, Tensor exponent) -> Tensor",
                  "aten::pow.Tensor_Tensor")
      .checked_by(check_power_of_number, kNumbers);
  ops.composite("aten::pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
                {"aten::pow.Tensor_Tensor"}, fixed_power)
      .checked_by(check_fixed_power, kReals)
      .elementwise()
      .in_place("aten::pow_.Scalar");
}

void define_quotients(OpTable& ops) {
  ops.kernel("aten::div.Tensor(Tensor self, Tensor other) -> Tensor", kFloats | kComplexes,
             check_scaling)
      .elementwise()
      .to_float()
      .out("out")
      .in_place();
  ops.scalar_form("aten::div.Scalar(Tensor self, Scalar other) -> Tensor", "aten::div.Tensor")
      .in_place();

  ops.kernel("aten::div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
             kAllTypes - kBool, check_rounded_division)
      .elementwise()
      .out("out_mode")
      .in_place();
  ops.scalar_form(
         "aten::div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor",
         "aten::div.Tensor_mode")
      .in_place();
  ops.composite("aten::floor_divide(Tensor self, Tensor other) -> Tensor",
                {"aten::div.Tensor_mode"}, floor_divide)
      .checked_by(check_scaling, kNumbers)
      .elementwise()
      .in_place("aten::floor_divide_.Tensor");

  for (const char* stem : {"aten::fmod", "aten::remainder"}) {
    ops.kernel(text(stem, ".Tensor(Tensor self, Tensor other) -> Tensor"), kNumbers, check_binary)
        .elementwise()
        .in_place();
    ops.scalar_form(text(stem, ".Scalar(Tensor self, Scalar other) -> Tensor"),
                    text(stem, ".Tensor"))
        .in_place();
  }
  ops.kernel("opmux::divmod(Tensor self, Tensor other) -> (Tensor quotient, Tensor remainder)",
             kNumbers, check_divmod)
      .elementwise();
}

void define_signs(OpTable& ops) {
  ops.kernel("aten::abs(Tensor self) -> Tensor", kAllTypes - kBool, check_abs)
      .elementwise()
      .in_place();
  ops.kernel("aten::neg(Tensor self) -> Tensor", kAllTypes - kBool, check_unary)
      .elementwise()
      .in_place();
  ops.kernel("aten::sign(Tensor self) -> Tensor", kReals, check_unary).elementwise().in_place();
  ops.kernel("aten::_conj_physical(Tensor self) -> Tensor", kAllTypes, check_unary).elementwise();
}

}  // namespace

void define_arithmetic(OpTable& ops) {
  define_sums(ops);
  define_products(ops);
  define_quotients(ops);
  define_signs(ops);
}

}  // namespace opmux
