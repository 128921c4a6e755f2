// The larger and the smaller of two vectors, as PyTorch defines them.
#if defined(OPMUX_SIMD_MATH_EXTREMES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_MATH_EXTREMES
#undef OPMUX_SIMD_MATH_EXTREMES
#else
#define OPMUX_SIMD_MATH_EXTREMES
#endif

#include "math/basics-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// A NaN in either operand wins.
template <class V>
HWY_INLINE V larger(V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return keeping_nan(a, no_less_than(a, b));
  return hn::Max(a, b);
}

template <class V>
HWY_INLINE V smaller(V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return keeping_nan(a, no_more_than(a, b));
  return hn::Min(a, b);
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
