// Math functions that are right for every input. Highway's own are only within a stated range.
#if defined(OPMUX_SIMD_FUNCTIONS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_FUNCTIONS
#undef OPMUX_SIMD_FUNCTIONS
#else
#define OPMUX_SIMD_FUNCTIONS
#endif

#include <hwy/contrib/math/math-inl.h>

#include <array>
#include <numbers>

#include "loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// The rough cost of one of these, in simple operations.
inline constexpr int64_t kFunctionCost = 6;

/// `result`, except that a NaN in `x` stays.
template <class V>
HWY_INLINE V keeping_nan(V x, V result) {
  return hn::IfThenElse(hn::IsNaN(x), x, result);
}

/// Coefficients from the highest power down.
template <class D, class V, class T, size_t N>
HWY_INLINE V polynomial(D d, V x, const std::array<T, N>& coefficients) {
  V sum = hn::Set(d, coefficients[0]);
  HWY_UNROLL(32)
  for (size_t i = 1; i < N; ++i) sum = hn::MulAdd(sum, x, hn::Set(d, coefficients[i]));
  return sum;
}

/// Where the result is a normal number: 2^n exp(r) with |r| <= log(2) / 2, where exp(r) is a
/// Chebyshev fit. Half the work of Highway's, since 2^n can simply be added to the exponent.
template <class D, class V>
HWY_INLINE V exp_in_normal_range(D d, V x) {
  using T = hn::TFromD<D>;
  const hn::RebindToUnsigned<D> d_bits;
  // Adding this leaves the nearest whole number in the lowest bits.
  const V shifter = hn::Set(d, T{1.5} * hwy::MantissaEnd<T>());
  const V shifted = hn::MulAdd(x, hn::Set(d, std::numbers::log2e_v<T>), shifter);
  const V n = hn::Sub(shifted, shifter);
  // The head of log(2) is short enough for its product with n to be exact.
  // NOLINTNEXTLINE(modernize-use-std-numbers)
  constexpr double kHead = sizeof(T) == 4 ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  constexpr double kTail = sizeof(T) == 4 ? 1.42860682030941723212e-6 : 1.90821492927058770002e-10;
  const V r = hn::NegMulAdd(n, hn::Set(d, static_cast<T>(kTail)),
                            hn::NegMulAdd(n, hn::Set(d, static_cast<T>(kHead)), x));
  V fit;
  if constexpr (sizeof(T) == 4) {
    static constexpr std::array kFit{0.00139262508F, 0.00836323288F, 0.0416665542F, 0.166665767F,
                                     0.5F,           1.0F,           1.0F};
    fit = polynomial(d, r, kFit);
  } else {
    static constexpr std::array kFit{2.5100472505694996e-08,
                                     2.7620201591031547e-07,
                                     2.7557268276905696e-06,
                                     2.4801521057868204e-05,
                                     0.00019841269863171557,
                                     0.0013888888917367081,
                                     0.008333333333330039,
                                     0.041666666666623824,
                                     0.16666666666666669,
                                     0.50000000000000011,
                                     1.0,
                                     1.0};
    fit = polynomial(d, r, kFit);
  }
  const auto exponent = hn::ShiftLeft<hwy::MantissaBits<T>()>(hn::BitCast(d_bits, shifted));
  return hn::BitCast(d, hn::Add(hn::BitCast(d_bits, fit), exponent));
}

template <class D, class V>
HWY_INLINE V exp(D d, V x) {
  using T = hn::TFromD<D>;
  const auto ordinary = hn::Lt(hn::Abs(x), hn::Set(d, sizeof(T) == 4 ? T{87} : T{708}));
  const V result = exp_in_normal_range(d, x);
  if (HWY_LIKELY(hn::AllTrue(d, ordinary))) return result;
  // Just past where the result overflows, so that it still does.
  const V limit = hn::Set(d, sizeof(T) == 4 ? T{89} : T{710});
  // An ordinary element gets the same bits whatever its neighbours are.
  return hn::IfThenElse(ordinary, result, keeping_nan(x, hn::Exp(d, hn::Min(x, limit))));
}

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  return keeping_nan(x, hn::Tanh(d, x));
}

/// The standard normal distribution function. Its tail beyond |x| is exp(-x^2 / 2) r p(8 r - 1)
/// with r = 1 / (4 + |x|), where p is a Chebyshev fit, to 5e-8 in float32 and 6e-17 in float64.
template <class D, class V>
HWY_INLINE V normal_cdf(D d, V x) {
  using T = hn::TFromD<D>;
  const V one = hn::Set(d, T{1});
  const V r = hn::Div(one, hn::Add(hn::Abs(x), hn::Set(d, T{4})));
  const V u = hn::MulSub(r, hn::Set(d, T{8}), one);
  V fit;
  if constexpr (sizeof(T) == 4) {
    static constexpr std::array kFit{
        0.000162616316F, 0.000129340123F, -0.00157575208F, -0.00347619646F, 0.00752125553F,
        0.0603953134F,   0.186524184F,    0.387137559F,    0.607896596F,    0.755285127F};
    fit = polynomial(d, u, kFit);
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
    fit = polynomial(d, u, kFit);
  }
  const V tail = hn::Mul(exp(d, hn::Mul(hn::Mul(x, x), hn::Set(d, T{-0.5}))), hn::Mul(r, fit));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), tail, hn::Sub(one, tail));
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
