#include "program/bind/binding_cache.hpp"

#include <algorithm>
#include <boost/container_hash/hash.hpp>

#include "memory/block_cache.hpp"
#include "program/bind/arena_layout.hpp"

namespace opmux::program {
namespace {

constexpr int kMostBindingsInVain = 8;
/// For all bindings but the newest, which stays however large it is.
constexpr size_t kMostBytes = 32 << 20;

}  // namespace

BindingCache::Entry* BindingCache::find(const BindingKey& key) {
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) return nullptr;
  if (!found->binding->hold_graphs()) {
    entries_.erase(found);
    return nullptr;
  }
  if (!std::exchange(found->was_reused, true)) bindings_since_reuse_ = 0;
  entries_.splice(entries_.begin(), entries_, found);
  return &*found;
}

bool BindingCache::is_worth_binding(const BindingKey& key) {
  const std::uint64_t hash = boost::hash_value(key);
  if (bindings_since_reuse_ < kMostBindingsInVain || std::ranges::count(recent_hashes_, hash) > 0)
    return true;
  recent_hashes_[misses_++ % recent_hashes_.size()] = hash;
  return false;
}

void BindingCache::add(Entry entry) {
  bindings_since_reuse_ = std::min(bindings_since_reuse_ + 1, kMostBindingsInVain);
  int64_t most_needed = entry.binding->arena_bytes();
  entries_.push_front(std::move(entry));
  size_t bytes = 0;
  auto kept = std::next(entries_.begin());
  for (size_t count = 1; kept != entries_.end() && count < kMostBindings; ++count, ++kept) {
    bytes += kept->binding->footprint();
    if (bytes > kMostBytes) break;
    most_needed = std::max(most_needed, kept->binding->arena_bytes());
  }
  entries_.erase(kept, entries_.end());
  if (arena_.defined() && arena_.numel() > most_needed) arena_ = {};
}

const Tensor& BindingCache::arena_for(const Binding& binding, const DeviceContext& device_context) {
  const int64_t bytes = binding.arena_bytes();
  if (bytes <= (arena_.defined() ? arena_.numel() : 0)) return arena_;
  arena_ = {};
  if (device_context.stream) return arena_ = device_context.allocate({bytes}, {}, DType::UInt8);
  // The run that made the binding has left its intermediates there, which the arena now replaces.
  device_context.large_blocks->release_idle();
  const std::shared_ptr<void> memory = device_context.reserve(bytes, kArenaAlignment);
  return arena_ = tensor_in({memory.get(), bytes, memory, nullptr}, {bytes}, {}, DType::UInt8);
}

}  // namespace opmux::program
