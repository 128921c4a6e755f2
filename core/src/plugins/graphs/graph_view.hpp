// Builds and owns the graph that a backend is shown.
#pragma once

#include <opmux/graphs.h>

#include <functional>
#include <memory_resource>
#include <opmux/value.hpp>
#include <string>
#include <vector>

#include "base/common.hpp"
#include "schema/op_table.hpp"

namespace opmux {

class GraphView {
 public:
  /// Gives the graph's value for a tensor in the argument at an index.
  using ValueFor = std::function<const opmux_tensor*(int index, TensorView tensor)>;

  GraphView(Device device, int threads);

  const opmux_tensor* add_value(DType dtype, IntList sizes);
  const opmux_tensor* add_input(DType dtype, IntList sizes);
  /// `elements` is contiguous and on the CPU. The caller keeps it alive, or gives it to `keep`.
  const opmux_tensor* add_constant(const Tensor& elements);
  void keep(Tensor elements) { kept_.push_back(std::move(elements)); }

  /// Copies the arguments. The node is not in the graph until it is given to `add_node`.
  opmux_node make_node(const OpDef& op, DType dtype, const opmux_value* args,
                       const ValueFor& value_for, TensorViews outputs);
  void add_node(const opmux_node& node, const OpDef& op);

  /// Drops the nodes and the results that these outputs do not need.
  void finish(TensorViews outputs);

  // The rest are for a finished graph.

  const opmux_graph& raw() const { return raw_; }
  const OpDef& op_of(size_t node) const { return *ops_[node]; }

  enum class Detail : std::uint8_t {
    Structure,  ///< all but the sizes, and the elements of constants that have several
    Whole
  };
  /// A hash of 16 bytes. That of the whole graph is the same in every process; that of its
  /// structure holds the addresses of constants.
  std::string digest(Detail detail) const;

 private:
  template <class T>
  T* copy_of(const T* items, int64_t count);
  opmux_tensor* new_value(DType dtype, IntList sizes);

  std::pmr::monotonic_buffer_resource memory_;
  std::vector<opmux_node> nodes_;
  std::vector<const OpDef*> ops_;
  std::vector<const opmux_tensor*> inputs_;
  Tensors kept_;
  opmux_graph raw_{};
};

/// Adds an argument to a key. `add_tensor` is called for each tensor in it, None included.
void add_to_key(std::string& key, const opmux_value& value,
                const std::function<void(TensorView)>& add_tensor);
void add_to_key(std::string& key, IntList numbers);

/// 16 bytes that stand for these.
std::string digest_of(std::string_view bytes);

/// The tensor as a graph's constant must be: contiguous, on the CPU and of `dtype`. With `shares`,
/// a copy is kept with the constant, so that the graphs for other sizes get the same one.
Tensor as_graph_constant(const Tensor& tensor, DType dtype, bool shares);

}  // namespace opmux
