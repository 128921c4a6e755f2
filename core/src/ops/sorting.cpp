// Ordering along one dim. NaN counts as larger than any number, and -0 as equal to 0.
#include "rules/check.hpp"

namespace opmux {
namespace {

/// Equal elements keep their order, in a descending sort too.
void check_sort(Check& call) {
  const TensorView self = call.tensor(0);
  call.normalize_dim(1, self.rank());
  call.output_like(call.route_as(self.dtype()), self);
  call.output_again(DType::Int64);
}

/// Which of several equal elements are picked is unspecified. A 0-dim tensor gives its element even
/// for k = 0, and kernels then get k = 1.
void check_topk(Check& call) {
  const TensorView self = call.tensor(0);
  const int64_t k = call.integer(1);
  const int64_t dim = call.normalize_dim(2, self.rank());
  require(k >= 0 && k <= self.size(dim), "cannot pick k = ", k, " elements along dim ", dim,
          " of shape ", self.sizes());
  Dims sizes = self.sizes();
  if (sizes.empty()) {
    call.set(1, 1);
  } else {
    sizes[dim] = k;
  }
  call.output(call.route_as(self.dtype()), sizes);
  call.output_again(DType::Int64);
}

}  // namespace

void define_sorting(OpTable& ops) {
  ops.kernel(
         "aten::sort(Tensor self, int dim=-1, bool descending=False) -> "
         "(Tensor values, Tensor indices)",
         kReals, check_sort)
      .out("values");
  ops.kernel(
         "aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> "
         "(Tensor values, Tensor indices)",
         kNumbers, check_topk)
      .out("values");
}

}  // namespace opmux
