// Ops that compare their operands, or choose among them.
#include <cmath>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/comparison.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

void clamp(const Call& call) {
  dispatch_compute<kNumbers>(call.dtype(), [&]<class T>() HWY_ATTR {
    const T low = call.scalar(1).to<T>();
    const T high = call.scalar(2).to<T>();
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(low) || std::isnan(high)) {
        return map<T, 1>(call, [](auto d, auto) HWY_ATTR { return hn::NaN(d); });
      }
    }
    map<T, 1>(call, [low, high](auto d, auto x) HWY_ATTR {
      // Not Min and Max, which treat NaN differently on each instruction set.
      const auto raised = hn::IfThenElse(hn::Lt(x, hn::Set(d, low)), hn::Set(d, low), x);
      return hn::IfThenElse(hn::Gt(raised, hn::Set(d, high)), hn::Set(d, high), raised);
    });
  });
}

void register_comparison(Registry& registry) {
  registry.add("aten::clamp", kNumbers, kTakesAnything, clamp);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(comparison)
#endif
