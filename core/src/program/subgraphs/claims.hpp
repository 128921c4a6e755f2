// Asks a backend which of a program's nodes it takes.
#pragma once

#include <set>
#include <string>

#include "plugins/graphs/graph_backend.hpp"
#include "program/plan/analysis.hpp"
#include "program/target.hpp"

namespace opmux::program {

struct Claim {
  enum class Role : std::uint8_t {
    Outside,
    Member,
    /// A view or a dequantisation, which goes into each subgraph that needs it, and no other.
    Follower
  };

  Role role = Role::Outside;
  std::string reason{};  ///< why it is outside
};

class Claims {
 public:
  /// `waiting` is as for a Tracer.
  Claims(const Graph& graph, const Target& target, const GraphAnalysis& analysis,
         const GraphBackend& backend, std::set<const Plugin*> waiting);

  /// Call it for each node of a block, in order.
  Claim of(const Node& node);

 private:
  /// What keeps the node out of any subgraph. Null if nothing does.
  const char* obstacle_for(const Node& node) const;
  bool follows_from_sizes(ValueId id) const;
  Claim ask(const Node& node) const;

  const Graph& graph_;
  const Target& target_;
  const GraphAnalysis& analysis_;
  const GraphBackend& backend_;
  std::set<const Plugin*> waiting_;
  std::set<ValueId> sizes_;  ///< the numbers that change only when some tensor's sizes do
};

}  // namespace opmux::program
