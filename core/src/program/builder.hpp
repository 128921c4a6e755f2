// Makes a Graph, and refuses one that is not well formed. It knows no file format.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "program/graph.hpp"
#include "program/guard_parser.hpp"

namespace opmux::program {

/// Throws unless the sizes and strides are those of a tensor that could exist.
void check_type(const TensorType& type);

/// Call it in the graph's order: inputs, nodes, outputs, conditions. Each function throws the bare
/// reason, and then the builder and its graph must not be used again.
class GraphBuilder {
 public:
  static constexpr size_t kDeepest = 32;
  static constexpr size_t kMostNodes = 1'000'000;
  /// Constant arguments count too.
  static constexpr size_t kMostValues = 10'000'000;
  /// The numbers, symbols and operators in all distinct sizes and guards.
  static constexpr size_t kMostTerms = 2'000'000;
  /// In bytes, for an input, an output, or the path to an inner graph.
  static constexpr size_t kLongestName = 4096;

  /// A block's input or a node's result. One that nothing refers to needs no name.
  struct NewValue {
    std::optional<std::string> name{};
    ValueInfo info{};
  };
  using NewValues = std::vector<NewValue>;
  using NamedArguments = std::vector<std::pair<std::string, Argument>>;

  GraphBuilder(Graph& graph, const OpTable& ops);

  /// Adds an input of the current block.
  ValueId define(NewValue value);
  ValueId constant(Value value);
  /// Gives a value a further name.
  void alias(const std::string& name, ValueId id);
  /// Throws if the current graph has no value of this name so far.
  ValueId find(const std::string& name) const;

  /// Starts an inner graph, which has names of its own. `name` and a slash go before its nodes'.
  void enter_block(const std::string& name);
  Block leave_block(ValueIds inputs, ValueIds outputs);
  /// The same for a graph whose nodes join the current block, and may use its values.
  void enter_inlined(const std::string& name);
  void leave_inlined();

  /// A node with its kind, which says which of the functions below takes it. `target` is a name
  /// such as "aten::add.Tensor", "_operator.mul" or "higher_order::cond".
  Node start_node(const std::string& name, std::string module, std::string target) const;
  void add_op(Node node, NamedArguments arguments, NewValues results);
  void add_number(Node node, ValueIds operands, NewValues results);
  /// For a Cond or a Loop, whose blocks must be set. Node has the meaning of the two lists.
  void add_control_flow(Node node, ValueIds leading, ValueIds trailing, NewValues results);
  void add_unknown(Node node, NewValues results);

  /// Makes a value of the main block the next of the user's inputs. The names must be unique.
  void add_input(ValueId id, std::string name, std::string exported_name);
  /// The run ends by writing `value` to `target`, a weight or an input. Updates come before
  /// outputs.
  void add_update(ValueId target, ValueId value, const std::string& name);
  void add_output(ValueId id, std::string name);
  void add_range(const std::string& expression, int64_t lowest, int64_t highest);
  /// Leaves out a guard on how an input lies in memory.
  void add_guard(const std::string& source, const GuardParser::InputOf& input_of);

 private:
  struct Scope {
    std::string prefix;
    bool is_inlined;
    std::unordered_map<std::string, ValueId> names{};
  };
  struct OpenBlock {
    size_t number;
    std::list<Node> nodes{};
  };

  ValueId add_value(ValueInfo info, size_t block);
  void enter(const std::string& name, bool is_inlined);
  void require_visible(ValueId id) const;
  void require_few_terms() const;
  void require_readable(const std::string& expression, std::string_view what);
  void add_node(Node node, NewValues results);

  Graph& graph_;
  const OpTable& ops_;
  std::vector<Scope> scopes_;
  std::vector<OpenBlock> blocks_;
  /// For each value, the number of the block that may use it.
  std::vector<size_t> owners_;
  size_t block_count_ = 0;
  size_t node_count_ = 0;
  size_t guard_terms_ = 0;
  std::unordered_set<ValueId> updatable_;
  std::unordered_set<std::string> input_names_;
  std::unordered_set<std::string> output_names_;
  std::unordered_set<std::string> guard_sources_;
  GuardParser guard_parser_;
};

}  // namespace opmux::program
