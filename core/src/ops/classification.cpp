// Ops that ask what kind of number each element is, or choose by the answer: NaN, infinities, signs
// and closeness.
#include <limits>

#include "rules/elementwise.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

using schema::kOther;
using schema::kSelf;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A float's bits, as the integer of the same size.
Term bits_of(const Term& x) {
  const int64_t size = item_size(x->dtype());
  if (size == 2) return x.bits_as(DType::Int16);
  return x.bits_as(size == 4 ? DType::Int32 : DType::Int64);
}

Term has_sign_bit(const Term& x) { return (is_float(x->dtype()) ? bits_of(x) : x).lt(0); }

Term signbit(const Operands& operands) { return has_sign_bit(operands.exact(kSelf)); }

Term copysign(const Operands& operands) {
  const Term magnitude = operands.exact(kSelf).abs();
  return has_sign_bit(operands.exact(kOther)).select(-magnitude, magnitude);
}

/// A float's neighbours are those whose bits are one more and one less.
Term nextafter(const Operands& operands) {
  const Term from = operands.exact(kSelf);
  const Term to = operands.exact(kOther);
  // From a zero, the step starts at the zero that has the sign of `to`.
  const Term is_zero = from.eq(0);
  const Term bits = bits_of(is_zero.select(from.apply<"aten::copysign.Tensor">(to), from));
  const Term grows = is_zero | from.lt(to).eq(from.gt(0));
  const Term next = grows.select(bits + 1, bits - 1).bits_as(operands.dtype());
  return from.isnan().select(from, (from.eq(to) | to.isnan()).select(to, next));
}

Term isfinite(const Operands& operands) {
  const Term x = operands.exact(kSelf);
  return is_float(x->dtype()) ? x.abs().lt(kInfinity) : x.eq(x);
}

template <int Sign>
void is_infinity(Parts& call) {
  call.forward<"aten::eq.Tensor">(call.arg(kSelf), Sign * kInfinity);
}

constexpr Contract kNanToNumContract{
    .given =
        "self has the call's dtype, which is the output's. nan, posinf and neginf are not rounded, "
        "and may be None, which means 0, and the dtype's highest and lowest finite number."};

Term nan_to_num(const Operands& operands) {
  const schema::nan_to_num args{operands.call()};
  Term x = operands.exact(kSelf);
  if (is_integral(x->dtype())) return x;
  const double largest = dtype_info(x->dtype()).format.largest;
  Term result = x.eq(kInfinity).select(args.posinf.value_or(largest), x);
  result = x.eq(-kInfinity).select(args.neginf.value_or(-largest), result);
  return x.isnan().select(args.nan.value_or(0), result);
}

/// The rule of a binary op that does not promote.
void require_one_dtype(const Check& call) {
  const DType self = result_type(call, {kSelf});
  const DType other = result_type(call, {kOther});
  require(self == other, call.name(kSelf), " and ", call.name(kOther),
          " must have the same dtype, but are ", self, " and ", other);
}

constexpr Contract kIsCloseContract{
    .given =
        "self and other have the call's dtype, and broadcast to the output, which is bool. rtol "
        "and atol are not negative. As in PyTorch, each step of abs(self - other) <= atol + "
        "abs(rtol * other) is rounded to that dtype, or to float32 for integers."};

void check_isclose(Check& call) {
  const schema::isclose args{call};
  require_one_dtype(call);
  require(args.rtol >= 0 && args.atol >= 0, "rtol = ", args.rtol, " and atol = ", args.atol,
          " must not be negative");
  check_comparison(call);
}

Term isclose(const Operands& operands) {
  const schema::isclose args{operands.call()};
  const Term a = operands.exact(kSelf);
  const Term b = operands.exact(kOther);
  Term same = args.equal_nan ? a.eq(b) | (a.isnan() & b.isnan()) : a.eq(b);
  if (args.rtol == 0 && args.atol == 0) return same;
  const DType dtype = promote_to_float(a->dtype());
  const Term reference = b.to(dtype);
  const Term error = (a.to(dtype) - reference).abs();
  return same | (error.lt(kInfinity) & error.le((reference * args.rtol).abs() + args.atol));
}

