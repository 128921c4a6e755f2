#include "conformance/cases/rotation.hpp"

namespace opmux::conformance {

Tensor rotated(const Tensor& tensor, std::int64_t steps) {
  const std::int64_t count = tensor.numel();
  if (count < 2) return tensor;
  const std::int64_t cut = 1 + (steps % (count - 1));
  const Tensor from = tensor.copy_as(tensor.dtype());
  Tensor to = Tensor::empty(tensor.sizes(), tensor.dtype());
  to.as_strided({count - cut}, {1}, 0).copy_from(from.as_strided({count - cut}, {1}, cut));
  to.as_strided({cut}, {1}, count - cut).copy_from(from.as_strided({cut}, {1}, 0));
  return to;
}

}  // namespace opmux::conformance
