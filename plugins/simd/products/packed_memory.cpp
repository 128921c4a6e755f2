#include "products/packed_memory.hpp"

#include <unistd.h>

#include <atomic>

namespace opmux::simd::inline products {
namespace {

/// Only the part that is handed out is ever touched.
constexpr int64_t kChunkBytes = 64 << 20;
/// A model that has only smaller weights would fill little of a huge page.
constexpr int64_t kSmallestInChunk = 32 << 10;
/// Larger weights fill huge pages of their own well enough.
constexpr int64_t kLargestInChunk = kChunkBytes / 4;

/// Huge pages that weights share. It lives as long as any of them.
class Chunk {
 public:
  std::byte* start() const { return memory_.get(); }

  /// Returns the offset of the room, or -1 if there is none.
  int64_t take(int64_t bytes) {
    int64_t offset = used_;
    while (offset + bytes <= kChunkBytes) {
      if (used_.compare_exchange_weak(offset, offset + bytes)) return offset;
    }
    return -1;
  }

  /// The pages go back to the system at once, since other weights may keep the chunk for long. The
  /// room is used again only if it was the last to be taken, as a duplicate's is.
  void give_back(int64_t offset, int64_t bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t first = round_up(offset, page);
    const int64_t whole_pages = ((offset + bytes) / page * page) - first;
    if (whole_pages > 0) madvise(start() + first, static_cast<size_t>(whole_pages), MADV_DONTNEED);
    int64_t end = offset + bytes;
    used_.compare_exchange_strong(end, offset);
  }

 private:
  std::unique_ptr<std::byte, FreePacked> memory_ = allocate_packed<std::byte>(kChunkBytes);
  std::atomic<int64_t> used_ = 0;
};

}  // namespace

std::shared_ptr<std::byte> allocate_for(TensorView weight, int64_t bytes) {
  if (!weight.is_constant() || bytes < kSmallestInChunk || bytes > kLargestInChunk)
    return allocate_packed<std::byte>(bytes);
  // Each thread fills a chunk of its own, so that this needs no lock.
  thread_local std::weak_ptr<Chunk> current;
  bytes = round_up(bytes, kCacheLine);
  std::shared_ptr<Chunk> chunk = current.lock();
  int64_t offset = chunk ? chunk->take(bytes) : -1;
  if (offset < 0) {
    current = chunk = std::make_shared<Chunk>();
    offset = chunk->take(bytes);
  }
  // The deleter outlives the weight while a weak pointer to that remains, so it lets the chunk go.
  return {chunk->start() + offset, [chunk, offset, bytes](std::byte*) mutable {
            std::exchange(chunk, nullptr)->give_back(offset, bytes);
          }};
}

}  // namespace opmux::simd::inline products
