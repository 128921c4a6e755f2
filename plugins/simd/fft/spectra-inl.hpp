// Elementwise ops on complex64 spectra: magnitudes, and the products of convolutions and filters.
#if defined(OPMUX_SIMD_FFT_SPECTRA) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_FFT_SPECTRA
#undef OPMUX_SIMD_FFT_SPECTRA
#else
#define OPMUX_SIMD_FFT_SPECTRA
#endif

#include <cmath>
#include <complex>
#include <limits>

#include "elementwise/map-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::fft {

/// The root of the sum of the squares, unless that sum overflows or loses digits.
struct Magnitude {
  template <class D, class V>
  HWY_INLINE FastResult<D> fast_path(D d, V re, V im) const {
    const V square = hn::MulAdd(re, re, hn::Mul(im, im));
    const auto is_normal = hn::And(hn::Gt(square, hn::Set(d, 0x1p-100F)),
                                   hn::Le(square, hn::Set(d, std::numeric_limits<float>::max())));
    return {hn::Sqrt(square), hn::Or(is_normal, hn::Eq(hn::Or(re, im), hn::Zero(d)))};
  }

  template <class D, class V>
  HWY_INLINE V slow_path(D d, V re, V im) const {
    return lane_by_lane(d, [](float x, float y) { return std::hypot(x, y); }, re, im);
  }
};

inline void complex_abs(const Call& call) {
  const auto produce = [](const BlockCursor& cursor, size_t i) HWY_ATTR {
    const hn::ScalableTag<float> d;
    const auto low = cursor.load(d, 1, 2 * i);
    const auto high = cursor.load(d, 1, (2 * i) + 1);
    return fast_or_slow_path(Magnitude{}, d, hn::ConcatEven(d, high, low),
                             hn::ConcatOdd(d, high, low));
  };
  run_elementwise(call, kernel_of<float, 1, 2>(produce, 12), DType::Float32, DType::Complex64, 1);
}

template <class D, class V>
HWY_INLINE V complex_product(D d, V a, V b) {
  return hn::AddSub(hn::Mul(a, hn::DupEven(b)), hn::Mul(hn::Reverse2(d, a), hn::DupOdd(b)));
}

/// In double the four products are exact and cannot overflow, so parts that cancel stay right.
inline void complex_mul(const Call& call) {
  const auto produce = [](const BlockCursor& cursor, size_t i) HWY_ATTR {
    const hn::ScalableTag<float> d;
    const auto a = cursor.load(d, 1, i);
    const auto b = cursor.load(d, 2, i);
    const hn::Repartition<double, decltype(d)> wide;
    const hn::Half<decltype(d)> half;
    const auto low =
        complex_product(wide, hn::PromoteLowerTo(wide, a), hn::PromoteLowerTo(wide, b));
    const auto high =
        complex_product(wide, hn::PromoteUpperTo(wide, a), hn::PromoteUpperTo(wide, b));
    return hn::Combine(d, hn::DemoteTo(half, high), hn::DemoteTo(half, low));
  };
  run_elementwise(call, kernel_of<std::complex<float>, 2, 2>(produce), DType::Complex64,
                  DType::Complex64, 2);
}

inline void complex_conj(const Call& call) {
  const auto produce = [](const BlockCursor& cursor, size_t i) HWY_ATTR {
    const auto z = cursor.load(hn::ScalableTag<float>(), 1, i);
    return hn::OddEven(hn::Neg(z), z);
  };
  run_elementwise(call, kernel_of<std::complex<float>, 1, 2>(produce), DType::Complex64,
                  DType::Complex64, 1);
}

}  // namespace opmux::simd::HWY_NAMESPACE::fft
HWY_AFTER_NAMESPACE();

#endif
