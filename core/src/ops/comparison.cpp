// Ops that compare their operands, or choose among them.
#include <limits>
#include <opmux/sdk/dispatch.hpp>

#include "rules/elementwise.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

/// Returns the upper or lower bound that clamps no element of `dtype`.
Scalar neutral_bound(DType dtype, bool upper) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return upper ? kInfinity : -kInfinity;
  Scalar bound = 0;
  sdk::dispatch<kBool | kIntegers>(dtype, [&]<class T>() {
    bound = upper ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
  });
  return bound;
}

constexpr Contract kClampContract{
    .given =
        "self is cast, and min and max are rounded, to the call's dtype, which is their promoted "
        "one and the output's. Neither bound is None: an infinity or the dtype's limit stands for "
        "a missing one. A NaN in any of the three gives NaN, and max wins if it is below min."};

void check_clamp(Check& call) {
  using Args = schema::clamp;
  require(call.has(Args::kMin) || call.has(Args::kMax), "needs min or max, but both are None");
  const DType dtype = call.route_as(result_type(call, {Args::kSelf, Args::kMin, Args::kMax}));
  call.cast(Args::kSelf, dtype);
  for (const int bound : {Args::kMin, Args::kMax}) {
    if (call.has(bound)) {
      call.round_scalar(bound, dtype);
    } else {
      call.set(bound, neutral_bound(dtype, bound == Args::kMax));
    }
  }
  call.output_broadcast(dtype, {Args::kSelf});
}

constexpr Contract kClampTensorContract{
    .given =
        "self, min and max are cast to the call's dtype, which is their promoted one, and "
        "broadcast to the output, which has that dtype. Neither bound is None: a 0-dim tensor of "
        "an infinity or the dtype's limit stands for a missing one. A NaN in any of the three "
        "gives NaN, and max wins if it is below min."};

void check_clamp_tensor(Check& call) {
  using Args = schema::clamp_Tensor;
  require(call.has(Args::kMin) || call.has(Args::kMax), "needs min or max, but both are None");
  const DType dtype = promote(call, {Args::kSelf, Args::kMin, Args::kMax});
  require(dtype != DType::Bool || !call.has(Args::kMin) || !call.has(Args::kMax),
          "bools take min or max, but not both");
  call.output_broadcast(dtype, {Args::kSelf, Args::kMin, Args::kMax});
  for (const int bound : {Args::kMin, Args::kMax}) {
    if (call.has(bound)) continue;
    call.set(bound, neutral_bound(dtype, bound == Args::kMax));
    call.cast(bound, dtype);
    call.broadcast(bound);
  }
}

template <OpName Clamp>
void clamp_max(Parts& call) {
  call.forward<Clamp>(call.arg(schema::kSelf), std::nullopt, call.arg(schema::clamp_max::kMax));
}

constexpr Contract kComparisonContract{
    .given =
        "self and other are cast to the call's dtype, which is their promoted one, and broadcast "
        "to the output, which is bool."};

void is_nan(Parts& call) {
  call.forward<"aten::ne.Tensor">(call.arg(schema::kSelf), call.arg(schema::kSelf));
}

constexpr Contract kWhereContract{
    .given =
        "condition is cast to bool, and self and other to the call's dtype, which is their "
        "promoted one and the output's. All three broadcast to the output."};

void check_where(Check& call) {
  using Args = schema::where_self;
  const DType condition = result_type(call, {Args::kCondition});
  require(condition == DType::Bool || condition == DType::UInt8,
          "condition must be bool or uint8, not ", condition);
  call.cast(Args::kCondition, DType::Bool);
  call.output_broadcast(promote(call, {Args::kSelf, Args::kOther}),
                        {Args::kCondition, Args::kSelf, Args::kOther});
}

/// A number must fit the dtype, except that it may overflow a 16-bit or 8-bit float, as in PyTorch.
void check_where_scalar(Check& call) {
  using Args = schema::where_self;
  const DType dtype = result_type(call, {Args::kSelf, Args::kOther});
  for (const int index : {Args::kSelf, Args::kOther}) {
    if (!call.is_tensor(index) && !(kHalves | kFloat8s).contains(dtype))
      call.round_scalar(index, dtype);
  }
  check_where(call);
}

constexpr Contract kMaskedFillContract{
    .given =
        "mask is bool, and value is rounded to self's dtype, which is the output's. self and mask "
        "broadcast to the output."};

