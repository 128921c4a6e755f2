// Sums, products, quotients, remainders and signs.
#include <cmath>
#include <limits>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/arithmetic.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "elementwise/map-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// The types that code is built for, where uint8 can share that of int8.
constexpr DTypeSet kSigned = kNumbers - DType::UInt8;
constexpr MapTuning kOccasional{.cost = 4, .unroll = 2};

template <class T>
void add_scaled_as(const Call& call, T alpha) {
  if constexpr (std::is_integral_v<T>) {
    // Products of most integer types take several instructions.
    if (alpha == 1) return map_as<T, 2>(call, [](auto, auto a, auto b) HWY_ATTR { return a + b; });
    if (alpha == -1) return map_as<T, 2>(call, [](auto, auto a, auto b) HWY_ATTR { return a - b; });
  }
  map_as<T, 2, std::is_integral_v<T> ? kOccasional : kMemoryBound>(
      call,
      [alpha](auto d, auto a, auto b) HWY_ATTR { return hn::MulAdd(hn::Set(d, alpha), b, a); });
}

template <class T>
T alpha_of(const Call& call, bool negated) {
  const schema::add_Tensor args{call};
  const T alpha = args.alpha.to<T>();
  return negated ? static_cast<T>(-alpha) : alpha;
}

template <bool Subtracts>
void add(const Call& call) {
  dispatch_compute<kSigned>(signless(call.dtype()), [&]<class T>() HWY_ATTR {
    add_scaled_as(call, alpha_of<T>(call, Subtracts));
  });
}

void rsub(const Call& call) {
  dispatch_compute<kSigned>(signless(call.dtype()), [&]<class T>() HWY_ATTR {
    const T alpha = alpha_of<T>(call, true);
    map_as<T, 2, std::is_integral_v<T> ? kOccasional : kMemoryBound>(
        call,
        [alpha](auto d, auto a, auto b) HWY_ATTR { return hn::MulAdd(hn::Set(d, alpha), a, b); });
  });
}

// As in PyTorch, these three add their product unrounded, so it may be larger than the dtype holds.

void addcmul(const Call& call) {
  dispatch_compute<kFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    const T value = schema::addcmul{call}.value.to<T>();
    map_as<T, 3, kOccasional>(call, [value](auto d, auto self, auto a, auto b) HWY_ATTR {
      return hn::MulAdd(hn::Mul(hn::Set(d, value), a), b, self);
    });
  });
}

/// It starts from the nearer end, so that the weights 0 and 1 are exact.
template <class D, class V>
V interpolated(D d, V start, V end, V weight) {
  const auto is_near_start = hn::Lt(hn::Abs(weight), hn::Set(d, 0.5F));
  const V factor = hn::IfThenElse(is_near_start, weight, hn::Sub(weight, hn::Set(d, 1)));
  return hn::MulAdd(factor, hn::Sub(end, start), hn::IfThenElse(is_near_start, start, end));
}

void lerp_by_scalar(const Call& call) {
  dispatch_compute<kFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    const T weight = schema::lerp_Scalar{call}.weight.to<T>();
    map_as<T, 2, kOccasional>(call, [weight](auto d, auto start, auto end) HWY_ATTR {
      return interpolated(d, start, end, hn::Set(d, weight));
    });
  });
}

/// Under a 16-bit dtype, a second operand that is one value may be a float32.
template <DTypeSet Types, class Functor>
void scale(const Call& call, Functor functor) {
  const TensorView other = call.tensor(schema::kOther);
  if (kHalves.contains(call.dtype()) && other.numel() == 1 && other.dtype() == DType::Float32) {
    const float given = *other.data<float>();
    const float factor = std::isnan(given) ? std::numeric_limits<float>::quiet_NaN() : given;
    const auto by_factor = [=](auto d, auto x)
                               HWY_ATTR { return functor(d, x, hn::Set(d, factor)); };
    if (map_halves(call, by_factor, 0, std::index_sequence<0>{})) return;
  }
  dispatch_compute<Types>(signless(call.dtype()),
                          [&]<class T>() HWY_ATTR { map_as<T, 2, kMemoryBound>(call, functor); });
}

void mul(const Call& call) {
  scale<kSigned>(call, [](auto, auto a, auto b) HWY_ATTR { return hn::Mul(a, b); });
}

