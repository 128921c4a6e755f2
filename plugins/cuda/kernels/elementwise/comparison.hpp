// Ops that compare their operands, or choose among them.
#pragma once

#include <limits>
#include <opmux/sdk/schema.hpp>

#include "loops/formula.hpp"

namespace opmux::cuda::loops {

/// How two numbers can stand to each other. A relation is the set of those for which it holds.
inline constexpr unsigned kBelow = 1;
inline constexpr unsigned kEqual = 2;
inline constexpr unsigned kAbove = 4;
inline constexpr unsigned kUnordered = 8;

struct Relation : Formula<2, FormulaKind::Test> {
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

struct IsInfinite : Formula<1, FormulaKind::Test> {
  template <class W>
  OPMUX_DEVICE bool operator()(W x) const {
    if constexpr (std::is_integral_v<W>) {
      return false;
    } else {
      return std::fabs(x) == std::numeric_limits<W>::infinity();
    }
  }
};

/// NaN if either is.
template <class W>
OPMUX_DEVICE W extreme(W a, W b, bool largest) {
  const bool is_nan = b != b;  // NOLINT(misc-redundant-expression): it serves integers too
  return is_nan || (largest ? b > a : b < a) ? b : a;
}

struct Extreme : Formula<2> {
  bool largest;

  template <class W>
  OPMUX_DEVICE W operator()(W a, W b) const {
    return extreme(a, b, largest);
  }
};

struct Clamp : Formula<3> {
  template <class W>
  OPMUX_DEVICE W operator()(W x, W low, W high) const {
    return extreme(extreme(x, low, true), high, false);
  }
};

struct Choose : Formula<3, FormulaKind::Choice> {
  template <class W>
  OPMUX_DEVICE W operator()(W condition, W if_true, W if_false) const {
    return condition != 0 ? if_true : if_false;
  }
};

template <unsigned HoldsFor>
void compare(const Call& call, const Queue& queue) {
  apply<kReals, kModelFloats | DType::Int32 | DType::Int64>(call, queue, Relation{{}, HoldsFor});
}

template <bool Largest>
void take_extreme(const Call& call, const Queue& queue) {
  apply<kReals, kModelFloats>(call, queue, Extreme{{}, Largest});
}

/// The template's parameters are the positions of the op's arguments.
template <int Condition, int IfTrue, int IfFalse>
void choose(const Call& call, const Queue& queue) {
  apply<kIntegers, DType::Int16 | DType::Int32 | DType::Int64>(
      call, queue, Choose{}, {call.arg(Condition), call.arg(IfTrue), call.arg(IfFalse)});
}

inline void register_comparison(Kernels& kernels) {
  kernels.add("aten::eq.Tensor", kReals, kTakesOperands, compare<kEqual>);
  kernels.add("aten::ne.Tensor", kReals, kTakesOperands, compare<kBelow | kAbove | kUnordered>);
  kernels.add("aten::lt.Tensor", kReals, kTakesOperands, compare<kBelow>);
  kernels.add("aten::le.Tensor", kReals, kTakesOperands, compare<kBelow | kEqual>);
  kernels.add("aten::gt.Tensor", kReals, kTakesOperands, compare<kAbove>);
  kernels.add("aten::ge.Tensor", kReals, kTakesOperands, compare<kAbove | kEqual>);
  add_formula<IsInfinite, kReals, kModelFloats>(kernels, "aten::isinf");

  kernels.add("aten::maximum", kReals, kTakesOperands, take_extreme<true>);
  kernels.add("aten::minimum", kReals, kTakesOperands, take_extreme<false>);
  add_formula<Clamp, kNumbers, kModelFloats>(kernels, "aten::clamp");
  add_formula<Clamp, kReals, kModelFloats>(kernels, "aten::clamp.Tensor");

  constexpr std::uint32_t kTakes = kTakesOperands & ~kTakesMixedDTypes;
  using schema::masked_fill_Scalar;
  using schema::where_self;
  kernels.add("aten::where.self", kReals, kTakes,
              choose<where_self::kCondition, where_self::kSelf, where_self::kOther>);
  kernels.add(
      "aten::masked_fill.Scalar", kReals, kTakes,
      choose<masked_fill_Scalar::kMask, masked_fill_Scalar::kValue, masked_fill_Scalar::kSelf>);
}

}  // namespace opmux::cuda::loops
