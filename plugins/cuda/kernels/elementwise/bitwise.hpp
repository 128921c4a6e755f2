// Ops on the bits of integers, and on the truth of any numbers.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "loops/functor.hpp"

namespace opmux::cuda::loops {

inline constexpr DTypeSet kBitTypes = kBool | kIntegers;

/// And, or and xor, by their results where both bits are set and where only one is.
struct Bitwise : Functor<2> {
  int64_t where_both;
  int64_t where_one;

  template <class W>
  OPMUX_DEVICE W operator()(W a, W b) const {
    return static_cast<W>((a & b & where_both) | ((a ^ b) & where_one));
  }
};

/// A narrower integer shifts as its int64 does, since storing it drops the upper bits.
struct Shift : Functor<2> {
  bool leftwards;

  OPMUX_DEVICE int64_t operator()(int64_t x, int64_t count) const {
    const bool shifts_all_out = count < 0 || count > 63;
    if (!leftwards) return x >> (shifts_all_out ? 63 : count);
    return shifts_all_out ? 0 : x << count;
  }
};

struct Logical : Functor<2, FunctorKind::Predicate> {
  bool if_both;
  bool if_one;

  template <class W>
  OPMUX_DEVICE bool operator()(W a, W b) const {
    return (a != 0) != (b != 0) ? if_one : a != 0 && if_both;
  }
};

inline void apply_bitwise(const Call& call, const Queue& queue, bool if_both, bool if_one,
                          const opmux_value& other) {
  apply<kBitTypes, kBytes | DType::Int32 | DType::Int64>(
      call, queue, Bitwise{{}, if_both ? -1 : 0, if_one ? -1 : 0},
      {call.arg(schema::kSelf), other});
}

template <bool IfBoth, bool IfOne>
void bitwise(const Call& call, const Queue& queue) {
  apply_bitwise(call, queue, IfBoth, IfOne, call.arg(schema::kOther));
}

inline void bitwise_not(const Call& call, const Queue& queue) {
  apply_bitwise(call, queue, false, true, Scalar(-1).raw());
}

template <bool Leftwards>
void shift(const Call& call, const Queue& queue) {
  apply<kIntegers, DTypeSet{}>(call, queue, Shift{{}, Leftwards});
}

template <bool IfBoth, bool IfOne>
void logical(const Call& call, const Queue& queue) {
  apply<kReals, kBytes>(call, queue, Logical{{}, IfBoth, IfOne});
}

inline void logical_not(const Call& call, const Queue& queue) {
  apply<kReals, kBytes>(call, queue, Logical{{}, false, true},
                        {call.arg(schema::kSelf), Scalar(1).raw()});
}

inline void register_bitwise(Kernels& kernels) {
  kernels.add("aten::bitwise_and.Tensor", kBitTypes, kTakesOperands, bitwise<true, false>);
  kernels.add("aten::bitwise_or.Tensor", kBitTypes, kTakesOperands, bitwise<true, true>);
  kernels.add("aten::bitwise_xor.Tensor", kBitTypes, kTakesOperands, bitwise<false, true>);
  kernels.add("aten::bitwise_not", kBitTypes, kTakesOperands, bitwise_not);
  kernels.add("aten::bitwise_left_shift.Tensor", kIntegers, kTakesOperands, shift<true>);
  kernels.add("aten::bitwise_right_shift.Tensor", kIntegers, kTakesOperands, shift<false>);

  kernels.add("aten::logical_and", kReals, kTakesOperands, logical<true, false>);
  kernels.add("aten::logical_or", kReals, kTakesOperands, logical<true, true>);
  kernels.add("aten::logical_xor", kReals, kTakesOperands, logical<false, true>);
  kernels.add("aten::logical_not", kReals, kTakesOperands, logical_not);
}

}  // namespace opmux::cuda::loops
