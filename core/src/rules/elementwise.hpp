// The rules that most elementwise ops share.
#pragma once

#include "rules/promotion.hpp"

namespace opmux {

inline constexpr Contract kUnaryContract{
    .given = "self is cast to the call's dtype. The output has that dtype and self's shape."};

inline void check_unary(Check& call) {
  if (!call.output_like_equal_operands<1>())
    call.output_broadcast(promote(call, {schema::kSelf}), {schema::kSelf});
}

inline constexpr Contract kWideScalarsContract{
    .given =
        "The Scalars are rounded to the dtype that the kernel computes in, which is float32 for a "
        "16-bit self. The output has self's dtype and shape."};

/// For an op whose arguments after self are all Scalars.
inline void check_wide_scalars(Check& call) {
  check_unary(call);
  for (int index = schema::kSelf + 1; index < call.arg_count(); ++index) {
    call.round_scalar(index, compute_dtype(call.dtype()));
  }
}

inline constexpr Contract kBinaryContract{
    .given =
        "Both operands are cast to the call's dtype, which is their promoted one, and broadcast to "
        "the output. The output has the call's dtype."};

inline void check_binary(Check& call) {
  if (!call.output_like_equal_operands<2>())
    call.output_broadcast(promote(call, {schema::kSelf, schema::kOther}),
                          {schema::kSelf, schema::kOther});
}

inline constexpr Contract kClassificationContract{
    .given = "self has the call's dtype. The output is bool, and has self's shape."};

inline void check_classification(Check& call) {
  promote(call, {schema::kSelf});
  call.output_broadcast(DType::Bool, {schema::kSelf});
}

inline void check_comparison(Check& call) {
  promote(call, {schema::kSelf, schema::kOther});
  call.output_broadcast(DType::Bool, {schema::kSelf, schema::kOther});
}

/// For an op that gives a real number even for a complex self.
inline void check_real_valued(Check& call) {
  call.output_broadcast(real_dtype(promote(call, {schema::kSelf})), {schema::kSelf});
}

}  // namespace opmux
