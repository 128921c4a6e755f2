// The functions on tensors that may have to reach a device.
#include <opmux/sdk/strided_walk.hpp>
#include <opmux/tensor.hpp>

#include "memory/device_context.hpp"
#include "memory/observer.hpp"
#include "memory/prepared.hpp"
#include "memory/stream.hpp"
#include "tensor/convert.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

/// What the views of one constant share.
struct Constant {
  Tensor elements;
  PreparedStates prepared;

  ~Constant() {
    // Queued kernels may still read the states.
    DeviceMemory* memory = prepared.empty() ? nullptr : device_memory_of(elements.raw());
    if (memory == nullptr) return;
    const std::shared_ptr<Stream> stream = memory->stream();
    stream->deferring_errors([&] { stream->synchronize_unless_capturing(); });
  }
};

}  // namespace

Tensor constant(const Tensor& tensor) {
  return with_errors_named("constant", [&] {
    require(tensor.defined(), "the tensor is None");
    if (TensorView(tensor.raw()).is_constant()) return tensor;
    const auto owner = std::make_shared<Constant>();
    // A view of its own keeps the memory even if `tensor` is resized.
    owner->elements = view_of(tensor.raw(), {0}, {}, 0, tensor.dtype());
    return constant_view(tensor, owner, &owner->prepared);
  });
}

Tensor resized(const Tensor& out, IntList sizes, IntList strides) {
  const OutKind kind = out.out_kind();
  require(kind != OutKind::Static, "the result has shape ", sizes, ", but out has shape ",
          out.sizes(), " and cannot be resized");
  const int64_t needed = bytes_to_allocate(sizes, strides, out.dtype()) / item_size(out.dtype());
  const int64_t capacity = capacity_of(out.raw());
  if (kind == OutKind::Bounded) {
    require(out.rank() == sizes.size(), "the result has shape ", sizes, ", but out has shape ",
            out.sizes(), " and is bounded, so its rank cannot change");
    require(needed <= capacity, "the result has shape ", sizes,
            ", but out is bounded, with room for only ", capacity, " elements");
  }
  if (needed > capacity) return DeviceContext::of(out).allocate(sizes, strides, out.dtype());
  return view_of(out.raw(), sizes, strides, out.storage_offset(), out.dtype());
}

Scalar Tensor::at(int64_t position) const {
  if (position < 0 || position >= numel()) {
    raise(ErrorKind::Usage, "a tensor of ", numel(), " elements has none at position ", position);
  }
  if (memory_observer != nullptr && !TensorView(raw_).is_constant()) memory_observer->on_read();
  const int64_t offset = sdk::StridedWalk<1>(sizes(), {strides()}).offsets_at(position)[0];
  if (TensorView(raw_).is_on_cpu()) return read_element(TensorView(raw_).address(offset), dtype());
  return on_cpu(as_strided({}, {}, storage_offset() + offset)).at(0);
}

Tensor Tensor::copy_as(DType dtype) const {
  return with_errors_named("copy_as", [&] {
    const DeviceContext device_context = DeviceContext::of(*this);
    Tensor copy = device_context.allocate(sizes(), {}, dtype);
    device_context.copy(copy.raw_, raw_);
    return copy;
  });
}

void Tensor::copy_from(const Tensor& source) const {
  with_errors_named("copy_from", [&] {
    require(!is_read_only(), "the tensor is read-only");
    require(broadcasts_to(source.sizes(), sizes()), "cannot broadcast ", source.sizes(), " to ",
            sizes());
    const bool shares = overlap_of(raw_, source.raw_) != Overlap::None;
    DeviceContext::of(*this).receive(*this, shares ? source.copy_as(dtype()) : source);
  });
}

}  // namespace opmux