void div(const Call& call) {
  scale<kFloats>(call, [](auto, auto a, auto b) HWY_ATTR { return a / b; });
}

template <class V>
struct Division {
  V quotient;
  V rest;
};

/// Exact. A fused a - trunc(a / b) * b is, while the quotient is small enough to be at most one
/// off.
template <class D, class V>
HWY_INLINE V truncated_remainder(D d, V a, V b, V quotient) {
  using T = hn::TFromD<D>;
  const auto easy =
      hn::And(hn::Lt(hn::Abs(quotient), hn::Set(d, hwy::MantissaEnd<T>())), hn::IsFinite(b));
  if (HWY_NATIVE_FMA && hn::AllTrue(d, easy)) {
    const V rest = hn::NegMulAdd(hn::Abs(quotient), hn::Abs(b), hn::Abs(a));
    return hn::CopySign(hn::IfThenElse(hn::Lt(rest, hn::Zero(d)), rest + hn::Abs(b), rest), a);
  }
  return lane_by_lane(d, [](T x, T y) { return std::fmod(x, y); }, a, b);
}

template <class D, class V>
HWY_INLINE V truncated_quotient(D d, V a, V b) {
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return hn::CopySign(hn::Trunc(a / b), a / b);
  } else {
    if (HWY_UNLIKELY(!hn::AllFalse(d, hn::Eq(b, hn::Zero(d))))) check_divisor(0);
    // Highway leaves the lowest integer over -1 open, and it must wrap.
    const auto negates = hn::Eq(b, hn::Set(d, -1));
    return hn::IfThenElse(negates, hn::Neg(a),
                          hn::Div(a, hn::IfThenElse(negates, hn::Set(d, 1), b)));
  }
}

/// The quotient rounds towards zero, and the remainder has the dividend's sign.
template <class D, class V>
HWY_INLINE Division<V> truncated_division(D d, V a, V b) {
  const V quotient = truncated_quotient(d, a, b);
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    return {quotient, truncated_remainder(d, a, b, quotient)};
  } else {
    return {quotient, a - hn::Mul(quotient, b)};
  }
}

/// The quotient rounds down, and the remainder has the divisor's sign.
template <class D, class V>
HWY_INLINE Division<V> floored_division(D d, V a, V b) {
  const V zero = hn::Zero(d);
  const V one = splat(d, 1);
  const Division<V> truncated = truncated_division(d, a, b);
  const V rest = truncated.rest;
  const auto rounds_down =
      hn::And(hn::Ne(rest, zero), hn::Xor(hn::Lt(rest, zero), hn::Lt(b, zero)));
  V quotient = truncated.quotient;
  if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
    // A whole number but for its rounding error.
    const V nearly = ((a - rest) / b) - hn::IfThenElseZero(rounds_down, one);
    const V below = hn::Floor(nearly);
    quotient = hn::MaskedAddOr(below, hn::Gt(nearly - below, splat(d, 0.5)), below, one);
    quotient = hn::IfThenElse(hn::Eq(nearly, zero), hn::CopySign(zero, a / b), quotient);
    quotient = hn::IfThenElse(hn::Eq(b, zero), a / b, quotient);
  } else {
    quotient = hn::MaskedSubOr(quotient, rounds_down, quotient, one);
  }
  return {quotient, hn::MaskedAddOr(rest, rounds_down, rest, b)};
}

/// No processor divides narrower integers faster, so they are widened.
template <class Body>
void dispatch_division(DType dtype, const Body& body) {
  const bool narrow = is_integral(dtype) && item_size(dtype) < 4;
  dispatch_compute<kFloats | DType::Int32 | DType::Int64>(narrow ? DType::Int32 : dtype, body);
}

constexpr MapTuning kDivision{.cost = 60, .unroll = 1};

template <class Functor>
void divide(const Call& call, Functor functor) {
  dispatch_division(call.dtype(),
                    [&]<class T>() HWY_ATTR { map_as<T, 2, kDivision>(call, functor); });
}

void div_rounding(const Call& call) {
  const schema::div_Tensor_mode args{call};
  if (!args.rounding_mode) return div(call);
  if (*args.rounding_mode == "trunc")
    return divide(call,
                  [](auto d, auto a, auto b) HWY_ATTR { return truncated_quotient(d, a, b); });
  divide(call, [](auto d, auto a, auto b) HWY_ATTR { return floored_division(d, a, b).quotient; });
}

