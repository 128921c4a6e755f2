// Reads the graph that a backend is given to compile. <opmux/graphs.h> has the rules.
#pragma once

#include <opmux/graphs.h>

#include <cstdint>
#include <opmux/sdk/arguments.hpp>
#include <opmux/sdk/tensor_view.hpp>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace opmux::sdk {

/// Holds something for each value of a graph. The key is `TensorView::raw()`.
template <class T>
using ValueMap = std::unordered_map<const opmux_tensor*, T>;

/// Its arguments can be read by name, as a call's are: `schema::convolution{node}`.
class Node : public Arguments {
 public:
  Node(const opmux_node& raw) : Arguments(raw.args, raw.arg_count), raw_(&raw) {}

  std::string_view op() const { return raw_->op; }
  DType dtype() const { return static_cast<DType>(raw_->dtype); }

  /// An item is None where nothing needs that result.
  TensorViews outputs() const { return TensorViews(raw_->outputs, raw_->output_count); }
  TensorView output(std::int64_t index = 0) const {
    require(index >= 0 && index < raw_->output_count, "there is no output ", index);
    return raw_->outputs[index];
  }

  /// Every tensor among the arguments, alone or in a list.
  std::vector<TensorView> inputs() const {
    std::vector<TensorView> found;
    for (std::int64_t i = 0; i < arg_count(); ++i) {
      if (is_tensor(i)) found.push_back(tensor(i));
      if (arg(i).kind != OPMUX_VALUE_TENSOR_LIST) continue;
      for (const TensorView item : tensors(i)) {
        if (item) found.push_back(item);
      }
    }
    return found;
  }

  const opmux_node& raw() const { return *raw_; }

 private:
  const opmux_node* raw_;
};

class Graph {
 public:
  explicit Graph(const opmux_graph& raw) : raw_(&raw) {
    nodes_.reserve(static_cast<std::size_t>(raw.node_count));
    for (const opmux_node& entry : List<opmux_node>(raw.nodes, raw.node_count)) {
      const Node& node = nodes_.emplace_back(entry);
      for (const TensorView input : node.inputs()) ++uses_[input.raw()];
      for (const TensorView output : node.outputs()) {
        if (output) producers_[output.raw()] = nodes_.size() - 1;
      }
    }
    for (const opmux_tensor* output : outputs()) ++uses_[output];
  }

  /// Each comes after those whose results it reads.
  const std::vector<Node>& nodes() const { return nodes_; }
  TensorViews inputs() const { return TensorViews(raw_->inputs, raw_->input_count); }
  TensorViews outputs() const { return TensorViews(raw_->outputs, raw_->output_count); }
  int threads() const { return raw_->threads; }

  /// Null for an input or a constant.
  const Node* producer(TensorView value) const {
    const auto found = producers_.find(value.raw());
    return found == producers_.end() ? nullptr : &nodes_[found->second];
  }

  /// How often the value is an argument, plus one if it is an output of the graph. A fusion may
  /// leave a value uncomputed only if this is 1.
  std::int64_t use_count(TensorView value) const {
    const auto found = uses_.find(value.raw());
    return found == uses_.end() ? 0 : found->second;
  }

  const opmux_graph& raw() const { return *raw_; }

 private:
  const opmux_graph* raw_;
  std::vector<Node> nodes_;
  ValueMap<std::size_t> producers_;
  ValueMap<std::int64_t> uses_;
};

}  // namespace opmux::sdk
