// Ops that compare their operands, or choose among them.
#pragma once

#include <limits>
#include <opmux/sdk/schema.hpp>

#include "loops/functor.hpp"

namespace opmux::cuda::loops {

/// The outcomes of comparing two numbers. A comparison op is the set of those for which it is true.
inline constexpr unsigned kBelow = 1;
inline constexpr unsigned kEqual = 2;
inline constexpr unsigned kAbove = 4;
inline constexpr unsigned kUnordered = 8;

struct Compare : Functor<2, FunctorKind::Predicate> {
  unsigned holds_for;

  template <class W>
  OPMUX_DEVICE bool operator()(W a, W b) const {
    unsigned outcome = kUnordered;
    if (a < b) outcome = kBelow;
    if (a == b) outcome = kEqual;
    if (a > b) outcome = kAbove;
    return (outcome & holds_for) != 0;
  }
};

struct IsInfinite : Functor<1, FunctorKind::Predicate> {
  template <class W>
  OPMUX_DEVICE bool operator()(W x) const {
    if constexpr (std::is_integral_v<W>) {
      return false;
    } else {
      return std::fabs(x) == std::numeric_limits<W>::infinity();
    }
  }
};

/// The result is NaN if either operand is.
template <class W>
OPMUX_DEVICE W min_or_max(W a, W b, bool largest) {
  const bool is_nan = b != b;  // NOLINT(misc-redundant-expression): it serves integers too
  return is_nan || (largest ? b > a : b < a) ? b : a;
}

struct MinOrMax : Functor<2> {
  bool largest;

  template <class W>
  OPMUX_DEVICE W operator()(W a, W b) const {
    return min_or_max(a, b, largest);
  }
};

struct Clamp : Functor<3> {
  template <class W>
  OPMUX_DEVICE W operator()(W x, W low, W high) const {
    return min_or_max(min_or_max(x, low, true), high, false);
  }
};

struct Where : Functor<3, FunctorKind::Select> {
  template <class W>
  OPMUX_DEVICE W operator()(W condition, W if_true, W if_false) const {
    return condition != 0 ? if_true : if_false;
  }
};

template <unsigned HoldsFor>
void compare(const Call& call, const Queue& queue) {
  apply<kReals, kModelFloats | DType::Int32 | DType::Int64>(call, queue, Compare{{}, HoldsFor});
}

template <bool Largest>
void minimum_or_maximum(const Call& call, const Queue& queue) {
  apply<kReals, kModelFloats>(call, queue, MinOrMax{{}, Largest});
}

/// The template's parameters are the positions of the op's arguments.
template <int Condition, int IfTrue, int IfFalse>
void where(const Call& call, const Queue& queue) {
  apply<kIntegers, DType::Int16 | DType::Int32 | DType::Int64>(
      call, queue, Where{}, {call.arg(Condition), call.arg(IfTrue), call.arg(IfFalse)});
}

inline void register_comparison(Kernels& kernels) {
  kernels.add("aten::eq.Tensor", kReals, kTakesOperands, compare<kEqual>);
  kernels.add("aten::ne.Tensor", kReals, kTakesOperands, compare<kBelow | kAbove | kUnordered>);
  kernels.add("aten::lt.Tensor", kReals, kTakesOperands, compare<kBelow>);
  kernels.add("aten::le.Tensor", kReals, kTakesOperands, compare<kBelow | kEqual>);
  kernels.add("aten::gt.Tensor", kReals, kTakesOperands, compare<kAbove>);
  kernels.add("aten::ge.Tensor", kReals, kTakesOperands, compare<kAbove | kEqual>);
  add_functor<IsInfinite, kReals, kModelFloats>(kernels, "aten::isinf");

  kernels.add("aten::maximum", kReals, kTakesOperands, minimum_or_maximum<true>);
  kernels.add("aten::minimum", kReals, kTakesOperands, minimum_or_maximum<false>);
  add_functor<Clamp, kNumbers, kModelFloats>(kernels, "aten::clamp");
  add_functor<Clamp, kReals, kModelFloats>(kernels, "aten::clamp.Tensor");

  constexpr std::uint32_t kTakes = kTakesOperands & ~kTakesMixedDTypes;
  using schema::masked_fill_Scalar;
  using schema::where_self;
  kernels.add("aten::where.self", kReals | kFloat8s, kTakes,
              where<where_self::kCondition, where_self::kSelf, where_self::kOther>);
  kernels.add(
      "aten::masked_fill.Scalar", kReals, kTakes,
      where<masked_fill_Scalar::kMask, masked_fill_Scalar::kValue, masked_fill_Scalar::kSelf>);
}

}  // namespace opmux::cuda::loops
