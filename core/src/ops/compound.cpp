// Elementwise arithmetic that takes a few simpler ops.
#include <cmath>
#include <numbers>

#include "rules/elementwise.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

using schema::kOther;
using schema::kSelf;

constexpr Contract kAddScaledContract{
    .given =
        "self, tensor1 and tensor2 are cast to the call's dtype, which is their promoted one, and "
        "broadcast to the output, which has that dtype. value is rounded to it too, or to float32 "
        "under a 16-bit dtype. Integers wrap around."};

void check_addcmul(Check& call) {
  using Args = schema::addcmul;
  const DType dtype = promote(call, {Args::kSelf, Args::kTensor1, Args::kTensor2});
  call.round_scalar(Args::kValue, compute_dtype(dtype));
  call.output_broadcast(dtype, {Args::kSelf, Args::kTensor1, Args::kTensor2});
}

void check_addcdiv(Check& call) {
  using Args = schema::addcdiv;
  require(!is_integral(result_type(call, {Args::kTensor1, Args::kTensor2})),
          "tensor1 and tensor2 are both integers; cast one of them to a float dtype");
  check_addcmul(call);
}

Term scaled_first_factor(const Operands& operands) {
  const Term factor = operands[schema::addcmul::kTensor1];
  const Scalar value = operands.number(schema::addcmul::kValue);
  return value == 1 ? factor : factor * value;
}

Term addcmul(const Operands& operands) {
  return operands[kSelf] + (scaled_first_factor(operands) * operands[schema::addcmul::kTensor2]);
}

Term addcdiv(const Operands& operands) {
  return operands[kSelf] + (scaled_first_factor(operands) / operands[schema::addcdiv::kTensor2]);
}

constexpr Contract kLerpContract{
    .given =
        "self and end have the call's dtype, and broadcast to the output, which has it too. A "
        "tensor weight is cast and broadcasts alike; a number is rounded to that dtype, or to "
        "float32 under a 16-bit one. A weight of 1 must give end exactly."};

void check_lerp_by_tensor(Check& call) {
  using Args = schema::lerp_Tensor;
  const auto dtype_of = [&](int index) { return result_type(call, {index}); };
  require(dtype_of(Args::kSelf) == dtype_of(Args::kEnd),
          "self and end must have the same dtype, but are ", dtype_of(Args::kSelf), " and ",
          dtype_of(Args::kEnd));
  const bool has_dims = call.is_tensor(Args::kWeight) && call.tensor(Args::kWeight).rank() > 0;
  require(!has_dims || dtype_of(Args::kWeight) == dtype_of(Args::kSelf), "weight must be ",
          dtype_of(Args::kSelf), " like self, or 0-dim, but is ", dtype_of(Args::kWeight));
  const DType dtype = call.route_as(dtype_of(Args::kSelf));
  for (const int index : {Args::kSelf, Args::kEnd, Args::kWeight}) call.cast(index, dtype);
  call.output_broadcast(dtype, {Args::kSelf, Args::kEnd, Args::kWeight});
}

void check_lerp_by_scalar(Check& call) {
  using Args = schema::lerp_Scalar;
  if (call.is_tensor(Args::kSelf) && call.is_tensor(Args::kEnd))
    call.same_dtype({Args::kSelf, Args::kEnd});
  check_binary(call);
  call.round_scalar(Args::kWeight, compute_dtype(call.dtype()));
}

// Both start from the nearer end, so that the weights 0 and 1 are exact.

Term lerp_by_tensor(const Operands& operands) {
  const Term start = operands[kSelf];
  const Term end = operands[schema::lerp_Tensor::kEnd];
  const Term weight = operands[schema::lerp_Tensor::kWeight];
  const Term is_near_start = weight.abs().lt(0.5);
  return is_near_start.select(start, end) +
         (is_near_start.select(weight, weight - 1) * (end - start));
}

Term lerp_by_scalar(const Operands& operands) {
  const Term start = operands[kSelf];
  const Term end = operands[schema::lerp_Scalar::kEnd];
  const auto weight = operands.number(schema::lerp_Scalar::kWeight).to<double>();
  if (std::abs(weight) < 0.5) return start + ((end - start) * weight);
  return end + ((end - start) * (weight - 1));
}

Term power_of_two(const Parts& call, const Term& exponent) {
  return {call, call.call<"aten::pow.Tensor_Tensor">(2.0, exponent.tensor())};
}

/// `Base2` chooses between logaddexp2 and logaddexp.
template <bool Base2>
Term logaddexp(const Operands& operands) {
  const Term a = operands[kSelf];
  const Term b = operands[kOther];
  // Equal infinities have no difference.
  const Term gap = -a.eq(b).select(0, a - b).abs();
  const Term ratio = Base2 ? power_of_two(operands.call(), gap) : gap.exp();
  const Term excess = ratio.log1p();
  return a.maximum(b) + (Base2 ? excess * std::numbers::log2e : excess);
}

