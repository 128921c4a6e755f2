#include "program/target.hpp"

#include "memory/prepared.hpp"

namespace opmux::program {

Tensor Target::as_weight(const Tensor& tensor) const {
  const TensorView view = tensor.raw();
  if (view.is_constant() || !view.is_on_cpu()) return constant(tensor);
  Tensor weight = constant(tensor);
  TensorImpl::of(weight.raw()).storage->prepared->on_keep =
      [file = weights, start = view.data(), bytes = view.numel() * item_size(view.dtype())] {
        file->evict(start, bytes);
      };
  return weight;
}

}  // namespace opmux::program
