#include "program/read/storage_pool.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <string_view>

#include "support/words.hpp"
#include "tensor/tensor_impl.hpp"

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

void add_needed_weights(const Graph& graph, std::set<std::string>& names) {
  std::vector<bool> is_used(graph.values.size());
  const auto use = [&](ValueId id) { is_used[id] = true; };
  for (const Node& node : graph.main.nodes) node.for_each_input(use);
  std::ranges::for_each(graph.main.outputs, use);
  std::ranges::for_each(graph.updated, use);
  // Programs share an updated storage by the names of all its weights, used or not.
  std::vector<int64_t> views(graph.storages.size());
  for (const Weight& weight : graph.weights) ++views[weight.storage];
  for (const Weight& weight : graph.weights) {
    if (is_used[weight.id] || views[weight.storage] > 1) names.insert(weight.name);
  }
}

Tensor StoragePool::placeholder_for(const std::string& entry) {
  Tensor bytes =
      placeholders_.emplace_back(placeholder({archive_.size_of(entry)}, {1}, DType::UInt8));
  entry_of_placeholder_[bytes.raw()] = entry;
  return bytes;
}

void StoragePool::fill(Graph& graph, const std::set<std::string>& wanted) {
  for (const Weight& weight : graph.weights) {
    Tensor& storage = graph.storages[weight.storage];
    const auto entry = entry_of_placeholder_.find(storage.raw());
    if (entry == entry_of_placeholder_.end() || !wanted.contains(weight.name)) continue;
    storage = with_errors_named(text("the weight '", printable(weight.name), "'"),
                                [&] { return read(entry->second); });
  }
}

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