Term xlogy(const Operands& operands) {
  const Term x = operands[kSelf];
  const Term y = operands[kOther];
  return (x.eq(0) & y.eq(y)).select(0, x * y.log());
}

Term sinc(const Operands& operands) {
  const Term angle = operands[kSelf] * std::numbers::pi;
  return angle.eq(0).select(1, angle.apply<"aten::sin">() / angle);
}

Term frac(const Operands& operands) {
  const Term x = operands.exact(kSelf);
  return x - x.apply<"aten::trunc">();
}

constexpr Contract kRoundContract{
    .given =
        "self has the call's dtype, which is the output's. As in PyTorch, an element is scaled by "
        "10 to the power of decimals, rounded to even, and scaled back, all in the computing "
        "type."};

Term round_to_decimals(const Operands& operands) {
  const auto decimals = operands.number(schema::round_decimals::kDecimals).to<double>();
  const double scale = std::pow(10.0, std::abs(decimals));
  const Term x = operands[kSelf];
  if (decimals == 0) return x.apply<"aten::round">();
  if (decimals < 0) return (x / scale).apply<"aten::round">() * scale;
  return (x * scale).apply<"aten::round">() / scale;
}

constexpr Contract kLdexpContract{
    .given =
        "self is cast to the call's dtype, which is the output's, and so is other unless it holds "
        "integers. Both broadcast to the output. For a float self and an integer other, the result "
        "is finite wherever it fits, even if the power of two does not."};

void check_ldexp(Check& call) {
  call.cast(kSelf, call.route_as(result_type(call, {kSelf, kOther})));
  const DType exponent = result_type(call, {kOther});
  call.cast(kOther, is_integral(exponent) ? exponent : call.dtype());
  call.output_broadcast(call.dtype(), {kSelf, kOther});
}

Term ldexp(const Operands& operands) {
  const Parts& call = operands.call();
  const Term x = operands[kSelf];
  const bool scales_exactly =
      is_float(result_type(call, {kSelf})) && is_integral(result_type(call, {kOther}));
  if (!scales_exactly) {
    // The power is not rounded to float16, so it should not overflow float32 either.
    const DType wide = operands.dtype() == DType::Float16 ? DType::Float64 : x->dtype();
    return x.to(wide) * power_of_two(call, operands.exact(kOther).to(wide));
  }
  // No third of this exponent overflows, and all of it takes any number out of range.
  const int limit = x->dtype() == DType::Float64 ? 3000 : 360;
  const Term whole(call, call.call<"aten::_to_copy">(call.arg(kOther), x->dtype()));
  const Term exponent = whole.apply<"aten::clamp">(-limit, limit);
  const Term third = (exponent / 3).apply<"aten::trunc">();
  const Term factor = power_of_two(call, third);
  return x * factor * factor * power_of_two(call, exponent - (third * 2));
}

/// Serves every overload.
void float_power(Parts& call) {
  using Args = schema::float_power_Tensor_Tensor;
  call.require_supported(result_type(call, {Args::kSelf, Args::kExponent}));
  const auto as_double = [&](int index) { return Term(call, index).to(DType::Float64).tensor(); };
  if (!call.is_tensor(Args::kExponent))
    return call.forward<"aten::pow.Tensor_Scalar">(as_double(kSelf), call.real(Args::kExponent));
  if (!call.is_tensor(kSelf))
    return call.forward<"aten::pow.Scalar">(call.real(kSelf), as_double(Args::kExponent));
  call.forward<"aten::pow.Tensor_Tensor">(as_double(kSelf), as_double(Args::kExponent));
}

void define_sums_of_products(OpTable& ops) {
  ops.composite(
         "aten::addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
         {"aten::mul.Tensor"}, computed_by<addcmul>)
      .checked_by(check_addcmul, kAllTypes - kBool)
      .contract(kAddScaledContract)
      .elementwise()
      .in_place();
  ops.composite(
         "aten::addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor",
         {"aten::div.Tensor"}, computed_by<addcdiv>)
      .checked_by(check_addcdiv, kFloats | kComplexes)
      .contract(kAddScaledContract)
      .elementwise()
      .in_place();
  ops.composite("aten::lerp.Scalar(Tensor self, Tensor end, Scalar weight) -> Tensor",
                {"aten::mul.Tensor"}, computed_by<lerp_by_scalar>)
      .checked_by(check_lerp_by_scalar, kFloats)
      .contract(kLerpContract)
      .elementwise()
      .in_place();
  ops.composite("aten::lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor",
                {"aten::mul.Tensor"}, computed_by<lerp_by_tensor>)
      .checked_by(check_lerp_by_tensor, kFloats)
      .contract(kLerpContract)
      .elementwise()
      .in_place();
}

