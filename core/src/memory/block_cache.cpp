#include "memory/block_cache.hpp"

#include <algorithm>
#include <bit>
#include <memory>

namespace opmux {
namespace {

/// Bounds the search for a block.
constexpr size_t kMostIdleBlocks = 1024;

/// Eight sizes to an octave: near sizes share blocks, and at most an eighth is wasted.
int64_t rounded(int64_t bytes) {
  constexpr int64_t kSmallestStep = 256;
  const auto step = std::max(
      static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes))) / 8, kSmallestStep);
  return checked_add(std::max<int64_t>(bytes, 1), step - 1) / step * step;
}

}  // namespace

std::unique_lock<ForkSafeMutex> BlockCache::lock(bool may_wait) {
  auto held = may_wait ? std::unique_lock(mutex_) : std::unique_lock(mutex_, std::try_to_lock);
  if (held && mutex_.take_abandoned()) {
    // The process forked while another thread was changing the list, so it cannot be trusted.
    std::construct_at(&idle_);
    idle_bytes_ = 0;
  }
  return held;
}

void* BlockCache::take(int64_t bytes) {
  const int64_t size = rounded(bytes);
  if (const auto held = lock(!source_.is_cheap)) {
    // The newest is the likeliest to be in the processor's cache.
    const auto found = std::ranges::find(idle_.rbegin(), idle_.rend(), size, &Idle::bytes);
    if (found != idle_.rend()) {
      void* block = found->block;
      idle_.erase(std::next(found).base());
      idle_bytes_ -= size;
      return block;
    }
    idle_.reserve(kMostIdleBlocks + 1);  // so that giving back cannot fail
  }
  if (void* block = source_.allocate(size)) return block;
  release_idle();
  return source_.allocate(size);
}

void BlockCache::give_back(void* block, int64_t bytes) noexcept {
  const int64_t size = rounded(bytes);
  const auto held = lock(!source_.is_cheap);
  if (!held || size > source_.most_idle_bytes || idle_.capacity() == 0)
    return source_.release(block);
  idle_.push_back({block, size});
  idle_bytes_ += size;
  while (idle_bytes_ > source_.most_idle_bytes || idle_.size() > kMostIdleBlocks) {
    source_.release(idle_.front().block);
    idle_bytes_ -= idle_.front().bytes;
    idle_.erase(idle_.begin());
  }
}

void BlockCache::release_idle() noexcept {
  const auto held = lock(true);
  for (const Idle& idle : idle_) source_.release(idle.block);
  idle_.clear();
  idle_bytes_ = 0;
}

}  // namespace opmux
