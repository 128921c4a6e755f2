// Sums, products, quotients, remainders, powers and signs.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "loops/functor.hpp"

namespace opmux::cuda::loops {

/// Integers wrap, which nvcc promises only for unsigned ones.
template <class W>
OPMUX_DEVICE W times(W a, W b) {
  if constexpr (std::is_integral_v<W>) {
    return static_cast<W>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
  } else {
    return a * b;
  }
}

template <class W>
OPMUX_DEVICE W negated(W x) {
  if constexpr (std::is_integral_v<W>) {
    return times(x, W{-1});
  } else {
    return -x;
  }
}

/// a + factor * b. Floats round once, so a factor of 1 or -1 gives the plain sum or difference.
struct ScaledSum : Functor<2> {
  Number factor;

  template <class W>
  OPMUX_DEVICE W operator()(W a, W b) const {
    if constexpr (std::is_integral_v<W>) {
      const auto term = static_cast<std::uint64_t>(times(factor.as<W>(), b));
      return static_cast<W>(static_cast<std::uint64_t>(a) + term);
    } else {
      return std::fma(factor.as<W>(), b, a);
    }
  }
};

struct Addcmul : Functor<3> {
  Number value;

  template <class W>
  OPMUX_DEVICE W operator()(W self, W a, W b) const {
    return std::fma(value.as<W>() * a, b, self);
  }
};

/// It starts from the nearer end, so that the weights 0 and 1 are exact.
struct Lerp : Functor<3> {
  template <class W>
  OPMUX_DEVICE W operator()(W start, W end, W weight) const {
    if (std::abs(weight) < W{0.5}) return std::fma(weight, end - start, start);
    return std::fma(weight - 1, end - start, end);
  }
};

struct LerpByScalar : Functor<2> {
  Number weight;

  template <class W>
  OPMUX_DEVICE W operator()(W start, W end) const {
    return Lerp{}(start, end, weight.as<W>());
  }
};

struct Mul : Functor<2> {
  template <class W>
  OPMUX_DEVICE W operator()(W a, W b) const {
    return times(a, b);
  }
};

struct Div : Functor<2> {
  template <class W>
  OPMUX_DEVICE W operator()(W a, W b) const {
    return a / b;
  }
};

/// An integer-valued quotient, and its remainder.
struct Divmod : Functor<2, FunctorKind::Arithmetic, 2> {
  Faults faults;
  bool floors;  ///< or else the quotient rounds towards zero

  Divmod(const Queue& queue, bool rounds_down)
      : faults(queue, "integer division by zero"), floors(rounds_down) {}

  OPMUX_DEVICE Pair<int64_t, int64_t> operator()(int64_t a, int64_t b) const {
    if (b == 0) {
      faults.report();
      return {0, 0};
    }
    // The lowest integer divided by -1 must wrap.
    if (b == -1) return {negated(a), 0};
    const int64_t quotient = a / b;
    const int64_t remainder = a - (quotient * b);
    if (floors && remainder != 0 && (remainder < 0) != (b < 0))
      return {quotient - 1, remainder + b};
    return {quotient, remainder};
  }

  template <std::floating_point W>
  OPMUX_DEVICE Pair<W, W> operator()(W a, W b) const {
    const W ratio = a / b;
    const W remainder = std::fmod(a, b);
    if (!floors || b == 0) return {std::trunc(ratio), remainder};
    const bool rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
    // Not floor(a / b), which is one too many where a / b rounds up to a whole number.
    const W nearly_whole = ((a - remainder) / b) - (rounded_up ? W{1} : W{0});
    W quotient = std::floor(nearly_whole);
    if (nearly_whole - quotient > W{0.5}) quotient += 1;
    if (nearly_whole == 0) quotient = std::copysign(W{0}, ratio);
    return {quotient, rounded_up ? remainder + b : remainder};
  }
};

struct PartOfDivmod : Functor<2> {
  Divmod divmod;
  bool is_remainder;

  template <class W>
  OPMUX_DEVICE W operator()(W a, W b) const {
    const Pair<W, W> both = divmod(a, b);
    return is_remainder ? both.second : both.first;
  }
};

struct Pow : Functor<2> {
  /// Wraps around. A negative power is a fraction that truncates to 0, unless the base is 1 or -1.
  OPMUX_DEVICE int64_t operator()(int64_t base, int64_t exponent) const {
    if (exponent < 0) {
      if (base != 1 && base != -1) return 0;
      return exponent % 2 == 0 ? 1 : base;
    }
    int64_t result = 1;
    for (; exponent != 0; exponent /= 2, base = times(base, base)) {
      if (exponent % 2 != 0) result = times(result, base);
    }
    return result;
  }

