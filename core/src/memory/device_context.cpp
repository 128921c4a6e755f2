#include "memory/device_context.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>

#include "memory/observer.hpp"
#include "memory/stream.hpp"
#include "tensor/convert.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

constexpr int64_t kCacheLine = 64;
/// From about this size, malloc returns freed memory to the system, to be faulted in again.
constexpr int64_t kLargeBytes = 64 << 10;
constexpr int64_t kMostIdleBytes = 256 << 20;

/// From this size, a part-used huge page wastes little.
constexpr int64_t kHugeBytes = 32 << 20;

/// A fresh block then takes one fault for each 2 MiB, if the system allows it.
void prefer_huge_pages(void* block, size_t size) {
  constexpr size_t kHugePage = 2 << 20;
  if (std::align(kHugePage, kHugePage, block, size) != nullptr)
    madvise(block, size - (size % kHugePage), MADV_HUGEPAGE);
}

void* aligned_memory(int64_t bytes) {
  void* block = nullptr;
  const auto size = static_cast<size_t>(std::max<int64_t>(bytes, 1));
  if (posix_memalign(&block, kCacheLine, size) != 0) return nullptr;
  if (bytes >= kHugeBytes) prefer_huge_pages(block, size);
  return block;
}

void free_memory(void* block) { std::free(block); }

Tensor allocate_on(const DeviceContext& context, IntList sizes, IntList strides, DType dtype) {
  const int64_t bytes = bytes_to_allocate(sizes, strides, dtype);
  if (context.stream) {
    auto memory = std::make_shared<DeviceMemory>(context.stream, bytes);
    return tensor_in({memory->address(), bytes, memory, memory.get()}, sizes, strides, dtype);
  }
  if (!context.allocator && bytes < kLargeBytes)
    return allocate_bytes(bytes, sizes, strides, dtype);
  const std::shared_ptr<void> memory = context.reserve(bytes, item_size(real_dtype(dtype)));
  return tensor_in({memory.get(), bytes, memory, nullptr}, sizes, strides, dtype);
}

}  // namespace

constinit thread_local MemoryObserver* memory_observer __attribute__((tls_model("initial-exec"))) =
    nullptr;

DeviceContext DeviceContext::cpu(int threads, Allocator allocator) {
  return {kCpu, threads, nullptr, std::move(allocator),
          std::make_shared<BlockCache>(
              BlockCache::Source{aligned_memory, free_memory, kMostIdleBytes, true})};
}

DeviceContext DeviceContext::of(const Tensor& tensor) {
  DeviceMemory* memory = device_memory_of(tensor.raw());
  return {tensor.device(), 1, memory == nullptr ? nullptr : memory->stream(), {}, {}};
}

Tensor DeviceContext::allocate(IntList sizes, IntList strides, DType dtype) const {
  Tensor tensor = allocate_on(*this, sizes, strides, dtype);
  if (memory_observer != nullptr) [[unlikely]]
    memory_observer->on_allocate(tensor);
  return tensor;
}

std::shared_ptr<void> DeviceContext::reserve(int64_t bytes, int64_t alignment) const {
  if (stream) {
    const auto memory = std::make_shared<DeviceMemory>(stream, bytes);
    return {memory, memory->address()};
  }
  std::shared_ptr<void> memory;
  if (allocator) {
    memory = allocator(bytes, alignment);
  } else if (!large_blocks || bytes < kLargeBytes) {
    memory = {aligned_memory(bytes), free_memory};
  } else if (void* block = large_blocks->take(bytes)) {
    // A tensor that outlives the runtime does not keep the idle blocks alive.
    memory = {block, [cache = std::weak_ptr(large_blocks), bytes](void* done) {
                const std::shared_ptr<BlockCache> alive = cache.lock();
                alive ? alive->give_back(done, bytes) : free_memory(done);
              }};
  }
  if (!memory) raise(ErrorKind::OutOfMemory, "out of memory: cannot get ", bytes, " bytes");
  return memory;
}

void DeviceContext::copy(TensorView to, TensorView from) const {
  stream ? stream->copy(to, from) : copy_elements(to, from, threads);
  if (memory_observer != nullptr) memory_observer->on_copy(to, from);
}

void DeviceContext::receive(const Tensor& to, const Tensor& from) const {
  DeviceMemory* source = device_memory_of(from.raw());
  const bool is_here = stream && source != nullptr && source->stream()->shares_device_with(*stream);
  if (is_here) source->use_on(stream);
  if (stream) device_memory_of(to.raw())->use_on(stream);
  copy(to.raw(), (is_here ? from : on_cpu(from)).raw());
}

Tensor on_cpu(const Tensor& tensor) {
  DeviceMemory* memory = device_memory_of(tensor.raw());
  if (memory == nullptr) return tensor;
  if (memory_observer != nullptr && !TensorView(tensor.raw()).is_constant())
    memory_observer->on_read();
  return memory->stream()->fetch(tensor.raw());
}

}  // namespace opmux
