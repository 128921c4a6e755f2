// Copies and casts.
#include "rules/check.hpp"

namespace opmux {
namespace {

/// Kernels are routed by the input's dtype, and read the rest off the output.
void check_to_copy(Check& call) {
  call.cast(0, call.is_tensor(0) ? call.tensor(0).dtype() : call.scalar(0).dtype());
  const TensorView self = call.tensor(0);
  const DType dtype = call.tensor_options(1, call.route_as(self.dtype()));
  call.output_like(dtype, self, call.memory_format_or(6, MemoryFormat::Preserve));
}

void check_detach_copy(Check& call) {
  call.output(call.route_as(call.tensor(0).dtype()), call.tensor(0).sizes());
}

void check_unbind_copy(Check& call) {
  const TensorView self = call.tensor(0);
  require(self.rank() > 0, "cannot unbind a 0-dim tensor");
  const int64_t dim = call.normalize_dim(1, self.rank());
  const DType dtype = call.route_as(self.dtype());
  Dims sizes = self.sizes();
  sizes.erase(dim);
  call.expect_outputs(self.size(dim));
  if (self.size(dim) > 0) call.output(dtype, sizes);
  for (int64_t i = 1; i < self.size(dim); ++i) call.output_again(dtype);
}

}  // namespace

void define_copy(OpTable& ops) {
  ops.kernel(
         "aten::_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, "
         "Device? device=None, bool? pin_memory=None, bool non_blocking=False, "
         "MemoryFormat? memory_format=None) -> Tensor",
         kAllTypes, check_to_copy)
      .elementwise();
  ops.kernel("aten::detach_copy(Tensor self) -> Tensor", kAllTypes, check_detach_copy);
  ops.kernel("aten::unbind_copy.int(Tensor self, int dim=0) -> Tensor[]", kAllTypes,
             check_unbind_copy);
}

}  // namespace opmux
