// What opmux's own tools ask of programs, beyond what applications can. Not for direct use.
#pragma once

#include <cstdint>
#include <map>
#include <opmux/detail/call_graph.hpp>
#include <opmux/program.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opmux::detail {

/// A program that was never saved.
struct GraphWithWeights {
  std::string_view json;  ///< what a .pt2 file has as models/model.json
  /// By their names in the graph's signature. They are not copied, and must never change. The
  /// program updates copies of its buffers.
  std::map<std::string, Tensor> weights;
};

/// How the nodes of a planned program are shared among the backends that take subgraphs.
struct Partition {
  struct Node {
    std::string name;
    std::string module;
    std::string op;
  };
  struct Subgraph {
    std::string name;
    std::string plugin;
    std::vector<Node> nodes;
  };
  struct LeftOut {
    Node node;
    std::string plugin;
    std::string reason;
  };

  std::vector<Subgraph> subgraphs;
  std::vector<LeftOut> left_out;  ///< for each other node, and each such backend
};

/// One run of a subgraph. Before it, only the first four are set.
struct SubgraphRun {
  std::string name;
  std::string plugin;
  Precision precision;
  CallGraph graph;  ///< with the run's inputs
  Tensors results{};
  std::chrono::steady_clock::time_point start{};
  std::chrono::nanoseconds duration{};
  /// If it is set, the backend did not take the subgraph, whose nodes now run one by one.
  std::string refusal{};
  bool has_failed = false;  ///< rather than declined
};

/// A program as it was saved, before any rewrite.
struct ProgramReport {
  struct Weight {
    std::string name;
    DType dtype = DType::Float32;
    Ints shape;
    bool is_updated = false;
  };
  /// The nodes that have one op, dtype and routing.
  struct Op {
    std::string name;
    std::optional<DType> dtype;  ///< the routing dtype, or else that of its first tensor
    /// Who is first in line for the op, or for its parts, a main part first: "core" if it needs no
    /// kernel. Empty if the op, its dtype, or a kernel for some part of it is lacking.
    std::vector<std::string> plugins;
    bool through_host = false;
    std::int64_t count = 0;
  };

  std::string name;
  std::vector<ValueSpec> inputs;
  std::vector<ValueSpec> outputs;
  std::vector<Weight> weights{};
  std::int64_t weight_bytes = 0;  ///< memory that weights share counts once
  std::vector<Op> ops{};
  std::string missing{};  ///< why it cannot be loaded with these plugins; empty if nothing lacks
  Partition partition{};  ///< of the rewritten graph, if some backend takes subgraphs
};

/// Describes the program that `options` names, or else all. It reads no weight's elements, unless
/// some backend takes subgraphs: the programs must be loaded to be partitioned.
OPMUX_API std::vector<ProgramReport> inspect(const Runtime& runtime, const std::string& file,
                                             const ProgramOptions& options);

}  // namespace opmux::detail
