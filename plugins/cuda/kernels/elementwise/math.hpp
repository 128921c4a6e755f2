// The functions of a math library.
#pragma once

#include <limits>
#include <opmux/sdk/schema.hpp>

#include "driver.hpp"
#include "loops/formula.hpp"

namespace opmux::cuda::loops {

#define OPMUX_UNARY_FORMULA(NAME, EXPRESSION) \
  struct NAME : Formula<1> {                  \
    template <class W>                        \
    OPMUX_DEVICE W operator()(W x) const {    \
      return EXPRESSION;                      \
    }                                         \
  };
OPMUX_UNARY_FORMULA(Reciprocal, 1 / x)
OPMUX_UNARY_FORMULA(Sqrt, std::sqrt(x))
#ifdef __CUDACC__
OPMUX_UNARY_FORMULA(Rsqrt, ::rsqrt(x))
#else
OPMUX_UNARY_FORMULA(Rsqrt, 1 / std::sqrt(x))
#endif
OPMUX_UNARY_FORMULA(Exp, std::exp(x))
OPMUX_UNARY_FORMULA(Expm1, std::expm1(x))
OPMUX_UNARY_FORMULA(Log, std::log(x))
OPMUX_UNARY_FORMULA(Log2, std::log2(x))
OPMUX_UNARY_FORMULA(Log10, std::log10(x))
OPMUX_UNARY_FORMULA(Log1p, std::log1p(x))
OPMUX_UNARY_FORMULA(Sin, std::sin(x))
OPMUX_UNARY_FORMULA(Cos, std::cos(x))
OPMUX_UNARY_FORMULA(Tan, std::tan(x))
OPMUX_UNARY_FORMULA(Asin, std::asin(x))
OPMUX_UNARY_FORMULA(Acos, std::acos(x))
OPMUX_UNARY_FORMULA(Atan, std::atan(x))
OPMUX_UNARY_FORMULA(Sinh, std::sinh(x))
OPMUX_UNARY_FORMULA(Cosh, std::cosh(x))
OPMUX_UNARY_FORMULA(Tanh, std::tanh(x))
OPMUX_UNARY_FORMULA(Asinh, std::asinh(x))
OPMUX_UNARY_FORMULA(Acosh, std::acosh(x))
OPMUX_UNARY_FORMULA(Atanh, std::atanh(x))
OPMUX_UNARY_FORMULA(Erf, std::erf(x))
OPMUX_UNARY_FORMULA(Ceil, std::ceil(x))
OPMUX_UNARY_FORMULA(Floor, std::floor(x))
OPMUX_UNARY_FORMULA(Trunc, std::trunc(x))
// Halves go to the even neighbour, where std::round takes them away from zero.
OPMUX_UNARY_FORMULA(Round, std::nearbyint(x))
#undef OPMUX_UNARY_FORMULA

struct Atan2 : Formula<2> {
  template <class W>
  OPMUX_DEVICE W operator()(W y, W x) const {
    return std::atan2(y, x);
  }
};

struct Logit : Formula<1> {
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

struct Frexp : Formula<1, FormulaKind::Arithmetic, 2> {
  template <class W>
  OPMUX_DEVICE Both<W, std::int32_t> operator()(W x) const {
    int exponent = 0;
    const W mantissa = std::frexp(x, &exponent);
    // C leaves the exponent of an infinity or a NaN unspecified.
    return {mantissa, std::fabs(mantissa) < 1 ? exponent : 0};
  }
};

inline void logit(const Call& call, const Queue& queue) {
  const schema::logit args{call};
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Logit formula{{}, Number(-kInfinity), Number(kInfinity)};
  // Core has replaced an eps of None with a negative one.
  if (const double eps = *args.eps; eps >= 0) {
    formula.low = Number(eps);
    // As in PyTorch, the upper bound is a number of the dtype: for a tiny eps it is 1.
    dispatch<kFloats>(call.dtype(), [&]<class T>() { formula.high = Number(cast<T>(1 - eps)); });
  }
  apply<kFloats, DType::Float32>(call, queue, formula);
}

/// Integers are whole already.
inline void keep_whole(const Call& call, const Queue& queue) {
  const TensorView self = call.tensor(schema::kSelf);
  if (call.output().data() != self.data()) copy_tensor(queue, call.output(), self);
}

template <class F>
void add_rounding(Kernels& kernels, const char* op) {
  add_function<F>(kernels, op);
  kernels.add(op, kIntegers, kTakesAnything, keep_whole);
}

/// For a long function that models seldom use: eight copies of it, for 16-bit packs, build slowly.
template <class F>
void add_rare_function(Kernels& kernels, const char* op) {
  add_formula<F, kFloats, DType::Float32>(kernels, op);
}

inline void register_math(Kernels& kernels) {
  add_function<Reciprocal>(kernels, "aten::reciprocal");
  add_function<Sqrt>(kernels, "aten::sqrt");
  add_function<Rsqrt>(kernels, "aten::rsqrt");
  add_function<Exp>(kernels, "aten::exp");
  add_function<Log>(kernels, "aten::log");
  add_function<Sin>(kernels, "aten::sin");
  add_function<Cos>(kernels, "aten::cos");
  add_function<Tanh>(kernels, "aten::tanh");
  add_function<Erf>(kernels, "aten::erf");
  add_function<Frexp>(kernels, "aten::frexp.Tensor");

  add_rare_function<Expm1>(kernels, "aten::expm1");
  add_rare_function<Log2>(kernels, "aten::log2");
  add_rare_function<Log10>(kernels, "aten::log10");
  add_rare_function<Log1p>(kernels, "aten::log1p");
  add_rare_function<Tan>(kernels, "aten::tan");
  add_rare_function<Asin>(kernels, "aten::asin");
  add_rare_function<Acos>(kernels, "aten::acos");
  add_rare_function<Atan>(kernels, "aten::atan");
  add_rare_function<Sinh>(kernels, "aten::sinh");
  add_rare_function<Cosh>(kernels, "aten::cosh");
  add_rare_function<Asinh>(kernels, "aten::asinh");
  add_rare_function<Acosh>(kernels, "aten::acosh");
  add_rare_function<Atanh>(kernels, "aten::atanh");
  add_rare_function<Atan2>(kernels, "aten::atan2");
  kernels.add("aten::logit", kFloats, kTakesOperands, logit);

  add_rounding<Ceil>(kernels, "aten::ceil");
  add_rounding<Floor>(kernels, "aten::floor");
  add_rounding<Trunc>(kernels, "aten::trunc");
  add_rounding<Round>(kernels, "aten::round");
}

}  // namespace opmux::cuda::loops
