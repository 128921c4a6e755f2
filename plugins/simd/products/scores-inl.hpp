// Turns a row of attention's scores into weights.
#if defined(OPMUX_SIMD_PRODUCTS_SCORES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_SCORES
#undef OPMUX_SIMD_PRODUCTS_SCORES
#else
#define OPMUX_SIMD_PRODUCTS_SCORES
#endif

#include <limits>

#include "math/exponentials-inl.hpp"
#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

template <class T>
void hide_masked(const Matrix& mask, T* scores, int64_t count) {
  const hn::ScalableTag<T> d;
  const hn::RebindToUnsigned<decltype(d)> d_bits;
  const hn::Rebind<std::uint8_t, decltype(d)> d_bytes;
  const auto* shown = mask.as<std::uint8_t>();
  int64_t j = 0;
  for (; mask.column_stride == 1 && j + kVectorWidth<T> <= count; j += kVectorWidth<T>) {
    const auto hidden =
        hn::Eq(hn::PromoteTo(d_bits, hn::LoadU(d_bytes, shown + j)), hn::Zero(d_bits));
    const auto penalty = hn::IfThenElseZero(hn::RebindMask(d, hidden), hn::Inf(d));
    hn::Store(hn::Sub(hn::Load(d, scores + j), penalty), d, scores + j);
  }
  for (; j < count; ++j) {
    if (shown[j * mask.column_stride] == 0) scores[j] -= std::numeric_limits<T>::infinity();
  }
}

/// `count` is in whole vectors, here and below. A NaN that is dropped still reaches the weights.
template <class T>
HWY_INLINE T largest_of(const T* scores, int64_t count, T so_far) {
  const hn::ScalableTag<T> d;
  auto front = hn::Set(d, so_far);
  auto back = front;
  for (int64_t j = 0, k = count - kVectorWidth<T>; j <= k;
       j += kVectorWidth<T>, k -= kVectorWidth<T>) {
    front = hn::Max(front, hn::Load(d, scores + j));
    back = hn::Max(back, hn::Load(d, scores + k));
  }
  return hn::ReduceMax(d, hn::Max(front, back));
}

/// exp(x) for x <= 0, or 0 where that is subnormal: it is lost beside the largest weight, 1.
template <class D, class V>
HWY_INLINE V weight_of(D d, V x) {
  using T = hn::TFromD<D>;
  const auto vanishes = hn::Lt(x, hn::Set(d, sizeof(T) == 4 ? T{-87} : T{-708}));
  const V weight = hn::IfThenZeroElse(vanishes, exp_in_normal_range(d, x));
  return hn::Or(weight, hn::VecFromMask(d, hn::IsNaN(x)));
}

/// Turns scores into weights, and returns their sum.
template <class T>
HWY_INLINE T weigh(T* scores, int64_t count, T largest) {
  const hn::ScalableTag<T> d;
  auto total = hn::Zero(d);
  for (int64_t j = 0; j < count; j += kVectorWidth<T>) {
    const auto weight = weight_of(d, hn::Sub(hn::Load(d, scores + j), hn::Set(d, largest)));
    hn::Store(weight, d, scores + j);
    total = hn::Add(total, weight);
  }
  return hn::ReduceSum(d, total);
}

template <class T>
void scale_row(T* row, int64_t count, T factor) {
  const hn::ScalableTag<T> d;
  for_each_span(d, count, [&](auto span) HWY_ATTR {
    span.store(hn::Mul(span.load(d, row), hn::Set(d, factor)), d, row);
  });
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
