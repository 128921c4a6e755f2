// A program's graph, from the file's form to the one that runs.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <opmux/value.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/common.hpp"
#include "program/numbers.hpp"
#include "schema/op_table.hpp"

namespace opmux::program {

/// A place in `Graph::values`.
using ValueId = std::size_t;
using ValueIds = std::vector<ValueId>;

/// What the export recorded of a tensor. A size that varies has the example's value.
struct TensorType {
  DType dtype = DType::Float32;
  Ints sizes;
  Ints strides;
  std::vector<std::string> formulas;  ///< of each size; empty where it is fixed
  int64_t offset = 0;

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  bool is_fixed(int64_t dim) const { return formulas[place(dim)].empty(); }
  int64_t size(int64_t dim) const { return sizes[place(dim)]; }
  /// Whether the two sizes are equal in every run.
  bool has_size_of(int64_t dim, const TensorType& other, int64_t other_dim) const {
    return size(dim) == other.size(other_dim) &&
           formulas[place(dim)] == other.formulas[other.place(other_dim)];
  }
  bool has_shape_of(const TensorType& other) const {
    return sizes == other.sizes && formulas == other.formulas;
  }
  bool is_like(const TensorType& other) const {
    return dtype == other.dtype && has_shape_of(other);
  }
  TensorType transposed() const;

  static TensorType of(const Tensor& tensor);

 private:
  size_t place(int64_t dim) const { return static_cast<size_t>(dim < 0 ? dim + rank() : dim); }
};

struct ValueInfo {
  std::optional<TensorType> type{};  ///< of a tensor
  std::optional<Value> constant{};
  // Of a number that varies.
  Scalar example = 0;
  std::string formula{};
};

/// One value, a list of them, or none at all for the schema's default.
struct Argument {
  ValueIds values;
  bool is_list = false;

  bool is_single() const { return !is_list && !values.empty(); }
};

struct Node;

/// It sees only its inputs, its own nodes' results, and constants.
struct Block {
  ValueIds inputs;
  std::list<Node> nodes;
  ValueIds outputs;
};

struct Node {
  enum class Kind : std::uint8_t {
    Op,
    Number,
    Cond,  ///< the predicate and the operands; the blocks for true and for false
    Loop,  ///< the carried values and the others; the blocks of the test and of the body
    Unknown
  };

  Kind kind = Kind::Op;
  std::string name{};
  std::string module{};
  std::string target{};  ///< the op's name
  const OpDef* op = nullptr;
  bool in_place = false;
  const NumberFunction* function = nullptr;
  std::vector<Argument> arguments{};  ///< an op has one for each of its schema's
  ValueIds results{};
  std::vector<Block> blocks{};

  // Set once the plan is final.
  ValueIds last_uses{};
  ValueIds overwritable{};  ///< inputs whose memory may take the result

  bool is(std::string_view op_name) const { return !in_place && target == op_name; }
  ValueId result() const { return results.at(0); }
  /// Turns it into a call of another op, with the same results. Missing arguments are defaults.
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
};

struct Graph {
  std::deque<ValueInfo> values;  ///< a deque, so that adding one moves none
  /// Its inputs are the user's. Its outputs are the new contents of `updated`, then the user's.
  Block main;
  std::vector<std::string> input_names;
  ValueIds updated;
  std::vector<Weight> weights;
  Tensors storages;

  struct Range {
    std::string formula;
    int64_t lowest;
    int64_t highest;
  };
  std::vector<Range> ranges;
  /// Further conditions on the inputs, in Python.
  std::vector<std::string> guards;

  ValueId add(ValueInfo info);
  ValueId add_constant(Value value);
  Argument literal(Value value) { return {{add_constant(std::move(value))}}; }

  /// Null unless it is a tensor.
  const TensorType* type_of(ValueId id) const {
    const std::optional<TensorType>& type = values[id].type;
    return type ? &*type : nullptr;
  }
  /// Null unless it is known while planning.
  const Value* constant(ValueId id) const {
    const std::optional<Value>& value = values[id].constant;
    return value ? &*value : nullptr;
  }
  /// The same for an op's argument, or its default.
  const Value* constant(const Node& node, size_t index) const;
  template <class T>
  const T* constant_as(const Node& node, size_t index) const {
    const Value* value = constant(node, index);
    return value == nullptr ? nullptr : value->get_if<T>();
  }
  bool is_none(const Node& node, size_t index) const;
  bool equals(const Node& node, size_t index, const Scalar& number) const;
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
