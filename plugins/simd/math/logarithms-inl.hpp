// Logarithms that are right for every input.
#if defined(OPMUX_SIMD_MATH_LOGARITHMS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_MATH_LOGARITHMS
#undef OPMUX_SIMD_MATH_LOGARITHMS
#else
#define OPMUX_SIMD_MATH_LOGARITHMS
#endif

#include <array>
#include <limits>
#include <numbers>

#include "math/basics-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// In two instructions: adding 1 to the exponent field makes an infinity or a NaN negative.
template <class D, class V>
HWY_INLINE hn::Mask<D> is_positive_normal(D d, V x) {
  const hn::RebindToSigned<D> d_bits;
  constexpr auto kUnit = hn::TFromD<decltype(d_bits)>{1} << hwy::MantissaBits<hn::TFromD<D>>();
  const auto raised = hn::BitCast(d_bits, x) + hn::Set(d_bits, kUnit);
  return hn::RebindMask(d, hn::Gt(raised, hn::Set(d_bits, (2 * kUnit) - 1)));
}

/// mantissa 2^exponent, with the mantissa between the square roots of a half and of 2.
template <class D>
struct NearOne {
  hn::Vec<D> mantissa;
  hn::Vec<D> exponent;
};

/// For a positive normal number.
template <class D, class V>
HWY_INLINE NearOne<D> split_near_one(D d, V x) {
  using T = hn::TFromD<D>;
  const hn::RebindToSigned<D> d_bits;
  const auto least = hn::BitCast(d_bits, splat(d, std::numbers::sqrt2 / 2));
  const auto above = hn::BitCast(d_bits, x) - least;
  const auto fraction =
      hn::And(above, hn::Set(d_bits, static_cast<hwy::MakeSigned<T>>(hwy::MantissaMask<T>())));
  const V mantissa = hn::BitCast(d, fraction + least);
  if constexpr (sizeof(T) == 4) {
    return {mantissa, hn::ConvertTo(d, hn::ShiftRight<23>(above))};
  } else {
    // Before AVX-512, 64-bit integers have no signed shift and no conversion.
    const auto biased =
        hn::BitCast(hn::RebindToUnsigned<D>(), above + hn::BitCast(d_bits, splat(d, 1)));
    const V shifted = hn::Or(hn::BitCast(d, hn::ShiftRight<52>(biased)), splat(d, 0x1p52));
    return {mantissa, shifted - splat(d, 0x1p52 + 1023)};
  }
}

/// With s = (m - 1) / (m + 1) and z = s^2, log(m) is 2 s + s z times this.
template <class D, class V>
HWY_INLINE V log_series(D d, V z) {
  static constexpr std::array kSingle{0.298718482F, 0.399775386F, 0.666667759F};
  static constexpr std::array kDouble{0.14796094180522049, 0.153140369588042,  0.1818356482214618,
                                      0.22222198564371043, 0.2857142874246576, 0.39999999999414365,
                                      0.6666666666666734};
  return polynomial(d, z, kSingle, kDouble);
}

template <class D, class V>
HWY_INLINE V log_near_one(D d, V mantissa) {
  const V f = mantissa - splat(d, 1);
  const V s = f / (mantissa + splat(d, 1));
  const V z = s * s;
  // 2 s is f - s f, whose larger term is exact.
  return hn::NegMulAdd(s, hn::NegMulAdd(z, log_series(d, z), f), f);
}

enum class LogBase : std::uint8_t { E, Two, Ten };

/// Within 1.5 ULP to base e, 2 to base 2 and 2.5 to base 10.
template <LogBase Base = LogBase::E>
struct LogFunction : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    return {of_parts(d, split_near_one(d, x)), is_positive_normal(d, x)};
  }

  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    const V zero = hn::Zero(d);
    NearOne<D> subnormal = split_near_one(d, x * splat(d, 0x1p64));
    subnormal.exponent = subnormal.exponent - splat(d, 64);
    const V positive = hn::IfThenElse(hn::Lt(x, hn::Inf(d)), of_parts(d, subnormal), x);
    return hn::IfThenElse(hn::Gt(x, zero), positive,
                          hn::IfThenElse(hn::Eq(x, zero), hn::Neg(hn::Inf(d)), hn::NaN(d)));
  }

 private:
  template <class D>
  static HWY_INLINE hn::Vec<D> of_parts(D d, const NearOne<D>& x) {
    const auto natural = log_near_one(d, x.mantissa);
    if constexpr (Base == LogBase::E) {
      return hn::MulAdd(x.exponent, splat(d, std::numbers::ln2), natural);
    } else if constexpr (Base == LogBase::Two) {
      return hn::MulAdd(natural, splat(d, std::numbers::log2e), x.exponent);
    } else {
      // log10(2) in two parts, so that powers of ten come out whole.
      const auto rest = hn::MulAdd(natural, splat(d, std::numbers::log10e),
                                   x.exponent * splat(d, 4.6050389811952137e-6));
      return hn::MulAdd(x.exponent, splat(d, 0x1.344p-2), rest);
    }
  }
};

/// Within 2 ULP.
struct Log1pFunction : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    const V sum = x + splat(d, 1);
    const NearOne<D> parts = split_near_one(d, sum);
    // What the sum rounded away, times the logarithm's slope.
    const V correction = (x - (sum - splat(d, 1))) / sum;
    const V result = hn::MulAdd(parts.exponent, splat(d, std::numbers::ln2),
                                log_near_one(d, parts.mantissa) + correction);
    return {hn::Or(result, hn::And(x, hn::SignBit(d))), is_positive_normal(d, sum)};
  }

  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    const V minus_one = splat(d, -1);
    return hn::IfThenElse(hn::Gt(x, minus_one), x,
                          hn::IfThenElse(hn::Eq(x, minus_one), hn::Neg(hn::Inf(d)), hn::NaN(d)));
  }
};

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
