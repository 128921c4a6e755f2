// Loads and stores that convert 16-bit floats to and from float32 in registers. They are for loops
// so cheap that a separate pass to convert would take most of the time.
#if defined(OPMUX_SIMD_COMMON_WIDENING) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_COMMON_WIDENING
#undef OPMUX_SIMD_COMMON_WIDENING
#else
#define OPMUX_SIMD_COMMON_WIDENING
#endif

#include "common/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// The type that `Stored` is computed in: float for Highway's 16-bit floats, and else itself.
template <class Stored>
using Widened = std::conditional_t<hwy::IsSpecialFloat<Stored>(), float, Stored>;

template <class D, class Stored>
HWY_INLINE hn::Vec<D> load_widened(D d, const Stored* from) {
  const auto stored = hn::LoadU(hn::Rebind<Stored, D>(), from);
  if constexpr (std::is_same_v<Stored, hn::TFromD<D>>) {
    return stored;
  } else {
    return hn::PromoteTo(d, stored);
  }
}

/// Writes `functor(tag, i)`, the vector for the elements from i on, to `count` elements. The last
/// vector overlaps the one before, and is computed first, so that `to` may be the input.
template <class Stored, class Functor>
HWY_INLINE void write_run(Stored* to, int64_t count, const Functor& functor) {
  const hn::ScalableTag<Widened<Stored>> d;
  const hn::CappedTag<Widened<Stored>, 1> one;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto store = [to](auto tag, int64_t i, auto value) HWY_ATTR {
    const hn::Rebind<Stored, decltype(tag)> narrow;
    if constexpr (hwy::IsSpecialFloat<Stored>()) {
      hn::StoreU(hn::DemoteTo(narrow, value), narrow, to + i);
    } else {
      hn::StoreU(value, narrow, to + i);
    }
  };
  if (count < lanes) {
    for (int64_t i = 0; i < count; ++i) store(one, i, functor(one, i));
    return;
  }
  const auto last = functor(d, count - lanes);
  for (int64_t i = 0; i < count - lanes; i += lanes) store(d, i, functor(d, i));
  store(d, count - lanes, last);
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
