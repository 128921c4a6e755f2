// Exponentials, logarithms, hyperbolic functions, roots and rounding.
#include <array>
#include <limits>
#include <numbers>

#include "simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/math.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "elementwise/functions-inl.hpp"
#include "elementwise/map-inl.hpp"
#include "math/exponentials-inl.hpp"
#include "math/logarithms-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

constexpr MapTuning kCommon{.cost = 20};
constexpr MapTuning kOccasional{.cost = 32, .unroll = 2};

/// Within 3 ULP.
template <class D, class V>
HWY_INLINE V erf(D d, V x) {
  if constexpr (sizeof(hn::TFromD<D>) == 4) {
    // 1 - exp(-a - a p(a)): one formula, which is relatively accurate at 0 too.
    static constexpr std::array kFit{4.07066982e-05F, -0.000380994636F, 0.00125173794F,
                                     0.000205718112F, -0.0193217117F,   0.102814406F,
                                     0.636616468F,    0.128379211F};
    const V a = no_more_than(splat(d, 4), hn::Abs(x));
    return hn::CopySign(expm1_in_normal_range<true>(d, hn::NegMulSub(a, polynomial(d, a, kFit), a)),
                        x);
  } else {
    static constexpr std::array kFit{
        -7.801197108481594e-10, 1.3722979813650925e-08,  -1.620917650171862e-07,
        1.6447517720355437e-06, -1.4924744663572933e-05, 0.00012055295320316349,
        -0.000854832598968354,  0.005223977607423014,    -0.026866170643276135,
        0.11283791670945252,    -0.3761263890318355,     0.12837916709551256};
    const V a = hn::Abs(x);
    const V near = hn::MulAdd(a, polynomial(d, a * a, kFit), a);
    const V tail = normal_tail(d, a * splat(d, std::numbers::sqrt2));
    return hn::CopySign(hn::IfThenElse(hn::Ge(a, splat(d, 1)), splat(d, 1) - (tail + tail), near),
                        x);
  }
}

struct Erf {
  template <class D, class V>
  HWY_INLINE V operator()(D d, V x) const {
    return erf(d, x);
  }
};

struct Tanh {
  template <class D, class V>
  HWY_INLINE V operator()(D d, V x) const {
    return tanh(d, x);
  }
};

/// Within 3 ULP.
struct Sinh : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    const V grown = expm1_in_normal_range(d, hn::Abs(x));
    const V doubled = grown + (grown / (grown + splat(d, 1)));
    return {doubled * hn::CopySignToAbs(splat(d, 0.5), x), has_normal_exp(d, x)};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return hn::CopySign(exp_in_any_range(d, hn::Abs(x), 0.5), x);
  }
};

/// Within 2 ULP.
struct Cosh : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    const V grown = exp_in_normal_range(d, hn::Abs(x));
    return {hn::MulAdd(grown, splat(d, 0.5), splat(d, 0.5) / grown), has_normal_exp(d, x)};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return exp_in_any_range(d, hn::Abs(x), 0.5);
  }
};

/// What asinh and acosh are where the square of `a` may overflow.
template <class D, class V>
HWY_INLINE V log_of_twice(D d, V a) {
  const V logarithm = LogFunction<>::fast_path(d, a).value + splat(d, std::numbers::ln2);
  return hn::IfThenElse(hn::Lt(a, hn::Inf(d)), logarithm, a);
}

/// Within 3 ULP.
struct Asinh : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    const V one = splat(d, 1);
    const V a = hn::Abs(x);
    const V excess = hn::MulAdd(a, a / (one + hn::Sqrt(hn::MulAdd(a, a, one))), a);
    return {hn::CopySignToAbs(Log1pFunction::fast_path(d, excess).value, x),
            hn::Lt(a, splat(d, 1e18))};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return hn::CopySign(log_of_twice(d, hn::Abs(x)), x);
  }
};

/// Within 3 ULP.
struct Acosh : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    const V above = x - splat(d, 1);
    const V excess = above + hn::Sqrt(hn::MulAdd(above, above, above + above));
    return {Log1pFunction::fast_path(d, excess).value,
            hn::And(hn::Ge(x, splat(d, 1)), hn::Lt(x, splat(d, 1e18)))};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return hn::IfThenElse(hn::Lt(x, splat(d, 1)), hn::NaN(d), log_of_twice(d, x));
  }
};

