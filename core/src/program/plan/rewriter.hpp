// The tools with which the planner's passes match patterns in a graph, and replace them.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <opmux/sdk/schema.hpp>
#include <optional>
#include <vector>

#include "program/plan/analysis.hpp"
#include "program/plan/dry_run.hpp"

namespace opmux::program {

/// The nodes that a pattern has matched so far.
using MatchedNodes = std::vector<const Node*>;

class Rewriter {
 public:
  using Rule = std::function<void(Rewriter&, Node&)>;

  /// Offers each op node to `rule`, in order, and then drops the nodes that nothing needs.
  static void apply(Graph& graph, const Target& target, const Rule& rule);

  /// The argument at `index`, if it is one tensor.
  std::optional<ValueId> tensor_argument(const Node& node, size_t index) const;
  /// The dtype, sizes and strides of a value that is known to be a tensor.
  const TensorType& type(ValueId id) const { return *graph.type_of(id); }
  /// The argument at `index`, if it is a real number, or a constant tensor of 0 dims that holds
  /// one.
  std::optional<double> number_argument(const Node& node, size_t index) const;
  /// The node whose first result is `id`, if it is one of `ops` and the current node may do
  /// its work. Else null.
  const Node* fusable_producer(std::optional<ValueId> id,
                               std::initializer_list<std::string_view> ops) const;
  /// Like `fusable_producer`, but null too unless `id` has exactly one use.
  const Node* single_use_producer(std::optional<ValueId> id,
                                  std::initializer_list<std::string_view> ops) const;

  /// Replaces `node` by a call of `op` that has the same first result. It changes nothing, and
  /// returns false, if that would take the work of `node` or of a matched node from a better
  /// plugin. Traces and errors show the new node under the module of the first matched node.
  bool try_fuse(Node& node, MatchedNodes matched, std::string_view op,
                std::vector<Argument> arguments);
  /// Adds a node before the current one, and returns its result.
  ValueId insert_node(std::string_view op, std::vector<Argument> arguments, TensorType result);
  /// Adds a node before the current one that does the work of the matched nodes, and returns its
  /// results. It returns none where `try_fuse` would refuse.
  ValueIds try_insert(const MatchedNodes& matched, std::string_view op,
                      std::vector<Argument> arguments, const std::vector<TensorType>& results);
  /// Later nodes get `other` in the place of the current node's result.
  void replace_result_with(ValueId other);
  /// Later nodes get `other` in the place of `id`. Neither may ever be written.
  void replace_later_uses(ValueId id, ValueId other) { replacements_[id] = other; }

  Graph& graph;
  const Target& target;
  GraphAnalysis analysis;

 private:
  Rewriter(Graph& rewritten, const Target& on)
      : graph(rewritten), target(on), analysis(rewritten) {}

  Node new_node(std::string_view op, std::vector<Argument> arguments,
                const std::vector<TensorType>& results);

  Block* block_ = nullptr;
  std::list<Node>::iterator current_;
  std::map<ValueId, ValueId> replacements_;
};

inline Argument as_argument(ValueId id) { return {{id}}; }

struct NamedArgument {
  size_t position;  ///< a constant of the op's view, such as `schema::gelu::kApproximate`
  Argument argument;
};

/// A node's arguments, from those that are named. The others keep the schema's defaults.
std::vector<Argument> named_arguments(std::initializer_list<NamedArgument> named);

/// The positions of a binary op's operands, for patterns that match them in either order.
inline constexpr std::array<size_t, 2> kBinaryOperands{schema::kSelf, schema::kOther};

constexpr size_t other_operand(size_t position) {
  return position == schema::kSelf ? schema::kOther : schema::kSelf;
}

/// Drops the nodes whose results nothing needs, and the constants that nothing uses.
void eliminate_dead_code(Graph& graph);

}  // namespace opmux::program
