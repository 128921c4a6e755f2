// Matrix products.
#include "rules/check.hpp"
#include "tensor/layout.hpp"

namespace opmux {
namespace {

/// Checks the matrices at `first` and after it, and returns their product's shape.
Dims product_shape(const Check& call, int first) {
  call.require_rank(first, 2);
  call.require_rank(first + 1, 2);
  const TensorView a = call.tensor(first);
  const TensorView b = call.tensor(first + 1);
  require(a.size(1) == b.size(0), "cannot multiply ", a.sizes(), " by ", b.sizes(),
          ": the inner sizes differ");
  return {a.size(0), b.size(1)};
}

void check_mm(Check& call) {
  call.output(call.route_as(call.same_dtype({0, 1})), product_shape(call, 0));
}

/// As in BLAS, a term whose factor is 0 is left out, so a NaN in it does not spread.
void check_addmm(Check& call) {
  const DType dtype = call.route_as(call.same_dtype({0, 1, 2}));
  const Dims shape = product_shape(call, 1);
  const IntList self = call.tensor(0).sizes();
  require(broadcasts_to(self, shape), "cannot broadcast self of shape ", self,
          " to the product's shape ", shape);
  if (shape != self) call.broadcast(0);
  call.round_scalar(3, compute_dtype(dtype));
  call.round_scalar(4, compute_dtype(dtype));
  call.output(dtype, shape);
}

}  // namespace

void define_matrix(OpTable& ops) {
  ops.kernel("aten::mm(Tensor self, Tensor mat2) -> Tensor", kAllTypes - kBool, check_mm);
  ops.kernel(
      "aten::addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> "
      "Tensor",
      kAllTypes - kBool, check_addmm);
}

}  // namespace opmux
