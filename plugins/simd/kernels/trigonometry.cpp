// Trigonometric functions, their inverses, and powers. All need fused multiply-adds for their
// accuracy, so an instruction set without them has none of these kernels.
#include <array>
#include <cmath>
#include <numbers>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/trigonometry.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "elementwise/functions-inl.hpp"
#include "elementwise/map-inl.hpp"
#include "math/exponentials-inl.hpp"
#include "math/logarithms-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

#if HWY_NATIVE_FMA

constexpr MapTuning kCommon{.cost = 22};
constexpr MapTuning kPower{.cost = 56, .unroll = 2};

/// Pi is the sum of three parts.
template <class D>
HWY_INLINE std::array<hn::Vec<D>, 3> parts_of_pi(D d) {
  return {splat(d, std::numbers::pi), splat(d, -0x1.777a5cp-24, 0x1.1a62633145c07p-53),
          splat(d, -0x1.ee59dap-49, -0x1.f1976b7ed8fbcp-109)};
}

/// Larger angles go to the C library.
template <class D, class V>
HWY_INLINE hn::Mask<D> is_moderate(D d, V magnitude) {
  return hn::Lt(magnitude, splat(d, 0x1p16, 0x1p30));
}

/// sin(a - n pi), for a difference that is within a little more than pi / 2.
template <class D, class V>
HWY_INLINE V sin_of_rest(D d, V a, V n) {
  static constexpr std::array kSingle{2.60478942e-06F, -0.000198091773F, 0.00833306089F,
                                      -0.166666597F};
  static constexpr std::array kDouble{2.7205773560730344e-15, -7.642935733261484e-13,
                                      1.6058937604074584e-10, -2.5052106831847558e-08,
                                      2.7557319210699956e-06, -0.0001984126984120673,
                                      0.008333333333333188,   -0.16666666666666666};
  const auto pi = parts_of_pi(d);
  const V r = hn::NegMulAdd(n, pi[2], hn::NegMulAdd(n, pi[1], hn::NegMulAdd(n, pi[0], a)));
  const V z = r * r;
  // Rounding could take a peak past 1.
  return hn::Clamp(hn::MulAdd(r * z, polynomial(d, z, kSingle, kDouble), r), splat(d, -1),
                   splat(d, 1));
}

/// Within 2.5 ULP.
struct Sin : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    const V a = hn::Abs(x);
    const auto n = Nearest<D>::to(a, std::numbers::inv_pi);
    const V sign = hn::Xor(hn::Xor(x, a), n.sign_if_odd());
    return {hn::Xor(sin_of_rest(d, a, n.value()), sign), is_moderate(d, a)};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return lane_by_lane(d, [](auto angle) { return std::sin(angle); }, x);
  }
};

/// Within 2.5 ULP.
struct Cos : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    const V a = hn::Abs(x);
    const V half = splat(d, 0.5);
    const auto n = Nearest<D>::to(hn::MulAdd(a, splat(d, std::numbers::inv_pi), half));
    return {hn::Xor(sin_of_rest(d, a, n.value() - half), n.sign_if_odd()), is_moderate(d, a)};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return lane_by_lane(d, [](auto angle) { return std::cos(angle); }, x);
  }
};

/// Within 2.5 ULP. Only for float32.
struct Tan : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    static constexpr std::array kFit{0.00451113796F, -0.000179683149F, 0.0110445861F, 0.0212031584F,
                                     0.0540749021F,  0.133325338F,     0.333333522F};
    const V a = hn::Abs(x);
    const auto quarters = Nearest<D>::to(a, 2 * std::numbers::inv_pi);
    const V n = quarters.value() * splat(d, 0.5);
    const auto pi = parts_of_pi(d);
    const V rough = hn::NegMulAdd(n, pi[0], a);
    const V second = n * pi[1];
    const V r = rough - second;
    const V lost = hn::NegMulAdd(n, pi[2], ((rough - r) - second) - hn::MulSub(n, pi[1], second));
    const V z = r * r;
    const V tangent = r + hn::MulAdd(r * z, polynomial(d, z, kFit), hn::MulAdd(lost, z, lost));
    const V result =
        hn::IfThenElse(hn::IsNegative(quarters.sign_if_odd()), splat(d, -1) / tangent, tangent);
    return {hn::Xor(result, hn::Xor(x, a)), is_moderate(d, a)};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return lane_by_lane(d, [](auto angle) { return std::tan(angle); }, x);
  }
};

/// Highway's, which takes an x of -0 for 0.
template <class D, class V>
HWY_INLINE V atan2(D d, V y, V x) {
  const V on_axis =
      hn::CopySign(hn::IfThenElseZero(hn::IsNegative(x), splat(d, std::numbers::pi)), y);
  const V zero = hn::Zero(d);
  return hn::IfThenElse(hn::And(hn::Eq(x, zero), hn::Eq(y, zero)), on_axis, hn::Atan2(d, y, x));
}

