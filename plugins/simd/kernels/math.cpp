// Mathematical functions of one operand.
#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/math.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "functions-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

void exp_kernel(const Call& call) {
  map_any<kFloats, 1>(call, [](auto d, auto x) HWY_ATTR { return exp(d, x); }, kFunctionCost);
}

void tanh_kernel(const Call& call) {
  map_any<kFloats, 1>(call, [](auto d, auto x) HWY_ATTR { return tanh(d, x); }, kFunctionCost);
}

template <class T>
HWY_FLATTEN void frexp_block(const void* /*state*/, void* const* blocks, int64_t count) {
  const hn::ScalableTag<T> d;
  const hn::RebindToSigned<decltype(d)> d_bits;
  const hn::Rebind<std::int32_t, decltype(d)> d_exponent;
  constexpr int kFractionBits = hwy::MantissaBits<T>();
  const auto field =
      hn::BitCast(d, hn::Set(d_bits, static_cast<hwy::MakeSigned<T>>(hwy::ExponentMask<T>())));
  const auto half = hn::Set(d, T{0.5});
  const auto field_of = [&](auto x) HWY_ATTR {
    return hn::ShiftRight<kFractionBits>(hn::BitCast(d_bits, hn::And(x, field)));
  };
  for_each_span(d, count, [&](auto span) HWY_ATTR {
    const auto x = span.load(d, static_cast<const T*>(blocks[2]));
    // A subnormal is first scaled into the normal range.
    const auto tiny = hn::Lt(hn::Abs(x), hn::Set(d, std::numeric_limits<T>::min()));
    const auto scaled = hn::IfThenElse(
        tiny, hn::Mul(hn::IfThenElseZero(tiny, x), hn::Set(d, hwy::MantissaEnd<T>())), x);
    const auto bias = hn::Add(field_of(half), hn::IfThenElseZero(hn::RebindMask(d_bits, tiny),
                                                                 hn::Set(d_bits, kFractionBits)));
    const auto ordinary = hn::And(hn::IsFinite(x), hn::Ne(x, hn::Zero(d)));
    const auto exponent =
        hn::IfThenElseZero(hn::RebindMask(d_bits, ordinary), hn::Sub(field_of(scaled), bias));
    span.store(hn::IfThenElse(ordinary, hn::Or(hn::AndNot(field, scaled), half), x), d,
               static_cast<T*>(blocks[0]));
    if constexpr (sizeof(T) == sizeof(std::int32_t)) {
      span.store(exponent, d_exponent, static_cast<std::int32_t*>(blocks[1]));
    } else {
      span.store(hn::DemoteTo(d_exponent, exponent), d_exponent,
                 static_cast<std::int32_t*>(blocks[1]));
    }
  });
}

void frexp(const Call& call) {
  dispatch_compute<kFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    for_each_block<3>(call,
                      {{{call.output(0), kDTypeOf<T>},
                        {call.output(1), DType::Int32},
                        {call.tensor(0), kDTypeOf<T>}}},
                      {frexp_block<T>, nullptr, 2, vector_grain(2), convert});
  });
}

void register_math(Registry& registry) {
  registry.add("aten::exp", kFloats, kTakesAnything, exp_kernel);
  registry.add("aten::tanh", kFloats, kTakesAnything, tanh_kernel);
  registry.add("aten::frexp.Tensor", kFloats, kTakesAnything, frexp);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(math)
#endif
