// A program's graph, from the file's form to the one that runs.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <opmux/value.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/common.hpp"
#include "program/size_expression.hpp"
#include "schema/op_table.hpp"

namespace opmux::program {

/// An index into `Graph::values`.
using ValueId = std::size_t;
using ValueIds = std::vector<ValueId>;

/// What the export recorded of a tensor. A size that varies has the example's value.
struct TensorType {
  DType dtype = DType::Float32;
  Ints sizes;
  Ints strides;
  std::vector<std::string> symbolic_sizes;  ///< such as "2*s0"; empty where a size is fixed
  int64_t offset = 0;
  // These are empty where fixed too. Equal texts mean equal values.
  std::vector<std::string> symbolic_strides{};
  std::string symbolic_offset{};

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  bool is_fixed(int64_t dim) const { return symbolic_sizes[wrap_dim(dim)].empty(); }
  /// Whether every size is the same in each run.
  bool has_fixed_shape() const;
  int64_t size(int64_t dim) const { return sizes[wrap_dim(dim)]; }
  /// Whether the two sizes are equal in every run.
  bool has_size_of(int64_t dim, const TensorType& other, int64_t other_dim) const {
    return size(dim) == other.size(other_dim) &&
           symbolic_sizes[wrap_dim(dim)] == other.symbolic_sizes[other.wrap_dim(other_dim)];
  }
  bool has_shape_of(const TensorType& other) const {
    return sizes == other.sizes && symbolic_sizes == other.symbolic_sizes;
  }
  bool has_dtype_and_shape_of(const TensorType& other) const {
    return dtype == other.dtype && has_shape_of(other);
  }
  TensorType transposed() const;

  static TensorType of(const Tensor& tensor);

 private:
  size_t wrap_dim(int64_t dim) const { return static_cast<size_t>(dim < 0 ? dim + rank() : dim); }
};

struct ValueInfo {
  std::optional<TensorType> type{};  ///< empty unless the value is a tensor
  std::optional<Value> constant{};
  // A number that varies has the value that it had in the export, and a symbolic expression.
  Scalar example = 0;
  std::string expression{};

  static ValueInfo for_constant(Value value);
};

/// One value, a list of them, or none at all for the schema's default.
struct Argument {
  ValueIds values;
  bool is_list = false;

  bool is_single() const { return !is_list && !values.empty(); }
};

struct Node;
class Subgraph;

/// The main graph, a branch or a loop's body. Its nodes see only the block's inputs, each other's
/// results, and constants.
struct Block {
  ValueIds inputs;
  std::list<Node> nodes;
  ValueIds outputs;
};

struct Node {
  enum class Kind : std::uint8_t {
    Op,
    Number,   ///< Python's arithmetic on sizes
    Cond,     ///< torch.cond
    Loop,     ///< torch.while_loop
    Unknown,  ///< an op that opmux does not have
    Subgraph  ///< nodes that a backend runs as a whole
  };

  // A Cond's arguments are the predicate and a list of operands. Its blocks are for true and false.
  static constexpr size_t kCondPredicate = 0;
  static constexpr size_t kCondOperands = 1;
  // A Loop's arguments are a list of carried values and a list of others. Its blocks are the test
  // and the body.
  static constexpr size_t kLoopCarried = 0;
  static constexpr size_t kLoopOthers = 1;
  static constexpr size_t kLoopTest = 0;
  static constexpr size_t kLoopBody = 1;
  // A Subgraph's arguments are a list of its inputs, and one of the constants that it reads.
  static constexpr size_t kSubgraphInputs = 0;

  Kind kind = Kind::Op;
  std::string name{};
  std::string module{};
  std::string target{};  ///< the op's name
  const OpDef* op = nullptr;
  bool in_place = false;
  /// A view that was saved in its in-place form, such as `t_`: its result takes the place of self.
  bool replaces_self = false;
  /// False for an op on strides or offsets that came from the decomposition of another function.
  bool is_the_models_own = true;
  const NumberFunction* function = nullptr;
  std::vector<Argument> arguments{};  ///< an op has one for each of its schema's
  ValueIds results{};
  std::vector<Block> blocks{};

