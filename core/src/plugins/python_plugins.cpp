#include <atomic>
#include <opmux/detail/python_plugins.hpp>

#include "base/callback_context.hpp"
#include "memory/device_context.hpp"
#include "tensor/lifetime.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::detail {
namespace {

std::atomic<const PythonLoader*> loader_in_use{nullptr};

}  // namespace

void set_python_loader(const PythonLoader* loader) { loader_in_use = loader; }

const PythonLoader* python_loader() { return loader_in_use; }

Tensor KernelTensors::share(const opmux_tensor* tensor, bool is_written) {
  const bool is_shared = handle_keeps_memory(tensor);
  const Tensor source = is_shared ? TensorImpl::handle(tensor) : copied(tensor);
  if (!is_shared && is_written) written_copies_.emplace_back(tensor, source);
  // A view of its own keeps this memory even if the tensor is resized later.
  const auto owner = std::make_shared<const Tensor>(
      source.as_strided(source.sizes(), source.strides(), source.storage_offset()));
  return borrow_memory(source.data(), source.sizes(), source.strides(), source.dtype(), owner,
                       !is_written, TensorImpl::of(source.raw()).storage->on_device);
}

/// A dim that is broadcast stays so, and takes no memory.
Tensor KernelTensors::copied(const opmux_tensor* tensor) const {
  const TensorView view = tensor;
  Dims distinct = view.sizes();
  opmux_tensor source = *tensor;
  source.sizes = distinct.data();
  for (int64_t dim = 0; dim < view.rank() && view.numel() > 0; ++dim) {
    if (view.strides()[dim] == 0) source.numel /= std::exchange(distinct[dim], 1);
  }
  const DeviceContext& device_context = *call_.context->device_context;
  const Tensor copy = device_context.allocate(distinct, {}, view.dtype());
  if (view.numel() > 0) device_context.copy(copy.raw(), &source);
  Dims strides = copy.strides();
  for (int64_t dim = 0; dim < view.rank(); ++dim) {
    if (distinct[dim] != view.sizes()[dim]) strides[dim] = 0;
  }
  return copy.as_strided(view.sizes(), strides, 0);
}

void KernelTensors::write_back() const {
  for (const auto& [tensor, copy] : written_copies_) {
    if (tensor->numel > 0) call_.context->device_context->copy(tensor, copy.raw());
  }
}

}  // namespace opmux::detail
