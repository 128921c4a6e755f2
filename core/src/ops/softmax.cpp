// Softmax along one dim.
#include "rules/parts.hpp"

namespace opmux {
namespace {

void check_softmax(Check& call) {
  const TensorView self = call.tensor(0);
  call.normalize_dim(1, self.rank());
  require(!call.flag(2), "half_to_float is not supported, as in PyTorch on the CPU; cast first");
  call.output(call.route_as(self.dtype()), self.sizes());
}

template <OpName Kernel>
void cast_then(Parts& call) {
  Tensor self = call.handle(0);
  const DType dtype = call.dtype_or(2, self.dtype());
  if (dtype != self.dtype()) self = call.call<"aten::_to_copy">(self, dtype);
  call.forward<Kernel>(self, call.arg(1), false);
}

}  // namespace

void define_softmax(OpTable& ops) {
  ops.kernel("aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", kFloats,
             check_softmax);
  ops.kernel("aten::_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", kFloats,
             check_softmax);
  ops.composite("aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
                {"aten::_softmax"}, cast_then<"aten::_softmax">);
  ops.composite("aten::log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
                {"aten::_log_softmax"}, cast_then<"aten::_log_softmax">);
}

}  // namespace opmux
