// Ops that reduce along dims.
#include "rules/reduction.hpp"

namespace opmux {
namespace {

void check_sum(Check& call) {
  const TensorView self = call.tensor(0);
  const IntList dims = normalize_reduced_dims(call, 1, self.rank());
  output_accumulated(call, 3, reduced_shape(self.sizes(), dims, call.flag(2)));
}

}  // namespace

void define_reduction(OpTable& ops) {
  ops.kernel(
         "aten::sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, "
         "ScalarType? dtype=None) -> Tensor",
         kAllTypes, check_sum)
      .out("IntList_out");
}

}  // namespace opmux
