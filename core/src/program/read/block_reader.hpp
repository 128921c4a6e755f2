// Translates one graph of the file, and those within it, into calls of a GraphBuilder.
#pragma once

#include "program/builder.hpp"
#include "program/read/export_types.hpp"
#include "program/read/vmap.hpp"

namespace opmux::program {

class BlockReader {
 public:
  /// `device` replaces those that the export wrote.
  BlockReader(GraphBuilder& builder, Json json, Device device)
      : builder_(builder), json_(json), device_(device), vmap_(builder) {}

  /// A new value for each of the graph's inputs.
  ValueIds define_inputs();
  /// Adds the nodes, and returns the outputs.
  ValueIds read_nodes();

 private:
  GraphBuilder::NewValue read_new_value(const Union& reference) const;
  GraphBuilder::NewValues read_results(Json node) const;
  void bind(Json references, const ValueIds& values);
  Argument read_argument(const Union& argument);
  ValueIds read_values(const std::vector<Json>& inputs, size_t first, size_t end);

  void read_node(Json json);
  bool read_in_vmap(Json json, const Node& node);
  GraphBuilder::NamedArguments read_arguments(Json json);
  void read_control_flow(Json json, Node node);
  void inline_wrapped(Json json, size_t graph_index, const Node& node);

  GraphBuilder& builder_;
  Json json_;
  Device device_;
  VmapRegions vmap_;
};

}  // namespace opmux::program
