// Softmax along one dim.
#include "rules/parts.hpp"

namespace opmux {
namespace {

constexpr Contract kSoftmaxContract{.given =
                                        "half_to_float is always false. The output has self's "
                                        "dtype and shape. A 0-dim self comes with a dim of 0."};

void check_softmax(Check& call) {
  const schema::_softmax args{call};
  call.normalize_dim(args.kDim, args.self.rank());
  require(!args.half_to_float,
          "half_to_float is not supported, as in PyTorch on the CPU; cast first");
  call.output(call.route_as(args.self.dtype()), args.self.sizes());
}

template <OpName Kernel>
void cast_and_softmax(Parts& call) {
  const schema::softmax_int args{call};
  Tensor self = call.handle(args.kSelf);
  const DType dtype = args.dtype.value_or(self.dtype());
  if (dtype != self.dtype()) self = call.call<"aten::_to_copy">(self, dtype);
  call.forward<Kernel>(self, args.dim, false);
}

}  // namespace

void define_softmax(OpTable& ops) {
  ops.kernel("aten::_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", kFloats,
             check_softmax)
      .contract(kSoftmaxContract);
  ops.kernel("aten::_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor", kFloats,
             check_softmax)
      .contract(kSoftmaxContract);
  ops.composite("aten::softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
                {"aten::_softmax"}, cast_and_softmax<"aten::_softmax">);
  ops.composite("aten::log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
                {"aten::_log_softmax"}, cast_and_softmax<"aten::_log_softmax">);
}

}  // namespace opmux