/// Within 3 ULP.
struct Atanh : HasSlowPath {
  template <class D, class V>
  static HWY_INLINE FastResult<D> fast_path(D d, V x) {
    const V a = hn::Abs(x);
    const V twice = a + a;
    // 2a / (1 - a), with the larger term exact where a is small.
    const V doubled =
        Log1pFunction::fast_path(d, hn::MulAdd(twice, a / (splat(d, 1) - a), twice)).value;
    return {doubled * hn::CopySignToAbs(splat(d, 0.5), x), hn::Lt(a, splat(d, 1))};
  }
  template <class D, class V>
  static HWY_INLINE V slow_path(D d, V x) {
    return hn::IfThenElse(hn::Eq(hn::Abs(x), splat(d, 1)), x * hn::Inf(d), hn::NaN(d));
  }
};

/// The logarithm's bound, and one epsilon absolutely for the quotient.
void logit(const Call& call) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const schema::logit args{call};
  const double eps = *args.eps;
  double high = kInfinity;
  // As in PyTorch, the upper bound is a number of the dtype.
  if (eps >= 0)
    dispatch<kFloats>(call.dtype(), [&]<class T>() { high = cast<double>(cast<T>(1 - eps)); });
  dispatch_compute<kFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    const auto least = static_cast<T>(eps >= 0 ? eps : -kInfinity);
    const auto most = static_cast<T>(high);
    map_as<T, 1, MapTuning{.cost = 32, .unroll = 1}>(call, [least, most](auto d, auto x) HWY_ATTR {
      const auto p = hn::IfThenElse(hn::Lt(x, hn::Set(d, least)), hn::Set(d, least),
                                    no_more_than(hn::Set(d, most), x));
      return fast_or_slow_path(LogFunction<>{}, d, p / (splat(d, 1) - p));
    });
  });
}

/// Without an instruction for it, Highway's rounding loses the sign of a zero.
template <class Rounding>
void add_rounding(Registry& registry, const char* op, Rounding /*rounding*/) {
  add_elementwise<kFloats, 1, MapTuning{.unroll = 2, .halves = true}>(
      registry, op, [](auto, auto x) HWY_ATTR {
        return HWY_TARGET == HWY_SSE2 ? hn::CopySign(Rounding{}(x), x) : Rounding{}(x);
      });
}

template <class D, class V>
HWY_INLINE void store_frexp(D d, V x, const BlockCursor& cursor, size_t index) {
  using T = hn::TFromD<D>;
  const hn::RebindToSigned<D> d_bits;
  const hn::Rebind<std::int32_t, D> d_exponent;
  constexpr int kFractionBits = hwy::MantissaBits<T>();
  const V field = hn::Inf(d);
  const V half = splat(d, 0.5);
  const auto field_of = [&](V value) HWY_ATTR {
    const auto bits = hn::BitCast(hn::RebindToUnsigned<D>(), hn::And(value, field));
    return hn::BitCast(d_bits, hn::ShiftRight<kFractionBits>(bits));
  };
  V mantissa = hn::Or(hn::AndNot(field, x), half);
  auto exponent = field_of(x) - field_of(half);
  const auto normal = is_positive_normal(d, hn::And(x, field));
  if (HWY_UNLIKELY(!hn::AllTrue(d, normal))) {
    const V scaled = x * hn::Set(d, hwy::MantissaEnd<T>());
    const auto subnormal = hn::AndNot(normal, is_positive_normal(d, hn::Abs(scaled)));
    const auto lowered = field_of(scaled) - field_of(half) - hn::Set(d_bits, kFractionBits);
    mantissa = hn::IfThenElse(
        normal, mantissa, hn::IfThenElse(subnormal, hn::Or(hn::AndNot(field, scaled), half), x));
    exponent = hn::IfThenElse(hn::RebindMask(d_bits, normal), exponent,
                              hn::IfThenElseZero(hn::RebindMask(d_bits, subnormal), lowered));
  }
  cursor.store(mantissa, d, 0, index);
  if constexpr (sizeof(T) == sizeof(std::int32_t)) {
    cursor.store(exponent, d_exponent, 1, index);
  } else {
    cursor.store(hn::DemoteTo(d_exponent, exponent), d_exponent, 1, index);
  }
}

