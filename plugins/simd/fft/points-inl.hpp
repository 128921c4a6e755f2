// Complex arithmetic on vectors, with the real and the imaginary parts in separate ones.
#if defined(OPMUX_SIMD_FFT_POINTS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_FFT_POINTS
#undef OPMUX_SIMD_FFT_POINTS
#else
#define OPMUX_SIMD_FFT_POINTS
#endif

#include <complex>
#include <vector>

#include "common/loops-inl.hpp"
#include "fft/factors.hpp"
#include "fft/plan.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::fft {

/// Vectors have at most 32 bytes, so that a point is one cache line. Wider ones would halve the
/// length that fits in the cache.
template <class T>
using Tag = hn::CappedTag<T, 32 / sizeof(T)>;
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());
/// The numbers in a point.
template <class T>
inline constexpr int64_t kPoint = 2 * kLanes<T>;

/// One complex number in each lane. A *block* is an array of points, with a signal in each lane.
template <class D>
struct Point {
  hn::Vec<D> re;
  hn::Vec<D> im;
};

template <class D>
HWY_INLINE Point<D> operator+(Point<D> a, Point<D> b) {
  return {hn::Add(a.re, b.re), hn::Add(a.im, b.im)};
}

template <class D>
HWY_INLINE Point<D> operator-(Point<D> a, Point<D> b) {
  return {hn::Sub(a.re, b.re), hn::Sub(a.im, b.im)};
}

template <class D>
HWY_INLINE Point<D> operator*(Point<D> a, Point<D> b) {
  return {hn::NegMulAdd(a.im, b.im, hn::Mul(a.re, b.re)),
          hn::MulAdd(a.im, b.re, hn::Mul(a.re, b.im))};
}

template <class D>
HWY_INLINE Point<D> scaled(Point<D> a, hn::Vec<D> factor) {
  return {hn::Mul(a.re, factor), hn::Mul(a.im, factor)};
}

/// sum + a * factor
template <class D>
HWY_INLINE Point<D> add_scaled(Point<D> sum, Point<D> a, hn::Vec<D> factor) {
  return {hn::MulAdd(a.re, factor, sum.re), hn::MulAdd(a.im, factor, sum.im)};
}

/// a + i b
template <class D>
HWY_INLINE Point<D> plus_i(Point<D> a, Point<D> b) {
  return {hn::Sub(a.re, b.im), hn::Add(a.im, b.re)};
}

/// a - i b
template <class D>
HWY_INLINE Point<D> minus_i(Point<D> a, Point<D> b) {
  return {hn::Add(a.re, b.im), hn::Sub(a.im, b.re)};
}

template <class D>
HWY_INLINE Point<D> conjugate(Point<D> a) {
  return {a.re, hn::Neg(a.im)};
}

template <class T>
HWY_INLINE Point<Tag<T>> broadcast(const std::complex<T>& number) {
  return {hn::Set(Tag<T>(), number.real()), hn::Set(Tag<T>(), number.imag())};
}

template <class T>
HWY_INLINE Point<Tag<T>> load_point(const T* from) {
  return {hn::LoadU(Tag<T>(), from), hn::LoadU(Tag<T>(), from + kLanes<T>)};
}

template <class T>
HWY_INLINE void store_point(Point<Tag<T>> point, T* to) {
  hn::StoreU(point.re, Tag<T>(), to);
  hn::StoreU(point.im, Tag<T>(), to + kLanes<T>);
}

/// Consecutive complex numbers, as a tensor holds them.
template <class D>
HWY_INLINE Point<D> load_complex(D d, const hn::TFromD<D>* from) {
  Point<D> point;
  hn::LoadInterleaved2(d, from, point.re, point.im);
  return point;
}

template <class D>
HWY_INLINE void store_complex(Point<D> point, hn::TFromD<D>* to) {
  hn::StoreInterleaved2(point.re, point.im, D(), to);
}

/// A real signal's spectrum and that of its packed form give each other, by pairs of frequencies k
/// and points - k.
template <class T>
class Unpacking {
 public:
  explicit Unpacking(Transform transform) : factor_(transform.is_inverse() ? T{1} : T{0.5}) {
    for (int64_t k = 0; transform.is_packed() && k <= transform.points() / 2; ++k) {
      const std::complex<double> root = unit_root(k, transform.length);
      twiddles_.emplace_back(root.imag(), transform.is_inverse() ? root.real() : -root.real());
    }
  }

  const std::vector<std::complex<T>>& twiddles() const { return twiddles_; }

  /// Replaces `low` and `high`, which are at k and at points - k, for k > 0.
  template <class D>
  HWY_INLINE void apply(Point<D>& low, Point<D>& high, Point<D> twiddle) const {
    const auto factor = hn::Set(D(), factor_);
    const Point<D> a = scaled(low, factor);
    const Point<D> b = scaled(high, factor);
    const Point<D> even{hn::Add(a.re, b.re), hn::Sub(a.im, b.im)};
    const Point<D> odd = Point<D>{hn::Sub(a.re, b.re), hn::Add(a.im, b.im)} * twiddle;
    low = even + odd;
    high = {hn::Sub(even.re, odd.re), hn::Sub(odd.im, even.im)};
  }

 private:
  T factor_;
  std::vector<std::complex<T>> twiddles_;
};

}  // namespace opmux::simd::HWY_NAMESPACE::fft
HWY_AFTER_NAMESPACE();

#endif
