// The exponential, and functions made of it. They are right for every input, where Highway's own
// are only within a stated range. Bounds are in units in the last place (ULP), here and in the
// kernels: the worst of a dense sweep against a wider type, rounded up.
#if defined(OPMUX_SIMD_MATH_EXPONENTIALS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_MATH_EXPONENTIALS
#undef OPMUX_SIMD_MATH_EXPONENTIALS
#else
#define OPMUX_SIMD_MATH_EXPONENTIALS
#endif

#include <hwy/contrib/math/math-inl.h>

#include <array>
#include <numbers>

#include "math/basics-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// The nearest integer n to a number. Adding a large constant rounds it, and leaves n in the lowest
/// bits of the sum.
template <class D>
struct Nearest {
  hn::Vec<D> shifted;

  static HWY_INLINE hn::Vec<D> shifter() {
    return splat(D(), 1.5 * hwy::MantissaEnd<hn::TFromD<D>>());
  }
  static HWY_INLINE Nearest to(hn::Vec<D> x) { return {x + shifter()}; }
  static HWY_INLINE Nearest to(hn::Vec<D> x, double factor) {
    return {hn::MulAdd(x, splat(D(), factor), shifter())};
  }

  HWY_INLINE hn::Vec<D> value() const { return shifted - shifter(); }

  /// x 2^n, where that and x are normal numbers.
  HWY_INLINE hn::Vec<D> scale(hn::Vec<D> x) const {
    const hn::RebindToUnsigned<D> d_bits;
    constexpr int kBits = hwy::MantissaBits<hn::TFromD<D>>();
    return hn::BitCast(D(),
                       hn::BitCast(d_bits, x) + hn::ShiftLeft<kBits>(hn::BitCast(d_bits, shifted)));
  }

  /// The sign bit, where n is odd.
  HWY_INLINE hn::Vec<D> sign_if_odd() const {
    constexpr int kBits = (8 * sizeof(hn::TFromD<D>)) - 1;
    return hn::BitCast(D(), hn::ShiftLeft<kBits>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted)));
  }
};

/// log(2) is the sum of these. The head is short enough for its product with an exponent to be
/// exact.
template <class D>
HWY_INLINE hn::Vec<D> log2_head(D d) {
  return splat(d, 0x1.62e4p-1, 0x1.62e42feep-1);  // NOLINT(modernize-use-std-numbers): cut short
}
template <class D>
HWY_INLINE hn::Vec<D> log2_tail(D d) {
  return splat(d, 1.42860682030941723212e-6, 1.90821492927058770002e-10);
}

/// x - n log(2).
template <class D, class V>
HWY_INLINE V minus_log2_times(D d, V n, V x) {
  return hn::NegMulAdd(n, log2_tail(d), hn::NegMulAdd(n, log2_head(d), x));
}

/// (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2. This and the other fits are minimax ones.
template <class D, class V>
HWY_INLINE V exp_curvature(D d, V r) {
  static constexpr std::array kSingle{0.00139460445F, 0.00836636499F, 0.0416662879F, 0.16666545F,
                                      0.5F};
  static constexpr std::array kDouble{2.0924209921171946e-09,
                                      2.5108676928714567e-08,
                                      2.7557243667634196e-07,
                                      2.7557245324122922e-06,
                                      2.4801587359240762e-05,
                                      0.00019841269884916487,
                                      0.00138888888888677,
                                      0.008333333333322163,
                                      0.0416666666666667,
                                      0.16666666666666677,
                                      0.5};
  return polynomial(d, r, kSingle, kDouble);
}

template <class D, class V>
HWY_INLINE V exp_near_zero(D d, V r) {
  return hn::MulAdd(hn::MulAdd(exp_curvature(d, r), r, splat(d, 1)), r, splat(d, 1));
}

/// Where exp(x) and exp(-x) are both normal numbers.
template <class D, class V>
HWY_INLINE hn::Mask<D> has_normal_exp(D d, V x) {
  return hn::Lt(hn::Abs(x), splat(d, 87, 708));
}

template <class D, class V>
HWY_INLINE V exp_in_normal_range(D d, V x) {
  const auto n = Nearest<D>::to(x, std::numbers::log2e);
  return n.scale(exp_near_zero(d, minus_log2_times(d, n.value(), x)));
}

/// `factor` exp(x) for every x, where the factor is 1 or a half. The exponent is first moved 64
/// towards 0, and a product then overflows or underflows as it should.
template <class D, class V>
HWY_INLINE V exp_in_any_range(D d, V x, double factor = 1) {
  const auto negative = hn::Lt(x, hn::Zero(d));
  const auto detour = Nearest<D>::to(hn::IfThenElse(negative, splat(d, 64), splat(d, -64)));
  const V moved = hn::IfThenElse(hn::Lt(hn::Abs(x), splat(d, 105, 746)),
                                 detour.scale(exp_in_normal_range(d, x)),
                                 hn::IfThenZeroElse(negative, x + hn::Inf(d)));
  return moved * hn::IfThenElse(negative, splat(d, factor * 0x1p-64), splat(d, factor * 0x1p64));
}

