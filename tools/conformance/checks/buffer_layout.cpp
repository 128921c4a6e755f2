#include "conformance/checks/buffer_layout.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "conformance/cases/constants.hpp"

namespace opmux::conformance {
namespace {

/// A device has no guard pages, so there the elements around a tensor are watched.
constexpr int64_t kDeviceMargin = 64;

Ints strides_for(IntList sizes, Arrangement arrangement) {
  Ints order(static_cast<size_t>(sizes.size()));
  std::iota(order.begin(), order.end(), 0);
  if (arrangement == Arrangement::ChannelsLast && order.size() > 2)
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  if (arrangement != Arrangement::Transposed) std::ranges::reverse(order);
  const bool has_gaps = arrangement == Arrangement::Strided || arrangement == Arrangement::Sliced;
  Ints strides(order.size());
  int64_t extent = arrangement == Arrangement::Strided ? 2 : 1;
  for (const int64_t dim : order) {
    strides[static_cast<size_t>(dim)] = extent;
    extent = (extent * std::max<int64_t>(sizes[dim], 1)) + (has_gaps ? 3 : 0);
  }
  return strides;
}

size_t bytes_of(const Tensor& dense) {
  return static_cast<size_t>(dense.numel() * item_size(dense.dtype()));
}

Tensor poison(int64_t count, DType dtype) {
  Tensor memory = Tensor::empty({count}, dtype);
  int pattern = is_integral(dtype) ? 0x5B : 0xFF;
  if (dtype == DType::Bool) pattern = 2;
  std::memset(memory.data(), pattern, bytes_of(memory));
  return memory;
}

/// Undefined if the tensor has no dim that suits, or the system refuses so many addresses.
Tensor far_apart_like(const Tensor& like) {
  // Each slice takes a page.
  constexpr int64_t kMostSlices = 40;
  const IntList sizes = like.sizes();
  const int64_t dim = std::ranges::find_if(sizes, [](int64_t n) { return n != 1; }) - sizes.begin();
  if (like.numel() < 2 || sizes[dim] > kMostSlices) return {};
  Ints strides = strides_for(sizes, Arrangement::Contiguous);
  strides[static_cast<size_t>(dim)] = (((int64_t{1} << 32) / (sizes[dim] - 1) / 64) + 1) * 64;
  const auto bytes = static_cast<size_t>(extent_of(sizes, strides) * item_size(like.dtype()));
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return {};
  madvise(start, bytes, MADV_NOHUGEPAGE);
  const std::shared_ptr<void> block(start, [bytes](void* mapped) { munmap(mapped, bytes); });
  return Tensor::borrow(start, sizes, like.dtype(), strides, block);
}

}  // namespace

Tensor BufferLayout::allocate(const Tensor& like, Arrangement arrangement, bool has_values,
                              bool is_writable) {
  if (arrangement == Arrangement::FarApart && backend_.is_on_cpu()) {
    if (Tensor far = far_apart_like(like); far.defined()) {
      if (has_values) far.copy_from(like);
      return far;
    }
  }
  const bool keeps_strides = arrangement == Arrangement::AsGiven && has_values;
  const Ints strides = keeps_strides ? Ints(like.strides().begin(), like.strides().end())
                                     : strides_for(like.sizes(), arrangement);
  const DType dtype = like.dtype();
  const int64_t margin = backend_.is_on_cpu() || keeps_strides ? 0 : kDeviceMargin;
  const int64_t offset = margin + (arrangement == Arrangement::Unaligned ? 1 : 0);
  const int64_t count = offset + extent_of(like.sizes(), strides) + margin;

  // An input without gaps already shows what the memory held, so it needs no copy.
  const bool needs_no_copy = keeps_strides && !is_writable && count > 0 && count == like.numel();
  Buffer buffer{
      needs_no_copy ? like.as_strided({count}, {1}, like.storage_offset()) : poison(count, dtype),
      {},
      {},
      is_writable};
  if (has_values && !needs_no_copy)
    buffer.before.as_strided(like.sizes(), strides, offset).copy_from(like);
  if (backend_.is_on_cpu()) {
    const std::shared_ptr<void> block = backend_.memory.allocate(
        count * item_size(dtype), item_size(real_dtype(dtype)), buffer.before.data());
    if (!block) throw std::bad_alloc();
    buffer.memory = Tensor::borrow(block.get(), {count}, dtype, {}, block);
  } else {
    buffer.memory = moved_to(backend_.runtime, backend_.device, buffer.before);
  }
  buffer.view = buffer.memory.as_strided(like.sizes(), strides, offset);
  return buffers_.emplace_back(std::move(buffer)).view;
}

Tensor BufferLayout::input(const Tensor& values, Arrangement arrangement) {
  return as_constant_as(values, allocate(values, arrangement, true, false));
}

Tensor BufferLayout::in_out(const Tensor& values, Arrangement arrangement) {
  return allocate(values, arrangement, true, true);
}

Tensor BufferLayout::output(const Tensor& like, Arrangement arrangement) {
  return allocate(like, arrangement, false, true);
}

std::string BufferLayout::stray_writes(bool declined) const {
  for (const auto& [before, memory, view, is_writable] : buffers_) {
    const bool may_differ = is_writable && !declined;
    if (may_differ && view.numel() == memory.numel()) continue;
    const Tensor now = moved_to(backend_.runtime, kCpu, memory);
    if (may_differ) {
      const auto elements = [&](const Tensor& all) {
        // As bytes, since a copy of bools would turn the poison into true.
        const Tensor raw = all.dtype() == DType::Bool
                               ? Tensor::borrow(all.data(), all.sizes(), DType::UInt8)
                               : all;
        return raw.as_strided(view.sizes(), view.strides(), view.storage_offset());
      };
      elements(before).copy_from(elements(now));
    }
    if (std::memcmp(now.data(), before.data(), bytes_of(before)) == 0) continue;
    if (!is_writable) return text("an input of shape ", view.sizes(), " was changed");
    return declined ? "an output was written, and then the call was declined"
                    : "memory beside an output's elements was written";
  }
  return {};
}

}  // namespace opmux::conformance
