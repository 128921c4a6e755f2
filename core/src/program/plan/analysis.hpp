// What a rewrite must know of a graph: which nodes produce and use each value, which values share
// memory, and when that memory is written.
#pragma once

#include <unordered_map>
#include <vector>

#include "program/graph.hpp"
#include "program/plan/effects.hpp"

namespace opmux::program {

/// Computed once; rebuild it after any change to the graph. A value that is added later counts as
/// having no producer and no use, and as never written.
class GraphAnalysis {
 public:
  /// A node's place in the order in which nodes run. Those of an inner block follow their owner.
  using Position = int64_t;
  static constexpr Position kEnd = INT64_MAX;

  explicit GraphAnalysis(const Graph& graph);

  /// Null for an input or a constant.
  const Node* producer(ValueId id) const { return entry(id).producer; }
  /// The position of the value's producer; -1 if it has none.
  Position position(ValueId id) const { return entry(id).position; }
  /// How often the value is an argument or a block's output.
  int64_t use_count(ValueId id) const { return entry(id).uses; }
  /// The position of the last node that has the value as an argument; kEnd for a block's output.
  Position last_use(ValueId id) const { return entry(id).last_use; }
  /// One value that stands for all those whose memory this one may share.
  ValueId alias_set(ValueId id) const;
  /// How many nodes write to memory that the value may share.
  int64_t write_count(ValueId id) const;
  bool is_written(ValueId id) const { return write_count(id) > 0; }
  /// Whether the value may share memory with an output of the program.
  bool escapes(ValueId id) const { return entry(alias_set(id)).escapes; }
  /// Whether the value's strides may change a result. They do on the way to an `as_strided`, and to
  /// a `reshape` that a write would show to be a view or a copy.
  bool strides_matter(ValueId id) const { return entry(id).strides_matter; }
  /// Whether they matter for the first of those two reasons.
  bool strides_are_read(ValueId id) const { return entry(id).strides_are_read; }
  /// Whether some node, such as `as_strided`, reads the layout of memory that the value may share,
  /// and so may reach outside the value, or count from the start of that memory.
  bool offset_matters(ValueId id) const { return entry(alias_set(id)).offset_matters; }
  /// Whether the value's shape may differ from the recorded one. The export assumes that sizes
  /// which vary are 2 or more, so a `squeeze`, say, gives another shape where one is 1.
  bool shape_may_differ(ValueId id) const { return entry(id).shape_may_differ; }

  /// Whether a rewrite may replace the node: it writes nothing, its results have their recorded
  /// shapes, and nothing depends on their strides.
  bool is_fusable(const Node& node) const;
  /// Whether the node's inputs and results are unchanged until `later` runs, which may then do the
  /// node's work.
  bool is_unchanged_until(const Node& node, const Node& later) const;
  /// Whether they are unchanged for as long as its results are in use, so that nothing can tell a
  /// view from a copy.
  bool is_unchanged_while_in_use(const Node& node) const;

  /// For a rewrite that makes `view`, which is never written, share the memory of `base`.
  void add_alias(ValueId view, ValueId base);

 private:
  struct Entry {
    const Node* producer = nullptr;
    Position position = -1;
    Position last_use = -1;
    Position last_use_of_views = -1;  ///< its own included
    int64_t uses = 0;
    bool strides_matter = false;
    bool strides_are_read = false;
    bool shape_may_differ = false;
    // Only the value that stands for an alias set has these.
    bool escapes = false;
    bool offset_matters = false;
  };

  const Entry& entry(ValueId id) const { return id < values_.size() ? values_[id] : unknown_; }
  void unite(ValueId a, ValueId b);
  void unite_aliases(const Node& node);
  void number_nodes(const Block& block);
  bool is_unchanged_between(const Node& node, Position after, Position until) const;
  void find_last_uses_of_views();
  void mark_upstream(ValueIds pending, bool Entry::* flag);
  void find_where_strides_matter();
  void find_shapes_that_may_differ(const Block& block);

  const Graph& graph_;
  std::vector<const Node*> nodes_;  ///< by position
  std::vector<Entry> values_;
  Entry unknown_;
  mutable ValueIds parents_;                                   ///< a union-find forest
  std::unordered_map<ValueId, std::vector<Position>> writes_;  ///< by alias set, in order
  std::unordered_map<ValueId, const Node*> owners_;  ///< the Cond or Loop of each inner input
};

}  // namespace opmux::program
