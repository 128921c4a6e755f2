// Sums, products, quotients, remainders, powers and signs.
#include <opmux/sdk/dispatch.hpp>

#include "rules/elementwise.hpp"
#include "rules/parts.hpp"

namespace opmux {
namespace {

/// add, sub and rsub have it in the same place.
constexpr int kAlpha = schema::add_Tensor::kAlpha;

void check_alpha(const Check& call, DType dtype) {
  const Scalar alpha = call.scalar(kAlpha);
  require(!alpha.is_bool() || dtype == DType::Bool, "alpha = ", alpha,
          " is a bool, but the operands are ", dtype);
  require(alpha.is_integral() || !is_integral(dtype), "alpha = ", alpha,
          " must be an integer, since the operands are ", dtype);
  require(!alpha.is_complex() || is_complex(dtype), "alpha = ", alpha,
          " is complex, but the operands are ", dtype);
}

constexpr Contract kAddContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, and broadcast "
        "to the output, which has that dtype. alpha is rounded to it too. Integers wrap around, "
        "and bools add as a logical or."};

void check_add(Check& call) {
  check_binary(call);
  check_alpha(call, call.dtype());
  call.round_scalar(kAlpha, call.dtype());
}

/// The output's strides follow the minuend's before the subtrahend's, as in PyTorch.
void check_difference(Check& call, int minuend, int subtrahend) {
  for (const int index : {schema::kSelf, schema::kOther}) {
    const bool is_bool = call.is_tensor(index) ? call.tensor(index).dtype() == DType::Bool
                                               : call.scalar(index).is_bool();
    require(!is_bool, call.name(index), " is bool, which cannot be subtracted; cast it first");
  }
  const DType dtype = promote(call, {schema::kSelf, schema::kOther});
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

constexpr Contract kSubContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, and broadcast "
        "to the output, which has that dtype. alpha is rounded to it too, and is not negated. "
        "Integers wrap around."};

void check_sub(Check& call) { check_difference(call, schema::kSelf, schema::kOther); }

void check_rsub(Check& call) { check_difference(call, schema::kOther, schema::kSelf); }

/// A scalar `other` keeps float32's precision: float16 cannot hold 1e-9 or 1e5, but may hold the
/// product.
void output_mul_or_div(Check& call, DType dtype) {
  call.cast(schema::kSelf, dtype);
  call.cast_keeping_precision(schema::kOther, dtype);
  call.output_broadcast(dtype, {schema::kSelf, schema::kOther});
}

constexpr Contract kMulOrDivContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, and broadcast "
        "to the output, which has that dtype. Under a 16-bit dtype, an other of one element may be "
        "float32 instead, and must not be rounded first. Integer products wrap around."};

void check_mul_or_div(Check& call) {
  output_mul_or_div(call, call.route_as(result_type(call, {schema::kSelf, schema::kOther})));
}

constexpr Contract kDivModeContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, and broadcast "
        "to the output, which has that dtype. Under a 16-bit dtype, an other of one element may be "
        "float32 instead, and must not be rounded first. rounding_mode is None, and the dtype a "
        "float or complex one, or it is 'trunc' or 'floor', and the dtype real. The lowest integer "
        "divided by -1 wraps around.",
    .must_check = "For an integer dtype, no element of other may be 0."};

void check_div_mode(Check& call) {
  const schema::div_Tensor_mode args{call};
  DType dtype = result_type(call, {args.kSelf, args.kOther});
  if (args.rounding_mode) {
    const std::string_view mode = *args.rounding_mode;
    require(mode == "trunc" || mode == "floor",
            "rounding_mode must be None, 'trunc' or 'floor', not '", mode, "'");
    require(!is_complex(dtype), "a quotient of ", dtype, " cannot be rounded");
  } else if (is_integral(dtype)) {
    dtype = DType::Float32;
  }
  output_mul_or_div(call, call.route_as(dtype));
}

constexpr Contract kFloorDivideContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, and broadcast "
        "to the output, which has that dtype. Under a 16-bit dtype, an other of one element may be "
        "float32 instead, and must not be rounded first. The quotient rounds towards minus "
        "infinity, and the lowest integer divided by -1 wraps around.",
    .must_check = "For an integer dtype, no element of other may be 0."};

