#include "program/read/storage_pool.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <string_view>

namespace opmux::program {
namespace {

std::string_view content_of(const Tensor& bytes) {
  return {static_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.numel())};
}

}  // namespace

Tensor StoragePool::read(const std::string& entry) {
  Tensor& bytes = by_entry_[entry];
  if (bytes.defined()) return bytes;
  bytes = archive_.bytes(entry, file_);
  if (merges_equal_) bytes = merged(bytes);
  return bytes;
}

Tensor StoragePool::merged(const Tensor& bytes) {
  const std::string_view content = content_of(bytes);
  const std::uint64_t hash = XXH3_64bits(content.data(), content.size());
  for (auto [other, end] = by_hash_.equal_range(hash); other != end; ++other) {
    const Tensor& earlier = other->second;
    const bool is_equal = content_of(earlier) == content;
    file_.evict(earlier.data(), earlier.numel());
    if (!is_equal) continue;
    file_.discard_last(bytes);
    return earlier;
  }
  file_.evict(bytes.data(), bytes.numel());
  by_hash_.emplace(hash, bytes);
  return bytes;
}

}  // namespace opmux::program
