// Memory for weights that are packed once and then read on every call.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>

#include "products/product.hpp"

namespace opmux::simd::inline products {

struct FreePacked {
  void operator()(void* memory) const { std::free(memory); }
};

/// In huge pages, as far as it fills them: small ones cost a fault each while the weights are
/// packed, and a miss in the TLB whenever they are read.
template <class T>
std::unique_ptr<T, FreePacked> allocate_packed(int64_t count) {
  constexpr size_t kHugePage = 2 << 20;
  const size_t bytes = static_cast<size_t>(count) * sizeof(T);
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : kCacheLine, bytes) != 0)
    throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (bytes >= kHugePage) madvise(memory, bytes - (bytes % kHugePage), MADV_HUGEPAGE);
#endif
  return std::unique_ptr<T, FreePacked>(static_cast<T*>(memory));
}

/// Memory for a packed form of `weight`. Those of constants lie one after another in huge pages,
/// which most of a small model's layers could not fill alone.
std::shared_ptr<std::byte> allocate_for(TensorView weight, int64_t bytes);

}  // namespace opmux::simd::inline products
