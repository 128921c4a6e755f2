// Helpers for writing math on vectors: constants, clamps, polynomials, and functions with a slow
// path.
#if defined(OPMUX_SIMD_MATH_BASICS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_MATH_BASICS
#undef OPMUX_SIMD_MATH_BASICS
#else
#define OPMUX_SIMD_MATH_BASICS
#endif

#include <array>

#include "common/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

template <class D>
HWY_INLINE hn::Vec<D> splat(D d, double value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

/// One number for float32, and another for float64.
template <class D>
HWY_INLINE hn::Vec<D> splat(D d, double for_float, double for_double) {
  return splat(d, sizeof(hn::TFromD<D>) == 4 ? for_float : for_double);
}

// Both of these clamps keep a NaN in `x`. Min and Max return their second operand for a NaN only on
// x86.

template <class V>
HWY_INLINE V no_more_than(V limit, V x) {
  return HWY_ARCH_X86 ? hn::Min(limit, x) : hn::IfThenElse(hn::Gt(x, limit), limit, x);
}

template <class V>
HWY_INLINE V no_less_than(V limit, V x) {
  return HWY_ARCH_X86 ? hn::Max(limit, x) : hn::IfThenElse(hn::Lt(x, limit), limit, x);
}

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

/// One polynomial for float32, and another for float64.
template <class D, class V, size_t M, size_t N>
HWY_INLINE V polynomial(D d, V x, const std::array<float, M>& for_float,
                        const std::array<double, N>& for_double) {
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    return polynomial(d, x, for_float);
  } else {
    return polynomial(d, x, for_double);
  }
}

/// The result of a function's fast path, and the lanes in which it is valid.
template <class D>
struct FastResult {
  hn::Vec<D> value;
  hn::Mask<D> valid;
};

/// The base of a functor that has two functions in place of a call operator: `fast_path(d, x...)`,
/// and `slow_path(d, x...)` for the lanes in which the fast one is not valid.
struct HasSlowPath {};

/// Only the invalid lanes take the slow path's value, so an element's result does not depend on its
/// neighbours.
template <class Function, class D, class... V>
HWY_INLINE hn::Vec<D> fast_or_slow_path(const Function& function, D d, V... x) {
  const FastResult<D> fast = function.fast_path(d, x...);
  if (HWY_LIKELY(hn::AllTrue(d, fast.valid))) return fast.value;
  return hn::IfThenElse(fast.valid, fast.value, function.slow_path(d, x...));
}

/// Applies a scalar function of two numbers, or of one, to each lane. It is slow, so it is for rare
/// arguments.
template <class D, class V, class Function>
HWY_NOINLINE V lane_by_lane(D d, Function function, V a, V b) {
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> first;
  std::array<hn::TFromD<D>, hn::MaxLanes(D())> second;
  hn::StoreU(a, d, first.data());
  hn::StoreU(b, d, second.data());
  for (size_t i = 0; i < hn::Lanes(d); ++i) first[i] = function(first[i], second[i]);
  return hn::LoadU(d, first.data());
}

template <class D, class V, class Function>
HWY_INLINE V lane_by_lane(D d, Function function, V x) {
  return lane_by_lane(d, [function](auto a, auto) { return function(a); }, x, x);
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
