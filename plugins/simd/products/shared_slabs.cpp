#include "products/shared_slabs.hpp"

#include <pthread.h>

#include <cstring>
#include <map>
#include <mutex>
#include <utility>

namespace opmux::simd::inline products {
namespace {

/// It is taken only when a slab has just been packed.
std::mutex mutex;
/// By the weight's address and the slab's size. The host's prepared states own the slabs.
std::multimap<std::pair<const void*, std::int64_t>, std::weak_ptr<const std::byte>> slabs;
std::size_t size_after_sweep = 0;

// A fork must not leave the child with a lock that no thread will release.
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });

}  // namespace

SharedSlab share_slab(const void* weight, SharedSlab slab, std::int64_t bytes) {
  const std::scoped_lock lock(mutex);
  const std::pair key{weight, bytes};
  for (auto [entry, end] = slabs.equal_range(key); entry != end; ++entry) {
    SharedSlab known = entry->second.lock();
    if (known && std::memcmp(known.get(), slab.get(), static_cast<std::size_t>(bytes)) == 0)
      return known;
  }
  // Sweeping only when the map has doubled keeps the time for many weights from being quadratic.
  if (slabs.size() > 2 * size_after_sweep) {
    std::erase_if(slabs, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep = slabs.size();
  }
  slabs.emplace(key, slab);
  return slab;
}

}  // namespace opmux::simd::inline products
