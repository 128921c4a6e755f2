// What a rewrite must know of a graph: which nodes produce and use each value, and which values
// share memory.
#pragma once

#include <vector>

#include "program/graph.hpp"

namespace opmux::program {

/// Computed once; rebuild it after any change to the graph. A value that is added later counts as
/// having no producer and no use, and as never written.
class GraphAnalysis {
 public:
  explicit GraphAnalysis(const Graph& graph);

  /// Null for an input or a constant.
  const Node* producer(ValueId id) const {
    return id < values_.size() ? values_[id].producer : nullptr;
  }
  /// How often the value is an argument or a block's output.
  int64_t use_count(ValueId id) const { return id < values_.size() ? values_[id].uses : 0; }
  /// Whether some node writes to memory that the value may share.
  bool is_written(ValueId id) const { return id < values_.size() && values_[root(id)].is_written; }
  /// Whether the value may share memory with an output of the program.
  bool escapes(ValueId id) const { return id < values_.size() && values_[root(id)].escapes; }
  /// Whether the value's strides may change a result, as they do on the way to an `as_strided`.
  bool strides_matter(ValueId id) const {
    return id < values_.size() && values_[id].strides_matter;
  }
  /// Whether some node, such as `as_strided`, reads the layout of memory that the value may share,
  /// and so may count from the start of that memory.
  bool offset_matters(ValueId id) const {
    return id < values_.size() && values_[root(id)].offset_matters;
  }
  /// Whether the value's shape may differ from the recorded one. The export assumes that sizes
  /// which vary are 2 or more, so a `squeeze`, say, gives another shape where one is 1.
  bool shape_may_differ(ValueId id) const {
    return id < values_.size() && values_[id].shape_may_differ;
  }

  /// Whether a rewrite may move or replace the node: nothing that it reads or gives is written.
  bool is_pure(const Node& node) const;
  /// Whether the node is pure, its results have their recorded shapes, and nothing depends on their
  /// strides.
  bool is_fusable(const Node& node) const;

 private:
  struct Entry {
    const Node* producer = nullptr;
    ValueId parent = 0;
    int64_t uses = 0;
    bool strides_matter = false;
    bool shape_may_differ = false;
    // Values that may share memory form a union-find set. Only its root has these flags.
    bool is_written = false;
    bool escapes = false;
    bool offset_matters = false;
  };

  ValueId root(ValueId id) const;
  void unite(ValueId a, ValueId b);
  void unite_aliases(const Node& node);
  void find_where_strides_matter(const Graph& graph);
  void find_shapes_that_may_differ(const Graph& graph, const Block& block);

  mutable std::vector<Entry> values_;
};

/// Whether the node's results may be views of its first argument.
bool may_alias(const Node& node);

/// The values that the node writes to.
ValueIds written_by(const Graph& graph, const Node& node);

}  // namespace opmux::program
