// Sums, products and quotients of two operands.
#include <cmath>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/arithmetic.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// `plain + alpha * scaled`, where `Swapped` says that the scaled operand comes first.
template <bool Swapped>
void add_scaled(const Call& call, bool negate) {
  dispatch_compute<kNumbers>(call.dtype(), [&]<class T>() HWY_ATTR {
    const T given = call.scalar(2).to<T>();
    const T alpha = negate ? static_cast<T>(-given) : given;
    map<T, 2>(call, [alpha](auto d, auto a, auto b) HWY_ATTR {
      return hn::MulAdd(hn::Set(d, alpha), Swapped ? a : b, Swapped ? b : a);
    });
  });
}

void add(const Call& call) { add_scaled<false>(call, false); }
void rsub(const Call& call) { add_scaled<true>(call, true); }

void mul(const Call& call) {
  map_any<kNumbers, 2>(call, [](auto, auto a, auto b) HWY_ATTR { return hn::Mul(a, b); });
}

template <class T>
HWY_NOINLINE void fmod_each(T* a, const T* b, size_t count) {
  for (size_t i = 0; i < count; ++i) a[i] = std::fmod(a[i], b[i]);
}

/// Exact. A fused a - trunc(a / b) * b is, while the quotient is small enough to be at most one
/// off.
template <class D, class V>
HWY_INLINE V truncated_remainder(D d, V a, V b) {
  using T = hn::TFromD<D>;
  const V quotient = hn::Trunc(hn::Div(a, b));
  const auto easy =
      hn::And(hn::Lt(hn::Abs(quotient), hn::Set(d, hwy::MantissaEnd<T>())), hn::IsFinite(b));
  if (HWY_NATIVE_FMA && hn::AllTrue(d, easy)) {
    const V rest = hn::NegMulAdd(hn::Abs(quotient), hn::Abs(b), hn::Abs(a));
    return hn::CopySign(hn::IfThenElse(hn::Lt(rest, hn::Zero(d)), hn::Add(rest, hn::Abs(b)), rest),
                        a);
  }
  std::array<T, hn::MaxLanes(D())> dividends;
  std::array<T, hn::MaxLanes(D())> divisors;
  hn::StoreU(a, d, dividends.data());
  hn::StoreU(b, d, divisors.data());
  fmod_each(dividends.data(), divisors.data(), hn::Lanes(d));
  return hn::LoadU(d, dividends.data());
}

template <class T>
HWY_FLATTEN void divmod_block(const void* /*state*/, void* const* blocks, int64_t count) {
  const hn::ScalableTag<T> d;
  const auto zero = hn::Zero(d);
  const auto one = hn::Set(d, T{1});
  for_each_span(d, count, [&](auto span) HWY_ATTR {
    const auto a = span.load(d, static_cast<const T*>(blocks[2]));
    const auto b = span.load_or(one, d, static_cast<const T*>(blocks[3]));
    auto quotient = zero;
    auto rest = zero;
    if constexpr (std::is_integral_v<T>) {
      check_divisor(hn::AllFalse(d, hn::Eq(b, zero)) ? 1 : 0);
      // Highway leaves the lowest integer over -1 open, and it must wrap.
      const auto negates = hn::And(hn::Lt(b, zero), hn::Eq(hn::Add(b, one), zero));
      quotient =
          hn::IfThenElse(negates, hn::Sub(zero, a), hn::Div(a, hn::IfThenElse(negates, one, b)));
      rest = hn::Sub(a, hn::Mul(quotient, b));
    } else {
      rest = truncated_remainder(d, a, b);
      quotient = hn::Div(hn::Sub(a, rest), b);
    }
    const auto step_down =
        hn::And(hn::Ne(rest, zero), hn::Xor(hn::Lt(rest, zero), hn::Lt(b, zero)));
    quotient = hn::MaskedSubOr(quotient, step_down, quotient, one);
    rest = hn::MaskedAddOr(rest, step_down, rest, b);
    if constexpr (!std::is_integral_v<T>) {
      // The quotient is a whole number but for its rounding error.
      const auto below = hn::Floor(quotient);
      const auto whole =
          hn::MaskedAddOr(below, hn::Gt(hn::Sub(quotient, below), hn::Set(d, T{0.5})), below, one);
      const auto plain = hn::Div(a, b);
      quotient = hn::IfThenElse(hn::Eq(quotient, zero), hn::CopySign(zero, plain), whole);
      quotient = hn::IfThenElse(hn::Eq(b, zero), plain, quotient);
    }
    span.store(quotient, d, static_cast<T*>(blocks[0]));
    span.store(rest, d, static_cast<T*>(blocks[1]));
  });
}

void divmod(const Call& call) {
  dispatch_compute<kNumbers>(call.dtype(), [&]<class T>() HWY_ATTR {
    constexpr DType kType = kDTypeOf<T>;
    for_each_block<4>(call,
                      {{{call.output(0), kType},
                        {call.output(1), kType},
                        {call.tensor(0), kType},
                        {call.tensor(1), kType}}},
                      {divmod_block<T>, nullptr, 2, vector_grain(8), convert});
  });
}

void register_arithmetic(Registry& registry) {
  registry.add("aten::add.Tensor", kNumbers, kTakesAnything, add);
  registry.add("aten::rsub.Tensor", kNumbers, kTakesAnything, rsub);
  registry.add("aten::mul.Tensor", kNumbers, kTakesAnything, mul);
  registry.add("opmux::divmod", kNumbers, kTakesAnything, divmod);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(arithmetic)
#endif