  // Set by the partition.
  struct LeftOut {
    std::string plugin;
    std::string reason;
  };
  std::shared_ptr<Subgraph> subgraph{};
  std::vector<LeftOut> left_out{};  ///< why each backend that takes subgraphs did not get it

  // Set once the plan is final.
  ValueIds last_uses{};
  ValueIds overwritable{};       ///< inputs whose memory may take the result
  bool has_own_results = false;  ///< whether they must share no memory with its inputs

  bool is(std::string_view op_name) const { return !in_place && target == op_name; }
  ValueId result() const { return results.at(0); }
  /// Turns the node into a call of another op, with the same results. Missing arguments are
  /// defaults.
  void become(std::string_view op_name, std::vector<Argument> new_arguments);

  template <class Visit>
  void for_each_input(const Visit& visit) const {
    for (const Argument& argument : arguments) {
      for (const ValueId id : argument.values) visit(id);
    }
  }
};

/// A saved tensor: a view of one of the file's storages.
struct Weight {
  ValueId id;
  size_t storage;
  std::string name{};  ///< such as "encoder.norm.bias"
};

struct Graph {
  std::deque<ValueInfo> values;  ///< a deque, so that adding one moves none
  /// The block's inputs are the user's. Its outputs are the new contents of `updated`, and then the
  /// user's outputs.
  Block main;
  /// As the model's author spells them.
  std::vector<std::string> input_names;
  /// As PyTorch shows them: in lower case, without punctuation, and numbered where they clash.
  std::vector<std::string> exported_input_names;
  /// One for each of the user's outputs.
  std::vector<std::string> output_names;
  ValueIds updated;
  std::vector<Weight> weights;
  Tensors storages;

  /// Each symbolic size, stride, offset and number of the values and the ranges.
  SizeExpressions expressions;
  /// The bounds that the export puts on a symbolic size.
  struct Range {
    std::string expression;
    int64_t lowest;
    int64_t highest;
  };
  std::vector<Range> ranges;
  /// A size of one of the user's inputs, or an input that is a number.
  struct InputSize {
    static constexpr int64_t kNumber = -1;

    size_t input;
    int64_t dim;

    auto operator<=>(const InputSize&) const = default;
  };
  /// A further condition on the inputs. Its symbols are indices into `guarded`.
  struct Guard {
    std::string source;  ///< for messages
    SizeExpression condition;
  };
  std::vector<Guard> guards;
  std::vector<InputSize> guarded;

  ValueId add(ValueInfo info);
  ValueId add_constant(Value value);
  /// Adds a constant, and returns it as an argument.
  Argument literal(Value value) { return {{add_constant(std::move(value))}}; }

  /// Null unless the value is a tensor.
  const TensorType* type_of(ValueId id) const {
    const std::optional<TensorType>& type = values[id].type;
    return type ? &*type : nullptr;
  }
  /// Null unless the value is known while planning.
  const Value* constant(ValueId id) const {
    const std::optional<Value>& value = values[id].constant;
    return value ? &*value : nullptr;
  }
  /// An op's argument, or its default. Null unless it is known while planning.
  const Value* constant(const Node& node, size_t index) const;
  template <class T>
  const T* constant_as(const Node& node, size_t index) const {
    const Value* value = constant(node, index);
    return value == nullptr ? nullptr : value->get_if<T>();
  }
  bool argument_is_none(const Node& node, size_t index) const;
  /// Whether the argument is a constant number that equals `number`.
  bool argument_equals(const Node& node, size_t index, const Scalar& number) const;
};

/// Visits `block`, and then those within it.
template <class AnyBlock, class Visit>
void for_each_block(AnyBlock& block, const Visit& visit) {
  visit(block);
  for (auto& node : block.nodes) {
    for (auto& inner : node.blocks) for_each_block(inner, visit);
  }
}

/// Such as "node 'add_3' (in encoder.layer.0)".
std::string label_of(const Node& node);

}  // namespace opmux::program
