// Elementwise arithmetic that takes a few simpler ops.
#include <cmath>
#include <numbers>
#include <opmux/sdk/schema.hpp>

#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {
namespace {

/// A library function's error, and one rounding before and after it.
constexpr double kUlps = 6;

double addcmul_tolerance(const Element& e) {
  using Args = schema::addcmul;
  return 4 * e.term(e.operand(Args::kValue) * e.operand(Args::kTensor1), e.operand(Args::kTensor2));
}

/// What a complex quotient is for a divisor of 0 depends on the formula.
double addcdiv_tolerance(const Element& e) {
  using Args = schema::addcdiv;
  const double divisor = e.operand(Args::kTensor2);
  if (divisor == 0 && is_complex(e.call().dtype)) return kInfinity;
  return 8 * e.term(e.operand(Args::kValue) * e.operand(Args::kTensor1), 1 / divisor);
}

double lerp_tolerance(const Element& e) {
  using Args = schema::lerp_Tensor;
  return 2 * e.term(e.operand(Args::kSelf) + e.operand(Args::kEnd), 1 + e.operand(Args::kWeight));
}

/// The angle is rounded before its sine is taken, and may overflow.
double sinc_tolerance(const Element& e) {
  return std::isinf(e.term(e.operand(schema::kSelf), std::numbers::pi)) ? kInfinity : 4;
}

/// The power of a float exponent may leave the dtype's range on its own.
double ldexp_tolerance(const Element& e) {
  const double exponent = e.operand(schema::kOther);
  return std::isfinite(exponent) && exponent > 126 ? kInfinity : 0;
}

void register_sums_of_products(OpDatabase& ops) {
  add_brief(ops, "addcmul", within(1, per_element(addcmul_tolerance)).with_wide_scalars(),
            {"T[5, 1], T[7], uint8[5, 7], value=3"}, {"T[2], T[3], T[2]"});
  add_brief(ops, "addcdiv", within(1, per_element(addcdiv_tolerance)).with_wide_scalars(),
            {"T[5, 1], uint8[7], T[5, 7], value=0.3"}, {"T[2], int32[2], int32[2]"});
  const Accuracy lerp = within(1, per_element(lerp_tolerance)).with_wide_scalars();
  add_brief(ops, "lerp.Tensor", lerp, {"T[5, 7], T[7], T[5, 1]:[0, 1]"}, {"T[2], T[2], int32[2]"});
  add_brief(ops, "lerp.Scalar", lerp, {"T[5, 7], T[7], 0.9"}, {"T[2], int32[2], 0.5"})
      .keywords([](DType) -> Keywords { return {{"weight", 0.3}}; });
}

void register_powers(OpDatabase& ops) {
  add_brief(ops, "square", within(1));
  add_brief(ops, "exp2", within(4));
  add_brief(ops, "ldexp.Tensor", within(kUlps, per_element(ldexp_tolerance)),
            {"T[5, 7], int32[7]"});
  add_brief(ops, "float_power.Tensor_Tensor", within(4), {"T[5, 7]:[0, 9], T[7]"});
  add_brief(ops, "float_power.Tensor_Scalar", within(4), {"T[5, 7], 3"});
  add_brief(ops, "float_power.Scalar", within(4), {"3, T[5, 7]"});
}

}  // namespace

void register_compound(OpDatabase& ops) {
  register_sums_of_products(ops);
  register_powers(ops);
  // The logarithm that is added to the larger operand is at most 1, and may cancel it.
  for (const char* op : {"logaddexp", "logaddexp2"})
    add_brief(ops, op, within(1, per_element([](const Element&) { return 8.0; })), {},
              {"int32[2], int32[2]"});
  add_brief(ops, "xlogy.Tensor", within(kUlps)).domain({0, 9});
  add_brief(ops, "xlogy.Scalar_Self", within(kUlps), {"0, T[19]", "2.5, T[19]:[0, 9]"});
  add_brief(ops, "xlogy.Scalar_Other", within(kUlps), {"T[19], 0", "T[19], 2.5"});
  for (const char* op : {"deg2rad", "rad2deg"}) add_brief(ops, op, within(2));
  add_brief(ops, "sinc", within(kUlps, per_element(sinc_tolerance)));
  add_brief(ops, "frac", exact().any_zero_sign(), {}, {"int32[2]"});
  add_brief(ops, "round.decimals", exact(), {"T[19]:[-900, 900], decimals=-1", "T[19], decimals=0"},
            {"int32[2], decimals=1"})
      .keywords([](DType) -> Keywords { return {{"decimals", 2}}; });
  add_brief(ops, "floor_divide.Scalar", exact(), {"T[5, 7], 2"}, {"int32[2], 0"});
}

}  // namespace opmux::conformance