void define_powers(OpTable& ops) {
  ops.composite("aten::square(Tensor self) -> Tensor", {"aten::mul.Tensor"},
                [](Parts& call) { call.forward<"aten::pow.Tensor_Scalar">(call.arg(kSelf), 2); })
      .elementwise()
      .in_place()
      .dtypes = kReals;
  ops.composite("aten::exp2(Tensor self) -> Tensor", {"aten::pow.Tensor_Tensor"},
                [](Parts& call) { call.forward<"aten::pow.Tensor_Tensor">(2.0, call.arg(kSelf)); })
      .checked_by(check_unary, kFloats)
      .contract(kUnaryContract)
      .elementwise()
      .to_float()
      .in_place();
  ops.composite("aten::ldexp.Tensor(Tensor self, Tensor other) -> Tensor",
                {"aten::pow.Tensor_Tensor"}, computed_by<ldexp>)
      .checked_by(check_ldexp, kFloats)
      .contract(kLdexpContract)
      .elementwise()
      .to_float()
      .out("out")
      .in_place("aten::ldexp_");
  ops.composite("aten::float_power.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor",
                {"aten::_to_copy"}, float_power)
      .dtypes = kReals;
  ops.composite("aten::float_power.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor",
                {"aten::_to_copy"}, float_power)
      .dtypes = kReals;
  ops.composite("aten::float_power.Scalar(Scalar self, Tensor exponent) -> Tensor",
                {"aten::_to_copy"}, float_power)
      .dtypes = kReals;
}

void define_logarithms(OpTable& ops) {
  const auto define = [&](std::string_view schema, const char* main_part, Body body) -> OpDef& {
    return ops.composite(schema, {main_part}, body)
        .checked_by(check_binary, kFloats)
        .contract(kBinaryContract)
        .elementwise();
  };
  define("aten::logaddexp(Tensor self, Tensor other) -> Tensor", "aten::log1p",
         computed_by<logaddexp<false>>);
  define("aten::logaddexp2(Tensor self, Tensor other) -> Tensor", "aten::log1p",
         computed_by<logaddexp<true>>);
  define("aten::xlogy.Tensor(Tensor self, Tensor other) -> Tensor", "aten::log", computed_by<xlogy>)
      .to_float()
      .out("OutTensor")
      .in_place();
  constexpr Body kXlogy = same_as<"aten::xlogy.Tensor", 2>;
  ops.composite("aten::xlogy.Scalar_Self(Scalar self, Tensor other) -> Tensor",
                {"aten::xlogy.Tensor"}, kXlogy)
      .to_float()
      .out("OutScalar_Self")
      .dtypes = kFloats;
  ops.composite("aten::xlogy.Scalar_Other(Tensor self, Scalar other) -> Tensor",
                {"aten::xlogy.Tensor"}, kXlogy)
      .to_float()
      .out("OutScalar_Other")
      .in_place()
      .dtypes = kFloats;
}

void define_unary(OpTable& ops) {
  const auto define = [&](std::string_view schema, const char* main_part, Body body) -> OpDef& {
    return ops.composite(schema, {main_part}, body)
        .checked_by(check_unary, kFloats)
        .contract(kUnaryContract)
        .elementwise();
  };
  define("aten::deg2rad(Tensor self) -> Tensor", "aten::mul.Tensor",
         [](Parts& call) {
           call.forward<"aten::mul.Tensor">(call.arg(kSelf), std::numbers::pi / 180);
         })
      .to_float()
      .in_place();
  define("aten::rad2deg(Tensor self) -> Tensor", "aten::mul.Tensor",
         [](Parts& call) {
           call.forward<"aten::mul.Tensor">(call.arg(kSelf), 180 / std::numbers::pi);
         })
      .to_float()
      .in_place();
  define("aten::sinc(Tensor self) -> Tensor", "aten::sin", computed_by<sinc>).to_float().in_place();
  define("aten::frac(Tensor self) -> Tensor", "aten::trunc", computed_by<frac>).in_place();
  ops.composite("aten::round.decimals(Tensor self, *, int decimals) -> Tensor", {"aten::round"},
                computed_by<round_to_decimals>)
      .checked_by(check_unary, kFloats)
      .contract(kRoundContract)
      .elementwise()
      .in_place();
}

}  // namespace

void define_compound(OpTable& ops) {
  define_sums_of_products(ops);
  define_powers(ops);
  define_logarithms(ops);
  define_unary(ops);
  ops.composite("aten::floor_divide.Scalar(Tensor self, Scalar other) -> Tensor",
                {"aten::floor_divide"}, same_as<"aten::floor_divide", 2>)
      .in_place()
      .dtypes = kNumbers;
}

}  // namespace opmux
