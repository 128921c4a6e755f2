// The functions of a math library.
#pragma once

#include <limits>
#include <numbers>
#include <opmux/sdk/schema.hpp>

#include "driver.hpp"
#include "loops/functor.hpp"

namespace opmux::cuda::loops {

#define OPMUX_UNARY_FUNCTOR(NAME, EXPRESSION) \
  struct NAME : Functor<1> {                  \
    template <class W>                        \
    OPMUX_DEVICE W operator()(W x) const {    \
      return EXPRESSION;                      \
    }                                         \
  };
OPMUX_UNARY_FUNCTOR(Reciprocal, 1 / x)
OPMUX_UNARY_FUNCTOR(Sqrt, std::sqrt(x))
#ifdef __CUDACC__
OPMUX_UNARY_FUNCTOR(Rsqrt, ::rsqrt(x))
#else
OPMUX_UNARY_FUNCTOR(Rsqrt, 1 / std::sqrt(x))
#endif
OPMUX_UNARY_FUNCTOR(Exp, std::exp(x))
OPMUX_UNARY_FUNCTOR(Expm1, std::expm1(x))
OPMUX_UNARY_FUNCTOR(Log, std::log(x))
OPMUX_UNARY_FUNCTOR(Log2, std::log2(x))
OPMUX_UNARY_FUNCTOR(Log10, std::log10(x))
OPMUX_UNARY_FUNCTOR(Log1p, std::log1p(x))
OPMUX_UNARY_FUNCTOR(Sin, std::sin(x))
OPMUX_UNARY_FUNCTOR(Cos, std::cos(x))
OPMUX_UNARY_FUNCTOR(Tan, std::tan(x))
OPMUX_UNARY_FUNCTOR(Asin, std::asin(x))
OPMUX_UNARY_FUNCTOR(Acos, std::acos(x))
OPMUX_UNARY_FUNCTOR(Atan, std::atan(x))
OPMUX_UNARY_FUNCTOR(Sinh, std::sinh(x))
OPMUX_UNARY_FUNCTOR(Cosh, std::cosh(x))
OPMUX_UNARY_FUNCTOR(Tanh, std::tanh(x))
OPMUX_UNARY_FUNCTOR(Asinh, std::asinh(x))
OPMUX_UNARY_FUNCTOR(Acosh, std::acosh(x))
OPMUX_UNARY_FUNCTOR(Atanh, std::atanh(x))
OPMUX_UNARY_FUNCTOR(Erf, std::erf(x))
OPMUX_UNARY_FUNCTOR(Erfc, std::erfc(x))
OPMUX_UNARY_FUNCTOR(Lgamma, std::lgamma(x))
OPMUX_UNARY_FUNCTOR(Ceil, std::ceil(x))
OPMUX_UNARY_FUNCTOR(Floor, std::floor(x))
OPMUX_UNARY_FUNCTOR(Trunc, std::trunc(x))
// Halves go to the even neighbour, where std::round takes them away from zero.
OPMUX_UNARY_FUNCTOR(Round, std::nearbyint(x))
#undef OPMUX_UNARY_FUNCTOR

struct Atan2 : Functor<2> {
  template <class W>
  OPMUX_DEVICE W operator()(W y, W x) const {
    return std::atan2(y, x);
  }
};

struct Hypot : Functor<2> {
  template <class W>
  OPMUX_DEVICE W operator()(W a, W b) const {
    return std::hypot(a, b);
  }
};

/// Halley's method, from the series near 0 and from Winitzki's approximation elsewhere. CUDA has
/// an erfinv, but the host does not, and so the simulation could not test it.
struct Erfinv : Functor<1> {
  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    constexpr double kSlopeAtZero = 2 * std::numbers::inv_sqrtpi;
    constexpr double kWinitzki = 0.147;
    const double y = std::fabs(static_cast<double>(x));
    if (y == 1) return x * std::numeric_limits<W>::infinity();
    if (!(y < 1)) return std::numeric_limits<W>::quiet_NaN();
    const bool is_tail = y > 0.5;
    double root = y / kSlopeAtZero;
    if (is_tail) {
      const double logarithm = std::log((1 - y) * (1 + y));
      const double middle = (2 / (std::numbers::pi * kWinitzki)) + (logarithm / 2);
      root = std::sqrt(std::sqrt((middle * middle) - (logarithm / kWinitzki)) - middle);
    }
#pragma unroll 1
    for (int turn = 0; turn < 4; ++turn) {
      const double excess = is_tail ? (1 - y) - std::erfc(root) : std::erf(root) - y;
      root -= excess / ((kSlopeAtZero * std::exp(-root * root)) + (root * excess));
    }
    return std::copysign(static_cast<W>(root), x);
  }
};

