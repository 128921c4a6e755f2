// The activation functions of neural networks.
#include <numbers>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activation.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

void relu(const Call& call) {
  map_any<kNumbers, 1>(
      call, [](auto d, auto x) HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(d)), x); });
}

template <class D>
HWY_INLINE hn::Vec<D> constant(D d, double value) {
  return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

void gelu(const Call& call) {
  const auto exact = [](auto d, auto x) HWY_ATTR { return hn::Mul(x, normal_cdf(d, x)); };
  const auto approximate = [](auto d, auto x) HWY_ATTR {
    // (1 + tanh u) / 2 is the logistic function of 2u.
    constexpr double kLinear = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const auto slope =
        hn::MulAdd(hn::Mul(x, x), constant(d, kLinear * 0.044715), constant(d, kLinear));
    return hn::Div(x, hn::Add(constant(d, 1), exp(d, hn::Mul(x, slope))));
  };
  if (call.string(1) == "none") return map_any<kFloats, 1>(call, exact, 2 * kFunctionCost);
  map_any<kFloats, 1>(call, approximate, 2 * kFunctionCost);
}

void register_activation(Registry& registry) {
  registry.add("aten::relu", kNumbers, kTakesAnything, relu);
  registry.add("aten::gelu", kFloats, kTakesAnything, gelu);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(activation)
#endif