void fmod(const Call& call) {
  divide(call, [](auto d, auto a, auto b) HWY_ATTR { return truncated_division(d, a, b).rest; });
}

void remainder(const Call& call) {
  divide(call, [](auto d, auto a, auto b) HWY_ATTR { return floored_division(d, a, b).rest; });
}

template <class T>
HWY_FLATTEN void divmod_blocks(const void* /*state*/, const BlockGrid& grid) {
  const hn::ScalableTag<T> d;
  grid.for_each<4>([&](const BlockCursor& cursor) HWY_ATTR {
    const auto division = floored_division(d, cursor.load(d, 2, 0), cursor.load(d, 3, 0));
    cursor.store(division.quotient, d, 0, 0);
    cursor.store(division.rest, d, 1, 0);
  });
}

void divmod(const Call& call) {
  const schema::opmux_divmod args{call};
  dispatch_division(call.dtype(), [&]<class T>() HWY_ATTR {
    constexpr DType kType = kDTypeOf<T>;
    run_elementwise(call,
                    {divmod_blocks<T>, nullptr, kBytesPerVector / sizeof(T), kDivision.cost, 2},
                    {{call.output(0), kType},
                     {call.output(1), kType},
                     {args.self, kType},
                     {args.other, kType}});
  });
}

/// `on_bits(bits, sign)` serves the 16-bit floats, which then need no widening.
template <class Functor, class OnBits>
void change_sign(const Call& call, Functor functor, OnBits on_bits) {
  if (kHalves.contains(call.dtype())) {
    return map_as<std::int16_t, 1>(
        call, [on_bits](auto d, auto x) HWY_ATTR { return on_bits(x, hn::SignBit(d)); });
  }
  dispatch<kSigned - kHalves>(signless(call.dtype()),
                              [&]<class T>() HWY_ATTR { map_as<T, 1>(call, functor); });
}

void abs(const Call& call) {
  change_sign(
      call, [](auto, auto x) HWY_ATTR { return hn::Abs(x); },
      [](auto bits, auto sign) HWY_ATTR { return hn::AndNot(sign, bits); });
}

void neg(const Call& call) {
  change_sign(
      call, [](auto, auto x) HWY_ATTR { return hn::Neg(x); },
      [](auto bits, auto sign) HWY_ATTR { return hn::Xor(sign, bits); });
}

void register_arithmetic(Registry& registry) {
  registry.add("aten::add.Tensor", kNumbers, kTakesAnything, add<false>);
  registry.add("aten::sub.Tensor", kNumbers, kTakesAnything, add<true>);
  registry.add("aten::rsub.Tensor", kNumbers, kTakesAnything, rsub);
  registry.add("aten::mul.Tensor", kNumbers, kTakesAnything, mul);
  registry.add("aten::addcmul", kFloats, kTakesAnything, addcmul);
  registry.add("aten::lerp.Scalar", kFloats, kTakesAnything, lerp_by_scalar);
  add_elementwise<kFloats, 3, kOccasional>(registry, "aten::lerp.Tensor",
                                           [](auto d, auto start, auto end, auto weight) HWY_ATTR {
                                             return interpolated(d, start, end, weight);
                                           });
  registry.add("aten::div.Tensor", kFloats, kTakesAnything, div);
  registry.add("aten::div.Tensor_mode", kNumbers, kTakesAnything, div_rounding);
  registry.add("aten::fmod.Tensor", kNumbers, kTakesAnything, fmod);
  registry.add("aten::remainder.Tensor", kNumbers, kTakesAnything, remainder);
  registry.add("opmux::divmod", kNumbers, kTakesAnything, divmod);
  registry.add("aten::abs", kSigned, kTakesAnything, abs);
  registry.add("aten::neg", kNumbers, kTakesAnything, neg);
  add_elementwise<kSigned, 1, kOccasional>(registry, "aten::sign", [](auto d, auto x) HWY_ATTR {
    const auto one = splat(d, 1);
    return hn::IfThenElseZero(hn::Gt(x, hn::Zero(d)), one) -
           hn::IfThenElseZero(hn::Lt(x, hn::Zero(d)), one);
  });
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(arithmetic)
#endif