/// exp(y log(x)), with the logarithm and the product each held as a sum of two numbers. Within 2
/// ULP.
struct Pow : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x, V y) {
    const V one = splat(d, 1);
    const auto [mantissa, exponent] = split_near_one(d, x);
    const V f = mantissa - one;
    const V sum = mantissa + one;
    const V inverse = one / sum;
    const V s = f * inverse;
    const V twice = s + s;
    // f - s (f + 2) is what the quotient lost, and f - 2 s is exact.
    const V s_lost = hn::NegMulAdd(s, f, f - twice) * inverse;
    const V z = s * s;
    const V series =
        hn::MulAdd(s * z, log_series(d, z), hn::MulAdd(z, s_lost + s_lost, s_lost + s_lost));
    const V log_high = hn::MulAdd(exponent, log2_head(d), twice);
    const V log_low = hn::MulAdd(exponent, log2_tail(d),
                                 series + (hn::MulSub(exponent, log2_head(d), log_high) + twice));

    const V product = y * (log_high + log_low);
    const auto n = Nearest<D>::to(product, std::numbers::log2e);
    const V r = hn::MulSub(y, log_high, n.value() * log2_head(d)) +
                hn::MulSub(y, log_low, n.value() * log2_tail(d));
    // The series' own rounding errors grow with its share of the product.
    const auto in_range = hn::And(has_normal_exp(d, product), hn::Lt(hn::Abs(y * s), splat(d, 12)));
    return {n.scale(exp_near_zero(d, r)), hn::And(is_positive_normal(d, x), in_range)};
  }

  /// Negative bases and zeros are common enough to stay in vectors.
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x, V y) {
    const V zero = hn::Zero(d);
    const FastResult<D> magnitude = fast_path(d, hn::Abs(x), y);
    const auto vanishes = hn::And(hn::Eq(x, zero), hn::Gt(y, zero));
    const auto whole = hn::Eq(hn::Trunc(y), y);
    const V halved = y * splat(d, 0.5);
    const auto odd = hn::AndNot(hn::Eq(hn::Trunc(halved), halved), whole);
    V result = hn::IfThenZeroElse(vanishes, magnitude.value);
    result = hn::IfThenElse(odd, hn::CopySign(result, x), result);
    result = hn::IfThenElse(hn::AndNot(whole, hn::Lt(x, zero)), hn::NaN(d), result);
    const auto valid = hn::Or(magnitude.valid, vanishes);
    if (hn::AllTrue(d, valid)) return result;
    return hn::IfThenElse(valid, result,
                          lane_by_lane(d, [](auto a, auto b) { return std::pow(a, b); }, x, y));
  }
};

void pow(const Call& call) {
  const schema::pow_Tensor_Tensor args{call};
  const TensorView exponents = args.exponent;
  double exponent = 0;
  if (exponents.numel() == 1)
    call.convert(&exponent, DType::Float64, 1, exponents.data(), exponents.dtype(), 1, 1);
  const auto by_products = [&](auto functor) HWY_ATTR {
    map_each<kFloats, 1, MapTuning{.unroll = 2, .halves = true}>(call, functor);
  };
  if (exponent == 2) return by_products([](auto, auto x) HWY_ATTR { return x * x; });
  if (exponent == 3) return by_products([](auto, auto x) HWY_ATTR { return x * x * x; });
  if (exponent == -1) return by_products([](auto d, auto x) HWY_ATTR { return splat(d, 1) / x; });
  if (exponent == -2)
    return by_products([](auto d, auto x) HWY_ATTR { return splat(d, 1) / x / x; });
  map_each<kFloats, 2, kPower>(call, Pow{});
}

void register_trigonometry(Registry& registry) {
  constexpr MapTuning kOccasional{.cost = 32, .unroll = 2};
  add_elementwise<kFloats, 1, kCommon>(registry, "aten::sin", Sin{});
  add_elementwise<kFloats, 1, kCommon>(registry, "aten::cos", Cos{});
  add_elementwise<kFloats - DType::Float64, 1, kOccasional>(registry, "aten::tan", Tan{});
  // Highway's are right for every input, within 3 ULP.
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::asin",
                                           [](auto d, auto x) HWY_ATTR { return hn::Asin(d, x); });
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::acos",
                                           [](auto d, auto x) HWY_ATTR { return hn::Acos(d, x); });
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::atan",
                                           [](auto d, auto x) HWY_ATTR { return hn::Atan(d, x); });
  add_elementwise<kFloats, 2, kOccasional>(
      registry, "aten::atan2", [](auto d, auto y, auto x) HWY_ATTR { return atan2(d, y, x); });
  registry.add("aten::pow.Tensor_Tensor", kFloats, kTakesAnything, pow);
}

#else

void register_trigonometry(Registry& /*registry*/) {}

#endif

}  // namespace

ElementwiseKernel trigonometry_kernel([[maybe_unused]] Expression::Function function,
                                      [[maybe_unused]] DType computed) {
#if HWY_NATIVE_FMA
  using Function = Expression::Function;
  if (function == Function::Sin) return float_kernel<1, kCommon, Sin>(computed);
  if (function == Function::Cos) return float_kernel<1, kCommon, Cos>(computed);
  if (function == Function::Pow) return float_kernel<2, kPower, Pow>(computed);
#endif
  return {};
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(trigonometry)
#endif