  template <std::floating_point W>
  OPMUX_DEVICE W operator()(W base, W exponent) const {
    return std::pow(base, exponent);
  }
};

struct Abs : Functor<1> {
  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    if constexpr (std::is_integral_v<W>) {
      return x < 0 ? negated(x) : x;
    } else {
      return std::fabs(x);
    }
  }
};

struct Neg : Functor<1> {
  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    return negated(x);
  }
};

/// The sign of NaN is 0.
struct Sign : Functor<1> {
  template <class W>
  OPMUX_DEVICE W operator()(W x) const {
    if (x > 0) return 1;
    return x < 0 ? W{-1} : W{0};
  }
};

inline constexpr DTypeSet kVectorizedInSums = kFloats | DType::Int32 | DType::Int64;

/// Computes `first + alpha * second`, or the difference. First and Second are argument positions.
template <int First, int Second, bool Subtracts>
void scaled_sum(const Call& call, const Queue& queue) {
  const schema::add_Tensor args{call};
  Scalar alpha = args.alpha;
  if (Subtracts && is_integral(call.dtype())) alpha = 0 - alpha.to<std::uint64_t>();
  if (Subtracts && is_float(call.dtype())) alpha = -alpha.to<double>();
  apply<kReals, kVectorizedInSums>(call, queue, ScaledSum{{}, Number(alpha)},
                                   {call.arg(First), call.arg(Second)});
}

inline void quotient_or_remainder(const Call& call, const Queue& queue, bool floors,
                                  bool is_remainder) {
  apply<kNumbers, DTypeSet{}>(call, queue, PartOfDivmod{{}, Divmod(queue, floors), is_remainder});
}

inline void rounded_division(const Call& call, const Queue& queue) {
  const schema::div_Tensor_mode args{call};
  if (!args.rounding_mode) return apply<kFloats, kModelFloats>(call, queue, Div{});
  quotient_or_remainder(call, queue, *args.rounding_mode == "floor", false);
}

template <bool Floors>
void division_remainder(const Call& call, const Queue& queue) {
  quotient_or_remainder(call, queue, Floors, true);
}

inline void divmod(const Call& call, const Queue& queue) {
  apply<kNumbers, DTypeSet{}>(call, queue, Divmod(queue, true));
}

inline void addcmul(const Call& call, const Queue& queue) {
  apply<kFloats, DTypeSet{}>(call, queue, Addcmul{{}, Number(schema::addcmul{call}.value)});
}

inline void lerp_by_scalar(const Call& call, const Queue& queue) {
  apply<kFloats, DTypeSet{}>(call, queue,
                             LerpByScalar{{}, Number(schema::lerp_Scalar{call}.weight)});
}

inline void register_arithmetic(Kernels& kernels) {
  using schema::kOther;
  using schema::kSelf;
  kernels.add("aten::add.Tensor", kReals, kTakesOperands, scaled_sum<kSelf, kOther, false>);
  kernels.add("aten::sub.Tensor", kNumbers, kTakesOperands, scaled_sum<kSelf, kOther, true>);
  kernels.add("aten::rsub.Tensor", kNumbers, kTakesOperands, scaled_sum<kOther, kSelf, true>);
  add_functor<Mul, kReals, kVectorizedInSums>(kernels, "aten::mul.Tensor");
  kernels.add("aten::addcmul", kFloats, kTakesOperands, addcmul);
  kernels.add("aten::lerp.Scalar", kFloats, kTakesOperands, lerp_by_scalar);
  add_functor<Lerp, kFloats, DTypeSet{}>(kernels, "aten::lerp.Tensor");
  add_functor<Pow, kNumbers, kModelFloats>(kernels, "aten::pow.Tensor_Tensor");

  add_float_functor<Div>(kernels, "aten::div.Tensor");
  kernels.add("aten::div.Tensor_mode", kNumbers, kTakesOperands, rounded_division);
  kernels.add("aten::fmod.Tensor", kNumbers, kTakesOperands, division_remainder<false>);
  kernels.add("aten::remainder.Tensor", kNumbers, kTakesOperands, division_remainder<true>);
  kernels.add("opmux::divmod", kNumbers, kTakesOperands, divmod);

  add_functor<Abs, kNumbers, kModelFloats>(kernels, "aten::abs");
  add_functor<Neg, kNumbers, kModelFloats>(kernels, "aten::neg");
  add_functor<Sign, kReals, kModelFloats>(kernels, "aten::sign");
}

}  // namespace opmux::cuda::loops