struct Logit : Functor<1> {
  Number low;
  Number high;

  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    if (x < low.as<W>()) {
      x = low.as<W>();
    } else if (x > high.as<W>()) {
      x = high.as<W>();
    }
    return std::log(x / (1 - x));
  }
};

struct Frexp : Functor<1, FunctorKind::Arithmetic, 2> {
  template <class W>
  OPMUX_DEVICE Pair<W, std::int32_t> operator()(W x) const {
    int exponent = 0;
    const W mantissa = std::frexp(x, &exponent);
    // C leaves the exponent of an infinity or a NaN unspecified.
    return {mantissa, std::fabs(mantissa) < 1 ? exponent : 0};
  }
};

inline void logit(const Call& call, const Queue& queue) {
  const schema::logit args{call};
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Logit functor{{}, Number(-kInfinity), Number(kInfinity)};
  // Core has replaced an eps of None with a negative one.
  if (const double eps = *args.eps; eps >= 0) {
    functor.low = Number(eps);
    // As in PyTorch, the upper bound is a number of the dtype: for a tiny eps it is 1.
    dispatch<kFloats>(call.dtype(), [&]<class T>() { functor.high = Number(cast<T>(1 - eps)); });
  }
  apply<kFloats, DType::Float32>(call, queue, functor);
}

/// Rounding leaves an integer as it is.
inline void round_integers(const Call& call, const Queue& queue) {
  const TensorView self = call.tensor(schema::kSelf);
  if (call.output().data() != self.data()) copy_tensor(queue, call.output(), self);
}

template <class F>
void add_rounding(Kernels& kernels, const char* op) {
  add_float_functor<F>(kernels, op);
  kernels.add(op, kIntegers, kTakesAnything, round_integers);
}

/// For a long function that models seldom use. It is not vectorized for the 16-bit floats, because
/// eight inlined copies of it build slowly.
template <class F>
void add_rare_float_functor(Kernels& kernels, const char* op) {
  add_functor<F, kFloats, DType::Float32>(kernels, op);
}

inline void register_math(Kernels& kernels) {
  add_float_functor<Reciprocal>(kernels, "aten::reciprocal");
  add_float_functor<Sqrt>(kernels, "aten::sqrt");
  add_float_functor<Rsqrt>(kernels, "aten::rsqrt");
  add_float_functor<Exp>(kernels, "aten::exp");
  add_float_functor<Log>(kernels, "aten::log");
  add_float_functor<Sin>(kernels, "aten::sin");
  add_float_functor<Cos>(kernels, "aten::cos");
  add_float_functor<Tanh>(kernels, "aten::tanh");
  add_float_functor<Erf>(kernels, "aten::erf");
  add_float_functor<Frexp>(kernels, "aten::frexp.Tensor");

  add_rare_float_functor<Expm1>(kernels, "aten::expm1");
  add_rare_float_functor<Log2>(kernels, "aten::log2");
  add_rare_float_functor<Log10>(kernels, "aten::log10");
  add_rare_float_functor<Log1p>(kernels, "aten::log1p");
  add_rare_float_functor<Tan>(kernels, "aten::tan");
  add_rare_float_functor<Asin>(kernels, "aten::asin");
  add_rare_float_functor<Acos>(kernels, "aten::acos");
  add_rare_float_functor<Atan>(kernels, "aten::atan");
  add_rare_float_functor<Sinh>(kernels, "aten::sinh");
  add_rare_float_functor<Cosh>(kernels, "aten::cosh");
  add_rare_float_functor<Asinh>(kernels, "aten::asinh");
  add_rare_float_functor<Acosh>(kernels, "aten::acosh");
  add_rare_float_functor<Atanh>(kernels, "aten::atanh");
  add_rare_float_functor<Atan2>(kernels, "aten::atan2");
  add_functor<Erfc, kFloats, DTypeSet{}>(kernels, "aten::erfc");
  add_functor<Erfinv, kFloats, DTypeSet{}>(kernels, "aten::erfinv");
  add_functor<Lgamma, kFloats, DTypeSet{}>(kernels, "aten::lgamma");
  add_functor<Hypot, kFloats, DTypeSet{}>(kernels, "aten::hypot");
  kernels.add("aten::logit", kFloats, kTakesOperands, logit);

  add_rounding<Ceil>(kernels, "aten::ceil");
  add_rounding<Floor>(kernels, "aten::floor");
  add_rounding<Trunc>(kernels, "aten::trunc");
  add_rounding<Round>(kernels, "aten::round");
}

}  // namespace opmux::cuda::loops
