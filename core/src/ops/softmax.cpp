// Softmax along one dim.
#include "rules/check.hpp"

namespace opmux {
namespace {

void check_softmax(Check& call) {
  const TensorView self = call.tensor(0);
  call.normalize_dim(1, self.rank());
  require(!call.flag(2), "half_to_float is not supported, as in PyTorch on the CPU; cast first");
  call.output(call.route_as(self.dtype()), self.sizes());
}

}  // namespace

void define_softmax(OpTable& ops) {
  ops.kernel("aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", kFloats,
             check_softmax);
}

}  // namespace opmux
