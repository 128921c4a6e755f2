// The rules that most elementwise ops share.
#pragma once

#include "rules/promotion.hpp"

namespace opmux {

/// One operand, and a result of the routing dtype.
inline void check_unary(Check& call) {
  if (!call.output_like_equal_operands<1>()) call.output_broadcast(promote(call, {0}), {0});
}

/// Two operands that are promoted, and a result of the routing dtype.
inline void check_binary(Check& call) {
  if (!call.output_like_equal_operands<2>()) call.output_broadcast(promote(call, {0, 1}), {0, 1});
}

}  // namespace opmux
