#include "program/read/vmap.hpp"

#include <algorithm>
#include <numeric>

namespace opmux::program {
namespace {

bool is_function(const Node& node, std::string_view name) {
  return node.target == text("torch._functorch.predispatch.", name);
}

template <class Item>
void move_to_front(std::vector<Item>& items, int64_t place) {
  std::rotate(items.begin(), items.begin() + place, items.begin() + place + 1);
}

Ints in_order(int64_t rank) {
  Ints dims(static_cast<size_t>(rank));
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

/// An elementwise result is dense, so its batch dim fills the first gap that the other dims leave.
void insert_batch_dim(TensorType& type, int64_t size, const std::string& symbolic_size) {
  int64_t stride = 1;
  std::string symbolic_stride;
  for (int64_t pass = 0; pass < type.rank(); ++pass) {
    for (size_t dim = 0; dim < type.sizes.size(); ++dim) {
      if (type.sizes[dim] < 2 || type.strides[dim] != stride) continue;
      const std::string& factor = type.symbolic_sizes[dim];
      if (!symbolic_stride.empty() || !factor.empty()) {
        symbolic_stride = text(symbolic_stride.empty() ? text(stride) : symbolic_stride, "*(",
                               factor.empty() ? text(type.sizes[dim]) : factor, ")");
      }
      stride = checked_mul(stride, type.sizes[dim]);
    }
  }
  type.sizes.insert(type.sizes.begin(), size);
  type.symbolic_sizes.insert(type.symbolic_sizes.begin(), symbolic_size);
  type.strides.insert(type.strides.begin(), stride);
  type.symbolic_strides.insert(type.symbolic_strides.begin(), symbolic_stride);
  check_type(type);
}

}  // namespace

bool VmapRegions::is_marker(const Node& node) {
  return is_function(node, "lazy_load_decompositions") ||
         is_function(node, "_vmap_increment_nesting") ||
         is_function(node, "_vmap_decrement_nesting");
}

bool VmapRegions::is_add_batch_dim(const Node& node) { return is_function(node, "_add_batch_dim"); }

bool VmapRegions::is_remove_batch_dim(const Node& node) {
  return is_function(node, "_remove_batch_dim");
}

bool VmapRegions::add_batch_dim(const Node& node, ValueId operand, const TensorType& type,
                                int64_t dim, int64_t level, GraphBuilder::NewValue result) {
  if (batched_.contains(operand) || dim < 0 || dim >= type.rank() || !result.name) return false;
  TensorType& moved = result.info.type.emplace(type);
  Ints order = in_order(type.rank());
  for (Ints* numbers : {&order, &moved.sizes, &moved.strides}) move_to_front(*numbers, dim);
  move_to_front(moved.symbolic_sizes, dim);
  move_to_front(moved.symbolic_strides, dim);
  const Batch batch{level, moved.sizes[0], moved.symbolic_sizes[0], type.rank() - 1};
  const std::string name = *result.name;
  add_permute(node, operand, std::move(order), std::move(result));
  batched_.emplace(builder_.find(name), batch);
  return true;
}

bool VmapRegions::remove_batch_dim(const Node& node, ValueId operand, int64_t dim, int64_t level,
                                   GraphBuilder::NewValue result) {
  const auto found = batched_.find(operand);
  if (found == batched_.end() || found->second.level != level) return false;
  const int64_t rank = found->second.rank + 1;
  if (dim < -rank || dim >= rank) return false;
  Ints order = in_order(rank);
  std::rotate(order.begin(), order.begin() + 1, order.begin() + (dim < 0 ? dim + rank : dim) + 1);
  add_permute(node, operand, std::move(order), std::move(result));
  return true;
}

bool VmapRegions::is_any_batched(const ValueIds& values) const {
  return std::ranges::any_of(values, [&](ValueId id) { return batched_.contains(id); });
}

bool VmapRegions::add_op(const Node& node, const GraphBuilder::NamedArguments& arguments,
                         GraphBuilder::NewValues results) {
  if (!node.op->is_elementwise || node.in_place || results.size() != 1) return false;
  GraphBuilder::NewValue& result = results[0];
  if (!result.name || !result.info.type) return false;
  const std::string name = *result.name;
  TensorType& type = *result.info.type;
  std::optional<Batch> batch;
  for (const auto& [keyword, argument] : arguments) {
    for (const ValueId id : argument.values) {
      const auto found = batched_.find(id);
      if (found == batched_.end()) continue;
      // With fewer dims than the result, its batch dim would broadcast against another dim.
      if (found->second.rank != type.rank() || batch.value_or(found->second) != found->second)
        return false;
      batch = found->second;
    }
  }
  if (!batch) return false;
  insert_batch_dim(type, batch->size, batch->symbolic_size);
  builder_.add_op(node, arguments, std::move(results));
  batched_.emplace(builder_.find(name), *batch);
  return true;
}

void VmapRegions::add_permute(const Node& node, ValueId operand, Ints order,
                              GraphBuilder::NewValue result) {
  Node permute = builder_.start_node(node.name, node.module, "aten::permute");
  permute.name = node.name;
  builder_.add_op(std::move(permute),
                  {{"self", {{operand}}}, {"dims", {{builder_.constant(std::move(order))}}}},
                  {std::move(result)});
}

}  // namespace opmux::program
