// The regions that torch.vmap leaves in a graph, as an associative scan does. Inside one, the file
// records each tensor without its batch dim. Here that dim is put first, where elementwise ops
// broadcast over it. Any other op in a region is one that opmux lacks.
#pragma once

#include <unordered_map>

#include "program/builder.hpp"

namespace opmux::program {

class VmapRegions {
 public:
  explicit VmapRegions(GraphBuilder& builder) : builder_(builder) {}

  /// Whether the node only starts or ends a region, and so can be left out.
  static bool is_marker(const Node& node);
  static bool is_add_batch_dim(const Node& node);
  static bool is_remove_batch_dim(const Node& node);

  /// Each reads one of those nodes, or gives false. `type` is that of `operand`, as recorded.
  bool add_batch_dim(const Node& node, ValueId operand, const TensorType& type, int64_t dim,
                     int64_t level, GraphBuilder::NewValue result);
  bool remove_batch_dim(const Node& node, ValueId operand, int64_t dim, int64_t level,
                        GraphBuilder::NewValue result);

  bool is_unused() const { return batched_.empty(); }
  /// Whether one of these values has a batch dim that the file does not show.
  bool is_any_batched(const ValueIds& values) const;
  /// Adds an op of which an operand has one, or gives false.
  bool add_op(const Node& node, const GraphBuilder::NamedArguments& arguments,
              GraphBuilder::NewValues results);

 private:
  struct Batch {
    int64_t level;
    int64_t size;
    std::string symbolic_size;
    int64_t rank;  ///< of the value, without the batch dim

    bool operator==(const Batch&) const = default;
  };

  void add_permute(const Node& node, ValueId operand, Ints order, GraphBuilder::NewValue result);

  GraphBuilder& builder_;
  std::unordered_map<ValueId, Batch> batched_;
};

}  // namespace opmux::program
