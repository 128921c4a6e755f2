// The shape rule that matrix products share.
#pragma once

#include "rules/check.hpp"

namespace opmux {

/// Checks the matrices at the positions `left` and `right`, and returns their product's shape.
inline Dims product_shape(const Check& call, int left, int right) {
  call.require_rank(left, 2);
  call.require_rank(right, 2);
  const TensorView a = call.tensor(left);
  const TensorView b = call.tensor(right);
  require(a.size(1) == b.size(0), "cannot multiply ", a.sizes(), " by ", b.sizes(),
          ": the inner sizes differ");
  return {a.size(0), b.size(1)};
}

}  // namespace opmux
