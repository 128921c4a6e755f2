// The storages that have been read from one archive, for all of its programs.
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "program/read/archive.hpp"

namespace opmux::program {

class StoragePool {
 public:
  /// With `merges_equal`, entries with the same content give the same tensor.
  StoragePool(const Archive& archive, WeightFile& file, bool merges_equal)
      : archive_(archive), file_(file), merges_equal_(merges_equal) {}

  /// Read-only bytes. An entry is read only once.
  Tensor read(const std::string& entry);

 private:
  /// An earlier storage with the entry's content, or else a copy of it. A duplicate is never
  /// copied.
  Tensor find_or_copy(const std::string& entry);
  bool has_content_of(const Tensor& bytes, const std::string& entry) const;

  const Archive& archive_;
  WeightFile& file_;
  bool merges_equal_;
  std::map<std::string, Tensor> by_entry_;
  std::unordered_multimap<std::uint64_t, Tensor> by_hash_;
};

}  // namespace opmux::program
