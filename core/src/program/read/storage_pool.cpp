#include "program/read/storage_pool.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <string_view>

namespace opmux::program {
namespace {

std::uint64_t hash_of(const Archive& archive, const std::string& entry) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  archive.scan(entry, [&](std::string_view piece) {
    XXH3_64bits_update(&state, piece.data(), piece.size());
  });
  return XXH3_64bits_digest(&state);
}

}  // namespace

Tensor StoragePool::read(const std::string& entry) {
  Tensor& bytes = by_entry_[entry];
  if (!bytes.defined()) bytes = merges_equal_ ? find_or_copy(entry) : archive_.bytes(entry, file_);
  return bytes;
}

Tensor StoragePool::find_or_copy(const std::string& entry) {
  const std::uint64_t hash = hash_of(archive_, entry);
  for (auto [other, end] = by_hash_.equal_range(hash); other != end; ++other) {
    if (has_content_of(other->second, entry)) return other->second;
  }
  return by_hash_.emplace(hash, archive_.bytes(entry, file_))->second;
}

bool StoragePool::has_content_of(const Tensor& bytes, const std::string& entry) const {
  if (bytes.numel() != archive_.size_of(entry)) return false;
  std::string_view rest(static_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.numel()));
  bool is_equal = true;
  archive_.scan(entry, [&](std::string_view piece) {
    is_equal = is_equal && rest.starts_with(piece);
    if (is_equal) rest.remove_prefix(piece.size());
  });
  file_.evict(bytes.data(), bytes.numel());
  return is_equal;
}

}  // namespace opmux::program