void floor_divide(Parts& call) {
  call.forward<"aten::div.Tensor_mode">(call.arg(schema::kSelf), call.arg(schema::kOther), "floor");
}

constexpr Contract kRemainderContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, and broadcast "
        "to the output, which has that dtype. The remainder of the lowest integer by -1 is 0.",
    .must_check = "For an integer dtype, no element of other may be 0."};

constexpr Contract kDivmodContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, and broadcast "
        "to both outputs, which have that dtype. quotient is that of floor_divide, and remainder "
        "that of the op remainder, with the sign of other.",
    .must_check = "For an integer dtype, no element of other may be 0."};

void check_divmod(Check& call) {
  check_binary(call);
  call.output_again(call.dtype());
}

constexpr Contract kPowContract{
    .given =
        "self and exponent are cast to the call's dtype, which is their promoted one, and "
        "broadcast to the output, which has that dtype. Integers wrap around, and an integer to a "
        "negative power is 0, unless it is 1 or -1."};

void check_pow_of_scalar(Check& call) {
  using Args = schema::pow_Tensor_Tensor;
  call.output_broadcast(promote(call, {Args::kSelf, Args::kExponent}),
                        {Args::kSelf, Args::kExponent})
      .strides = {};
}

constexpr Contract kPowByScalarContract{
    .given =
        "self is cast, and exponent rounded, to the call's dtype, which is their promoted one and "
        "the output's. For an integer dtype, exponent is not negative. Except in float16, an "
        "exponent of 0.5 or -0.5 means sqrt or rsqrt, which differ from pow at -0 and at minus "
        "infinity."};

void check_pow_by_scalar(Check& call) {
  const schema::pow_Tensor_Scalar args{call};
  const DType dtype = call.route_as(result_type(call, {args.kSelf, args.kExponent}));
  require(!is_integral(dtype) || args.exponent.to<int64_t>() >= 0, "cannot raise ", dtype,
          " to the negative power ", args.exponent, "; write the exponent as a float");
  if (dtype == DType::Float32) {
    call.set(args.kExponent, args.exponent.to<float>());  // only here does PyTorch let it overflow
  } else {
    call.round_scalar(args.kExponent, dtype);
  }
  call.cast(args.kSelf, dtype);
  call.output_broadcast(dtype, {args.kSelf});
}

void pow_by_scalar(Parts& call) {
  const schema::pow_Tensor_Scalar args{call};
  const DType dtype = result_type(call, {args.kSelf, args.kExponent});
  const opmux_value& base = call.arg(args.kSelf);
  if (dtype == DType::Bool)
    return call.forward<"aten::bitwise_or.Scalar">(base, args.exponent == 0);
  // Roots differ from powers at -0 and -inf. PyTorch takes them for every float but float16.
  if (dtype != DType::Float16) {
    if (args.exponent == 0.5) return call.forward<"aten::sqrt">(base);
    if (args.exponent == -0.5) return call.forward<"aten::rsqrt">(base);
  }
  if (args.exponent == 2 && call.is_tensor(args.kSelf) &&
      call.tensor(args.kSelf).dtype() == dtype) {
    return call.forward<"aten::mul.Tensor">(base, base);
  }
  call.forward<"aten::pow.Tensor_Tensor">(base, args.exponent);
}

constexpr Contract kAbsContract{
    .given =
        "The output has self's shape and dtype, or for a complex self the dtype of its parts. The "
        "lowest integer wraps around to itself."};

void define_sums(OpTable& ops) {
  ops.kernel("aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", kAllTypes,
             check_add)
      .contract(kAddContract)
      .elementwise()
      .out("out")
      .in_place();
  ops.scalar_form("aten::add.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
                  "aten::add.Tensor")
      .in_place();

  ops.kernel("aten::sub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
             kAllTypes - kBool, check_sub)
      .contract(kSubContract)
      .elementwise()
      .out("out")
      .in_place();
  ops.scalar_form("aten::sub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
                  "aten::sub.Tensor")
      .in_place();

  ops.kernel("aten::rsub.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor",
             kAllTypes - kBool, check_rsub)
      .contract(kSubContract)
      .elementwise();
  ops.scalar_form("aten::rsub.Scalar(Tensor self, Scalar other, Scalar alpha=1) -> Tensor",
                  "aten::rsub.Tensor");
}

