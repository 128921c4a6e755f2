// Reads one graph of the file, and those within it, into a block.
#pragma once

#include <unordered_map>

#include "program/read/export_types.hpp"

namespace opmux::program {

class BlockReader {
 public:
  /// `device` replaces those that the export wrote. `prefix` goes before the nodes' names, which
  /// inner graphs reuse.
  BlockReader(Graph& graph, const OpTable& ops, Json json, Device device, std::string prefix = {},
              int depth = 0);

  /// A new value for each of the graph's inputs.
  ValueIds define_inputs();
  /// Appends the nodes, and returns the outputs.
  ValueIds read_into(Block& block);
  /// Throws if the graph has no value of this name so far.
  ValueId find(const std::string& name) const;

 private:
  ValueId define(const Union& reference);
  ValueIds define_results(Json node);
  void bind(Json references, const ValueIds& values);
  Argument read_argument(const Union& argument);
  ValueIds read_values(const std::vector<Json>& inputs, size_t first, size_t end);
  BlockReader inner_reader(Json inner, const Node& outer) const;

  void read_node(Json json, Block& block);
  void read_op(const std::vector<Json>& inputs, const OpForm& form, Node& node);
  void read_branches(const std::vector<Json>& inputs, Node& node);
  void inline_wrapped(Json json, size_t graph_index, const Node& node, Block& block);

  Graph& graph_;
  const OpTable& ops_;
  Json json_;
  Device device_;
  std::string prefix_;
  int depth_;
  std::unordered_map<std::string, ValueId> names_;
};

}  // namespace opmux::program