void check_masked_fill(Check& call) {
  using Args = schema::masked_fill_Scalar;
  const DType mask = result_type(call, {Args::kMask});
  require(mask == DType::Bool, "mask must be bool, not ", mask);
  call.cast(Args::kMask, DType::Bool);
  const DType dtype = promote(call, {Args::kSelf});
  call.round_scalar(Args::kValue, dtype);
  call.output_broadcast(dtype, {Args::kSelf, Args::kMask}).strides = {};
}

void masked_fill_with_tensor(Parts& call) {
  const schema::masked_fill_Tensor args{call};
  call.forward<"aten::masked_fill.Scalar">(args.self, args.mask, number_in(call, args.kValue));
}

void define_relation(OpTable& ops, const char* stem, DTypeSet dtypes) {
  ops.kernel(text(stem, ".Tensor(Tensor self, Tensor other) -> Tensor"), dtypes, check_comparison)
      .contract(kComparisonContract)
      .elementwise()
      .in_place();
  ops.scalar_form(text(stem, ".Scalar(Tensor self, Scalar other) -> Tensor"), text(stem, ".Tensor"))
      .in_place();
}

void define_one_sided_clamps(OpTable& ops) {
  ops.composite("aten::clamp_min(Tensor self, Scalar min) -> Tensor", {"aten::clamp"},
                same_as<"aten::clamp", 2>)
      .elementwise()
      .in_place()
      .dtypes = kNumbers;
  ops.composite("aten::clamp_max(Tensor self, Scalar max) -> Tensor", {"aten::clamp"},
                clamp_max<"aten::clamp">)
      .elementwise()
      .in_place()
      .dtypes = kNumbers;
  ops.composite("aten::clamp_min.Tensor(Tensor self, Tensor min) -> Tensor", {"aten::clamp.Tensor"},
                same_as<"aten::clamp.Tensor", 2>)
      .in_place()
      .dtypes = kReals;
  ops.composite("aten::clamp_max.Tensor(Tensor self, Tensor max) -> Tensor", {"aten::clamp.Tensor"},
                clamp_max<"aten::clamp.Tensor">)
      .in_place()
      .dtypes = kReals;
}

}  // namespace

void define_comparison(OpTable& ops) {
  for (const char* stem : {"aten::eq", "aten::ne"}) define_relation(ops, stem, kAllTypes);
  for (const char* stem : {"aten::lt", "aten::le", "aten::gt", "aten::ge"}) {
    define_relation(ops, stem, kReals);
  }
  ops.kernel("aten::isinf(Tensor self) -> Tensor", kReals, check_classification)
      .contract(kClassificationContract)
      .elementwise();
  ops.composite("aten::isnan(Tensor self) -> Tensor", {"aten::ne.Tensor"}, is_nan)
      .checked_by(check_classification, kAllTypes)
      .contract(kClassificationContract)
      .elementwise();

  for (const char* stem : {"aten::maximum", "aten::minimum"}) {
    ops.kernel(text(stem, "(Tensor self, Tensor other) -> Tensor"), kReals, check_binary)
        .contract(kBinaryContract)
        .elementwise();
  }
  ops.composite("aten::min.other(Tensor self, Tensor other) -> Tensor", {"aten::minimum"},
                same_as<"aten::minimum", 2>)
      .checked_by(check_binary, kReals)
      .contract(kBinaryContract)
      .elementwise()
      .out("out");
  ops.kernel("aten::clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor", kNumbers,
             check_clamp)
      .contract(kClampContract)
      .elementwise()
      .in_place();
  ops.kernel("aten::clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
             kReals, check_clamp_tensor)
      .contract(kClampTensorContract)
      .elementwise()
      .in_place();

  define_one_sided_clamps(ops);

  ops.kernel("aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor", kEveryDType,
             check_where)
      .contract(kWhereContract)
      .elementwise();
  for (const char* schema :
       {"aten::where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor",
        "aten::where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor",
        "aten::where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor"}) {
    ops.scalar_form(schema, "aten::where.self")
        .checked_by(check_where_scalar, kEveryDType)
        .unnamed_out();
  }
  ops.kernel("aten::masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor",
             kAllTypes, check_masked_fill)
      .contract(kMaskedFillContract)
      .elementwise()
      .in_place();
  ops.composite("aten::masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor",
                {"aten::masked_fill.Scalar"}, masked_fill_with_tensor)
      .in_place();
}

}  // namespace opmux
