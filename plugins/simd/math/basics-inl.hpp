// What formulas on vectors are written with.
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
HWY_INLINE hn::Vec<D> number(D d, double value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

/// One number for float32, and another for float64.
template <class D>
HWY_INLINE hn::Vec<D> number(D d, double single, double twice) {
  return number(d, sizeof(hn::TFromD<D>) == 4 ? single : twice);
}

// In both, a NaN in `x` stays. Min and Max give their second operand for a NaN only on x86.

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
HWY_INLINE V polynomial(D d, V x, const std::array<float, M>& single,
                        const std::array<double, N>& twice) {
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    return polynomial(d, x, single);
  } else {
    return polynomial(d, x, twice);
  }
}

/// What the quick formula of a function gives, and the lanes in which that is right.
template <class D>
struct Attempt {
  hn::Vec<D> value;
  hn::Mask<D> right;
};

/// Marks a function that has `attempt(d, x...)`, and `otherwise(d, x...)` for the lanes in which
/// that fails.
struct InTwoParts {};

/// An element gets the same bits whatever its neighbours are.
template <class Function, class D, class... V>
HWY_INLINE hn::Vec<D> attempt_or_otherwise(const Function& function, D d, V... x) {
  const Attempt<D> quick = function.attempt(d, x...);
  if (HWY_LIKELY(hn::AllTrue(d, quick.right))) return quick.value;
  return hn::IfThenElse(quick.right, quick.value, function.otherwise(d, x...));
}

/// The slow path for rare arguments: a function of two numbers, or of one.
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