void check_heaviside(Check& call) {
  require_one_dtype(call);
  check_binary(call);
}

Term heaviside(const Operands& operands) {
  const Term x = operands.exact(kSelf);
  return x.eq(0).select(operands.exact(kOther), x.gt(0).to(x->dtype()));
}

/// `Beats` is "aten::gt.Tensor" for fmax, and "aten::lt.Tensor" for fmin.
template <OpName Beats>
Term extreme_ignoring_nan(const Operands& operands) {
  const Term a = operands.exact(kSelf);
  const Term b = operands.exact(kOther);
  return (a.apply<Beats>(b) | b.isnan()).select(a, b);
}

void define_predicates(OpTable& ops) {
  const auto define = [&](std::string_view schema, Body body) -> OpDef& {
    return ops.composite(schema, {"aten::eq.Tensor"}, body)
        .checked_by(check_classification, kReals)
        .contract(kClassificationContract)
        .elementwise();
  };
  define("aten::isfinite(Tensor self) -> Tensor", computed_by<isfinite>).unnamed_out();
  define("aten::isposinf(Tensor self) -> Tensor", is_infinity<1>);
  define("aten::isneginf(Tensor self) -> Tensor", is_infinity<-1>);
  ops.composite("aten::signbit(Tensor self) -> Tensor", {"aten::lt.Tensor"}, computed_by<signbit>)
      .checked_by(check_classification, kReals)
      .contract(kClassificationContract)
      .elementwise();
  ops.composite(
         "aten::isclose(Tensor self, Tensor other, float rtol=1.0000000000000001e-05, float "
         "atol=1e-08, bool equal_nan=False) -> Tensor",
         {"aten::eq.Tensor"}, computed_by<isclose>)
      .checked_by(check_isclose, kAllTypes)
      .contract(kIsCloseContract)
      .elementwise()
      .unnamed_out();
}

void define_choices(OpTable& ops) {
  const auto define = [&](std::string_view schema, DTypeSet dtypes, Body body) -> OpDef& {
    return ops.composite(schema, {"aten::where.self"}, body)
        .checked_by(check_binary, dtypes)
        .contract(kBinaryContract)
        .elementwise();
  };
  define("aten::fmax(Tensor self, Tensor other) -> Tensor", kReals,
         computed_by<extreme_ignoring_nan<"aten::gt.Tensor">>);
  define("aten::fmin(Tensor self, Tensor other) -> Tensor", kReals,
         computed_by<extreme_ignoring_nan<"aten::lt.Tensor">>);
  define("aten::heaviside(Tensor self, Tensor values) -> Tensor", kReals, computed_by<heaviside>)
      .checked_by(check_heaviside, kReals)
      .in_place();
  define("aten::nextafter(Tensor self, Tensor other) -> Tensor", kFloats, computed_by<nextafter>)
      .in_place();
  define("aten::copysign.Tensor(Tensor self, Tensor other) -> Tensor", kFloats,
         computed_by<copysign>)
      .to_float()
      .out("out")
      .in_place();
  ops.composite("aten::copysign.Scalar(Tensor self, Scalar other) -> Tensor",
                {"aten::copysign.Tensor"}, same_as<"aten::copysign.Tensor", 2>)
      .to_float()
      .in_place()
      .dtypes = kFloats;
  ops.composite(
         "aten::nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) "
         "-> Tensor",
         {"aten::where.self"}, computed_by<nan_to_num>)
      .checked_by(check_unary, kReals)
      .contract(kNanToNumContract)
      .elementwise()
      .in_place();
}

}  // namespace

void define_classification(OpTable& ops) {
  define_predicates(ops);
  define_choices(ops);
}

}  // namespace opmux
