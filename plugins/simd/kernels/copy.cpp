// Copies and casts.
#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

void to_copy(const Call& call) { copy(call, call.output(), call.tensor(0), convert); }

void register_copy(Registry& registry) {
  registry.add("aten::_to_copy", kFloats, kTakesStrides | kTakesMixedDTypes, to_copy);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(copy)
#endif
