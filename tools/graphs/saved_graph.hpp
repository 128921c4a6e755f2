// A failing graph as one .npz file: its tensors, and the array "graph", which holds JSON as bytes.
#pragma once

#include <optional>
#include <string>

#include "graphs/call_graphs.hpp"

namespace opmux::graphs {

struct SavedGraph {
  CallGraph graph;
  // How it ran, and what was seen.
  std::string plugin{};
  std::string device{};
  std::uint64_t seed = 0;
  int threads = 1;
  /// The profiles that it was judged by, beyond those that the plugin declares.
  Precision precision{};
  std::string message{};
};

/// The results' elements are left out unless `with_results`, since the reference gives them again.
std::string encode_graph(const SavedGraph& saved, bool with_results = false);
/// Throws the reason if the bytes are no graph that this version can read.
SavedGraph decode_graph(const std::string& bytes);

/// Empty if the file holds arrays, but no graph. Throws a File error.
std::optional<SavedGraph> read_graph(const std::string& file);
/// Saves it as PLUGIN-subgraph-DTYPE, then `suffix`, then ".npz". Returns the file's absolute path,
/// or throws the reason.
std::string save_graph(const SavedGraph& saved, const std::string& folder,
                       const std::string& suffix);

}  // namespace opmux::graphs