void define_products(OpTable& ops) {
  ops.kernel("aten::mul.Tensor(Tensor self, Tensor other) -> Tensor", kAllTypes, check_mul_or_div)
      .contract(kMulOrDivContract)
      .elementwise()
      .out("out")
      .in_place();
  ops.scalar_form("aten::mul.Scalar(Tensor self, Scalar other) -> Tensor", "aten::mul.Tensor")
      .in_place();

  ops.kernel("aten::pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor", kNumbers,
             check_binary)
      .contract(kPowContract)
      .elementwise()
      .in_place("aten::pow_.Tensor");
  ops.scalar_form("aten::pow.Scalar(Scalar self, Tensor exponent) -> Tensor",
                  "aten::pow.Tensor_Tensor")
      .checked_by(check_pow_of_scalar, kNumbers);
  ops.composite("aten::pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
                {"aten::pow.Tensor_Tensor"}, pow_by_scalar)
      .checked_by(check_pow_by_scalar, kReals)
      .contract(kPowByScalarContract)
      .elementwise()
      .in_place("aten::pow_.Scalar");
}

void define_quotients(OpTable& ops) {
  ops.kernel("aten::div.Tensor(Tensor self, Tensor other) -> Tensor", kFloats | kComplexes,
             check_mul_or_div)
      .contract(kMulOrDivContract)
      .elementwise()
      .to_float()
      .out("out")
      .in_place();
  ops.scalar_form("aten::div.Scalar(Tensor self, Scalar other) -> Tensor", "aten::div.Tensor")
      .in_place();

  ops.kernel("aten::div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
             kAllTypes - kBool, check_div_mode)
      .contract(kDivModeContract)
      .elementwise()
      .out("out_mode")
      .in_place();
  ops.scalar_form(
         "aten::div.Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode) -> Tensor",
         "aten::div.Tensor_mode")
      .in_place();
  ops.composite("aten::floor_divide(Tensor self, Tensor other) -> Tensor",
                {"aten::div.Tensor_mode"}, floor_divide)
      .checked_by(check_mul_or_div, kNumbers)
      .contract(kFloorDivideContract)
      .elementwise()
      .in_place("aten::floor_divide_.Tensor");

  for (const char* stem : {"aten::fmod", "aten::remainder"}) {
    ops.kernel(text(stem, ".Tensor(Tensor self, Tensor other) -> Tensor"), kNumbers, check_binary)
        .contract(kRemainderContract)
        .elementwise()
        .in_place();
    ops.scalar_form(text(stem, ".Scalar(Tensor self, Scalar other) -> Tensor"),
                    text(stem, ".Tensor"))
        .in_place();
  }
  ops.kernel("opmux::divmod(Tensor self, Tensor other) -> (Tensor quotient, Tensor remainder)",
             kNumbers, check_divmod)
      .contract(kDivmodContract)
      .elementwise();
}

void define_signs(OpTable& ops) {
  ops.kernel("aten::abs(Tensor self) -> Tensor", kAllTypes - kBool, check_real_valued)
      .contract(kAbsContract)
      .elementwise()
      .in_place();
  ops.kernel("aten::neg(Tensor self) -> Tensor", kAllTypes - kBool, check_unary)
      .contract(kUnaryContract)
      .elementwise()
      .in_place();
  ops.kernel("aten::sign(Tensor self) -> Tensor", kReals, check_unary)
      .contract(kUnaryContract)
      .elementwise()
      .in_place();
  ops.kernel("aten::_conj_physical(Tensor self) -> Tensor", kAllTypes, check_unary)
      .contract(kUnaryContract)
      .elementwise();
}

}  // namespace

void define_arithmetic(OpTable& ops) {
  define_sums(ops);
  define_products(ops);
  define_quotients(ops);
  define_signs(ops);
}

}  // namespace opmux
