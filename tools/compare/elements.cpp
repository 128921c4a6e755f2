#include "elements.hpp"

#include <algorithm>
#include <cmath>

#include "conformance/bounds/precision.hpp"
#include "conformance/cases/case.hpp"
#include "conformance/cases/constants.hpp"

namespace opmux::compare {

using namespace conformance;

Tensor kept_copy(const Tensor& tensor) {
  const Tensor copy = Tensor::empty_strided(tensor.sizes(), tensor.strides(), tensor.dtype());
  copy.copy_from(tensor);
  return as_constant_as(tensor, copy);
}

Tensor on_cpu(const Tensor& tensor) {
  return !tensor.defined() || tensor.device().type == OPMUX_DEVICE_CPU ? tensor : kept_copy(tensor);
}

Tensor view_of_parts(Floats& parts, const Tensor& like) {
  return Tensor::borrow(parts.data(), like.sizes(),
                        is_complex(like.dtype()) ? DType::Complex128 : DType::Float64);
}

Floats parts_of(const Tensor& tensor) {
  Floats parts(static_cast<size_t>(tensor.numel()) * (is_complex(tensor.dtype()) ? 2 : 1));
  if (!parts.empty()) view_of_parts(parts, tensor).copy_from(on_cpu(tensor));
  return parts;
}

double distance(double a, double b, DType dtype) {
  const double largest = format_of(dtype).largest;
  return std::abs(std::clamp(a, -largest, largest) - std::clamp(b, -largest, largest)) +
         (std::isinf(a) || std::isinf(b) ? ulp_of(dtype, largest) : 0);
}

std::string index_at(IntList sizes, int64_t position) {
  Ints index(static_cast<size_t>(sizes.size()));
  for (int64_t dim = sizes.size(); dim-- > 0; position /= sizes[dim])
    index[static_cast<size_t>(dim)] = position % sizes[dim];
  return text(IntList(index));
}

}  // namespace opmux::compare
