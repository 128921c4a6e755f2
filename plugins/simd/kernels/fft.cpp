// Fourier transforms, and the elementwise ops that usually follow them.
#include <memory>

#include "common/workspace.hpp"
#include "fft/dims.hpp"
#include "fft/factors.hpp"
#include "fft/small_calls.hpp"
#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fft.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "fft/lane_plan-inl.hpp"
#include "fft/signal_plan-inl.hpp"
#include "fft/spectra-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

std::unique_ptr<Plan> make_plan(const Call& call, Transform transform, bool across_lanes) {
  std::unique_ptr<Plan> plan;
  dispatch<kFloats - kHalves>(real_dtype(call.dtype()), [&]<class T>() HWY_ATTR {
    if (across_lanes && is_smooth(transform.points())) {
      plan = std::make_unique<fft::LanePlan<T>>(transform);
    } else {
      plan = std::make_unique<fft::SignalPlan<T>>(call, transform);
    }
  });
  return plan;
}

void register_fft(Registry& registry) {
  const auto ops = std::make_shared<FourierOps>(make_plan);
  const auto add = [&](const char* op, DTypeSet dtypes, void (FourierOps::*kernel)(const Call&)) {
    registry.add(op, dtypes, kTakesStrides, [ops, kernel](const Call& call) {
      widen_if_small(call, [&](const Call& given) { (*ops.*kernel)(given); });
    });
  };
  add("aten::_fft_c2c", kComplexes, &FourierOps::complex_to_complex);
  add("aten::_fft_r2c", kFloats - kHalves, &FourierOps::real_to_complex);
  add("aten::_fft_c2r", kComplexes, &FourierOps::complex_to_real);
  registry.add("aten::abs", DType::Complex64, kTakesAnything, fft::complex_abs);
  registry.add("aten::mul.Tensor", DType::Complex64, kTakesAnything, fft::complex_mul);
  registry.add("aten::_conj_physical", DType::Complex64, kTakesAnything, fft::complex_conj);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(fft)
#endif
