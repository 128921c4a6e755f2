// Ops that compare their operands, or choose among them.
#include <limits>
#include <opmux/sdk/dispatch.hpp>

#include "rules/elementwise.hpp"

namespace opmux {
namespace {

/// The bound that changes no element.
Scalar open_bound(DType dtype, bool upper) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return upper ? kInfinity : -kInfinity;
  Scalar bound = 0;
  sdk::dispatch<kIntegers>(dtype, [&]<class T>() {
    bound = upper ? std::numeric_limits<T>::max() : std::numeric_limits<T>::min();
  });
  return bound;
}

/// Kernels get both bounds, rounded to the dtype.
void check_clamp(Check& call) {
  require(call.has(1) || call.has(2), "needs min or max, but both are None");
  const DType dtype = call.route_as(result_type(call, {0, 1, 2}));
  call.cast(0, dtype);
  for (const int bound : {1, 2}) {
    if (call.has(bound)) {
      call.round_scalar(bound, dtype);
    } else {
      call.set(bound, open_bound(dtype, bound == 2));
    }
  }
  call.output_broadcast(dtype, {0});
}

}  // namespace

void define_comparison(OpTable& ops) {
  ops.kernel("aten::clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor", kNumbers,
             check_clamp)
      .elementwise()
      .in_place();
}

}  // namespace opmux
