// The storages that have been read from one archive, for all of its programs.
#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "program/graph.hpp"
#include "program/read/archive.hpp"

namespace opmux::program {

/// Adds the names of the weights whose contents may matter. A file that PT2E has quantised still
/// holds the float weights too, which no node reads.
void add_needed_weights(const Graph& graph, std::set<std::string>& names);

class StoragePool {
 public:
  /// With `merges_equal`, entries with the same content give the same tensor.
  StoragePool(const Archive& archive, WeightFile& file, bool merges_equal)
      : archive_(archive), file_(file), merges_equal_(merges_equal) {}

  /// Bytes of the entry's size, without memory.
  Tensor placeholder_for(const std::string& entry);
  /// Reads the entries of those of the graph's placeholders that hold a weight named in `wanted`.
  void fill(Graph& graph, const std::set<std::string>& wanted);

 private:
  /// Read-only bytes. An entry is read only once.
  Tensor read(const std::string& entry);
  /// An earlier storage with the entry's content, or else a copy of it. A duplicate is never
  /// copied.
  Tensor find_or_copy(const std::string& entry);
  bool has_content_of(const Tensor& bytes, const std::string& entry) const;

  const Archive& archive_;
  WeightFile& file_;
  bool merges_equal_;
  std::map<const opmux_tensor*, std::string> entry_of_placeholder_;
  Tensors placeholders_;
  std::map<std::string, Tensor> by_entry_;
  std::unordered_multimap<std::uint64_t, Tensor> by_hash_;
};

}  // namespace opmux::program
