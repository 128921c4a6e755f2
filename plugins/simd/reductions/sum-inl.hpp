// The sum, for the families that build on it. It is defined in kernels/reduction.cpp.
#if defined(OPMUX_SIMD_REDUCTIONS_SUM) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_REDUCTIONS_SUM
#undef OPMUX_SIMD_REDUCTIONS_SUM
#else
#define OPMUX_SIMD_REDUCTIONS_SUM
#endif

#include <hwy/highway.h>

#include "reductions/reducer.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// The reducer that adds up the call's first argument, in the call's dtype.
Reducer sum_for(const Call& call);

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