template <class T>
HWY_FLATTEN void frexp_blocks(const void* /*state*/, const BlockGrid& grid) {
  const hn::ScalableTag<T> d;
  grid.for_each<3>([&](const BlockCursor& cursor) HWY_ATTR {
    HWY_UNROLL(2)
    for (size_t i = 0; i < 2; ++i) store_frexp(d, cursor.load(d, 2, i), cursor, i);
  });
}

void frexp(const Call& call) {
  dispatch_compute<kFloats>(call.dtype(), [&]<class T>() HWY_ATTR {
    run_elementwise(call, {frexp_blocks<T>, nullptr, 2 * kBytesPerVector / sizeof(T), 8, 2},
                    {{call.output(0), kDTypeOf<T>},
                     {call.output(1), DType::Int32},
                     {call.tensor(schema::kSelf), kDTypeOf<T>}});
  });
}

void register_math(Registry& registry) {
  add_elementwise<kFloats, 1, kCommon>(registry, "aten::exp", ExpFunction{});
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::expm1", Expm1Function{});
  add_elementwise<kFloats, 1, kCommon>(registry, "aten::log", LogFunction<>{});
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::log2", LogFunction<LogBase::Two>{});
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::log10", LogFunction<LogBase::Ten>{});
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::log1p", Log1pFunction{});
  registry.add("aten::logit", kFloats, kTakesAnything, logit);
  add_elementwise<kFloats, 1, kCommon>(registry, "aten::erf", Erf{});

  add_elementwise<kFloats, 1, kCommon>(registry, "aten::tanh", Tanh{});
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::sinh", Sinh{});
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::cosh", Cosh{});
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::asinh", Asinh{});
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::acosh", Acosh{});
  add_elementwise<kFloats, 1, kOccasional>(registry, "aten::atanh", Atanh{});

  // The first two round once, and the third twice.
  constexpr MapTuning kRoot{.cost = 20, .unroll = 2, .halves = true};
  add_elementwise<kFloats, 1, kRoot>(registry, "aten::reciprocal",
                                     [](auto d, auto x) HWY_ATTR { return splat(d, 1) / x; });
  add_elementwise<kFloats, 1, kRoot>(registry, "aten::sqrt",
                                     [](auto, auto x) HWY_ATTR { return hn::Sqrt(x); });
  add_elementwise<kFloats, 1, kRoot>(
      registry, "aten::rsqrt", [](auto d, auto x) HWY_ATTR { return splat(d, 1) / hn::Sqrt(x); });

  add_rounding(registry, "aten::ceil", [](auto x) HWY_ATTR { return hn::Ceil(x); });
  add_rounding(registry, "aten::floor", [](auto x) HWY_ATTR { return hn::Floor(x); });
  add_rounding(registry, "aten::round", [](auto x) HWY_ATTR { return hn::Round(x); });
  add_rounding(registry, "aten::trunc", [](auto x) HWY_ATTR { return hn::Trunc(x); });
  registry.add("aten::frexp.Tensor", kFloats, kTakesAnything, frexp);
}

}  // namespace

ElementwiseKernel math_kernel(Expression::Function function, DType computed) {
  using Function = Expression::Function;
  if (function == Function::Tanh) return float_kernel<1, kCommon, Tanh>(computed);
  if (function == Function::Erf) return float_kernel<1, kCommon, Erf>(computed);
  if (function == Function::Exp) return float_kernel<1, kCommon, ExpFunction>(computed);
  if (function == Function::Expm1) return float_kernel<1, kOccasional, Expm1Function>(computed);
  if (function == Function::Log) return float_kernel<1, kCommon, LogFunction<>>(computed);
  if (function == Function::Log1p) return float_kernel<1, kOccasional, Log1pFunction>(computed);
  return {};
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(math)
#endif
