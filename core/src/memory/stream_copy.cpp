// A stream's copies to, from and on its device.
#include <array>
#include <memory>

#include "memory/device_numbers.hpp"
#include "memory/driver_call.hpp"
#include "memory/stream.hpp"
#include "tensor/convert.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

/// The bytes from a tensor's lowest to its highest.
struct Extent {
  int64_t below;  ///< how many lie before its first element
  int64_t bytes;

  explicit Extent(TensorView tensor) {
    const ByteRange range = byte_range(tensor);
    below = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(tensor.data()) - range.begin);
    bytes = static_cast<int64_t>(range.end - range.begin);
  }
  std::byte* start_of(TensorView tensor) const { return tensor.data<std::byte>() - below; }
};

/// Uninitialised CPU memory, laid out as `tensor` is.
Tensor mirror_of(TensorView tensor) {
  const Extent extent(tensor);
  const int64_t item = item_size(tensor.dtype());
  const Tensor memory = allocate({extent.bytes / item}, {}, tensor.dtype());
  return view_of(memory.raw(), tensor.sizes(), tensor.strides(), extent.below / item,
                 tensor.dtype());
}

}  // namespace

bool Stream::copy_on_device(TensorView to, TensorView from) {
  return ((to.raw()->flags | from.raw()->flags) & kIrregular) == 0 &&
         attempt_with(api_.data, api_.copy, current(), to.raw(), from.raw());
}

bool Stream::copy_number(TensorView to, TensorView from) {
  opmux_tensor number = *from.raw();
  number.data = numbers_->find_or_upload(from, to.dtype());
  number.dtype = to.raw()->dtype;
  number.device = device();
  number.flags = OPMUX_TENSOR_CONTIGUOUS;
  return number.data != nullptr && copy_on_device(to, &number);
}

bool Stream::upload_and_spread(TensorView to, TensorView from) {
  const Tensor dense = allocate(to.sizes(), {}, to.dtype());
  copy_elements(dense.raw(), from, 1);
  const int64_t bytes = to.numel() * item_size(to.dtype());
  const auto free_later = [this, bytes](void* block) { give_back(block, bytes); };
  const std::unique_ptr<void, decltype(free_later)> block(take(bytes), free_later);
  opmux_tensor uploaded = *dense.raw();
  uploaded.data = block.get();
  uploaded.device = device();
  ask(api_.upload, current(), uploaded.data, dense.data(), bytes);
  return copy_on_device(to, &uploaded);
}

Tensor Stream::fetch(TensorView from) {
  require_no_capture("read from");
  Tensor mirror = mirror_of(from);
  const Extent extent(from);
  if (extent.bytes > 0) {
    ask(api_.download, current(), extent.start_of(mirror.raw()), extent.start_of(from),
        extent.bytes);
  }
  synchronize();
  return mirror;
}

void Stream::copy_as_bytes(TensorView to, TensorView from) {
  static_assert(item_size(DType::Float8E4M3FN) == 1 && item_size(DType::Float8E5M2) == 1);
  Tensor converted;
  if (to.dtype() != from.dtype()) {
    converted = allocate(from.sizes(), {}, to.dtype());
    copy_elements(converted.raw(), from.is_on_cpu() ? from : fetch(from).raw(), 1);
    from = converted.raw();
  }
  std::array<opmux_tensor, 2> plain{*to.raw(), *from.raw()};
  for (opmux_tensor& tensor : plain) {
    if ((tensor.flags & kHasNewerDType) != 0) tensor.dtype = OPMUX_UINT8;
    tensor.flags &= ~kHasNewerDType;
  }
  copy(plain.data(), &plain[1]);
}

void Stream::copy(TensorView to, TensorView from) {
  if (to.numel() == 0) return;
  if (((to.raw()->flags | from.raw()->flags) & kHasNewerDType) != 0) return copy_as_bytes(to, from);
  Tensor fetched;
  if (!from.is_on_cpu()) {
    if (copy_on_device(to, from)) return;
    if (log_.shows(OPMUX_LOG_DEBUG))
      log_.write(OPMUX_LOG_DEBUG, text(plugin_, ": a copy on the device goes through the host"));
    fetched = fetch(from);
    from = fetched.raw();
  } else if (from.rank() == 0 && options_.capture != nullptr && copy_number(to, from)) {
    return;
  }
  require_no_capture("upload a tensor to");
  const Extent extent(to);
  if (to.is_contiguous() && from.is_contiguous() && to.dtype() == from.dtype() &&
      to.numel() == from.numel()) {
    return ask(api_.upload, current(), to.data(), from.data(), extent.bytes);
  }
  if (!is_dense(to) && fetched.raw() == nullptr && (to.raw()->flags & kIrregular) == 0 &&
      upload_and_spread(to, from))
    return;
  // The gaps travel too, so they must come back as they were.
  const Tensor mirror = is_dense(to) ? mirror_of(to) : fetch(to);
  copy_elements(mirror.raw(), from, 1);
  ask(api_.upload, current(), extent.start_of(to), extent.start_of(mirror.raw()), extent.bytes);
}

}  // namespace opmux