/// Within 1.5 ULP.
struct ExpFunction : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    return {exp_in_normal_range(d, x), has_normal_exp(d, x)};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return exp_in_any_range(d, x);
  }
};

template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  const V result = exp_in_normal_range(d, x);
  // For an element in the normal range, the slow path gives the same bits.
  return HWY_LIKELY(hn::AllTrue(d, has_normal_exp(d, x))) ? result : exp_in_any_range(d, x);
}

/// exp(x) - 1 in the normal range; -0 gives 0. `Saturates` is for callers that flatten out as |x|
/// grows, and so can do with log(2) in one part.
template <bool Saturates = false, class D, class V>
HWY_INLINE V expm1_in_normal_range(D d, V x) {
  const auto n = Nearest<D>::to(x, std::numbers::log2e);
  const V r = Saturates ? hn::NegMulAdd(n.value(), splat(d, std::numbers::ln2), x)
                        : minus_log2_times(d, n.value(), x);
  const V power = n.scale(splat(d, 1));
  return hn::MulAdd(power, hn::MulAdd(r * r, exp_curvature(d, r), r), power - splat(d, 1));
}

/// Within 2.5 ULP.
struct Expm1Function : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    return {hn::Or(expm1_in_normal_range(d, x), hn::And(x, hn::SignBit(d))), has_normal_exp(d, x)};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return exp_in_any_range(d, x) - splat(d, 1);
  }
};

/// Within 3 ULP.
template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  const V a = no_more_than(splat(d, 10, 20), hn::Abs(x));
  const V grown = expm1_in_normal_range<true>(d, a + a);
  return hn::CopySignToAbs(grown / (grown + splat(d, 2)), x);
}

/// The standard normal distribution's mass beyond a >= 0. In float32 it is 2^(a p(a) - 1), within
/// 1.2e-7 absolutely; in float64, exp(-a^2 / 2) r p(8 r - 1) with r = 1 / (4 + a), within 3e-16.
template <class D, class V>
HWY_INLINE V normal_tail(D d, V a) {
  const V one = splat(d, 1);
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    static constexpr std::array kSlope{8.85850386e-06F, -5.76989623e-05F, -0.000406969804F,
                                       0.00736310193F,  -0.0526665822F,   -0.459164321F,
                                       -1.15110886F};
    static constexpr std::array kPowerOfTwo{
        0.0013264739F, 0.00967151299F, 0.0555073358F,
        0.240222424F,  0.693147004F,   1.0F};  // NOLINT(modernize-use-std-numbers): a fit
    const V exponent = hn::MulSub(a, polynomial(d, a, kSlope), one);
    const auto n = Nearest<D>::to(exponent);
    return hn::IfThenElseZero(hn::Lt(a, splat(d, 5.6)),
                              n.scale(polynomial(d, exponent - n.value(), kPowerOfTwo)));
  } else {
    static constexpr std::array kFit{
        1.4936484299217156e-10,  -1.6858482205263574e-09, 4.1774812276946178e-10,
        1.6051942655298343e-08,  -1.7419124555583983e-08, -7.8746944624480433e-08,
        1.5916439307503219e-07,  2.6468456167355413e-07,  -1.0242368981436704e-06,
        -6.2491416841384662e-07, 5.9212894217233374e-06,  7.1458025938356836e-07,
        -3.5144988131462926e-05, -1.9076685133735648e-06, 0.00023109498674851625,
        0.00013334420755154789,  -0.0016308184627789643,  -0.003479692356450779,
        0.0075401889669966232,   0.060396574890348081,    0.18652185795965176,
        0.38713740074222691,     0.60789664197189208,     0.7552851304157514};
    const V r = one / (a + splat(d, 4));
    const V fit = polynomial(d, hn::MulSub(r, splat(d, 8), one), kFit);
    return hn::IfThenElseZero(hn::Lt(a, splat(d, 37)),
                              exp_in_normal_range(d, a * a * splat(d, -0.5)) * (r * fit));
  }
}

/// The standard normal distribution function. It does not keep a NaN: GELU's other factor does.
template <class D, class V>
HWY_INLINE V normal_cdf(D d, V x) {
  const V tail = normal_tail(d, hn::Abs(x));
  return hn::IfNegativeThenElse(x, tail, splat(d, 1) - tail);
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
