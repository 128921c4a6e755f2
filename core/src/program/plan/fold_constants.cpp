#include <algorithm>
#include <set>

#include "program/plan/passes.hpp"
#include "program/plan/quantized.hpp"
#include "program/run/executor.hpp"
#include "program/run/layouts.hpp"
#include "tensor/layout.hpp"

namespace opmux::program {
namespace {

/// A node with a larger result is folded only if its inputs are about as large, since folding frees
/// them.
constexpr double kSmallBytes = 16 << 20;

double bytes_of(const Graph& graph, ValueId id) {
  const TensorType* type = graph.type_of(id);
  return type == nullptr
             ? 0
             : static_cast<double>(bytes_to_allocate(type->sizes, type->strides, type->dtype));
}

/// Older models keep their masks in uint8.
bool is_mask(const Tensor& tensor) {
  if (tensor.dtype() != DType::UInt8 || !TensorView(tensor.raw()).is_on_cpu()) return false;
  for (int64_t i = 0; i < tensor.numel(); ++i) {
    if (tensor.at(i).to<int64_t>() > 1) return false;
  }
  return true;
}

/// Whether the node, whose inputs are constant, would take a quantised weight out of its few bits.
/// An elementwise op may do so in the same dtype, by unpacking it.
bool spoils_quantized_weight(const Graph& graph, const Node& node, QuantizedFolding allowed) {
  const TensorType* result = node.results.empty() ? nullptr : graph.type_of(node.result());
  if (node.kind != Node::Kind::Op || result == nullptr || result->dtype == DType::Bool)
    return false;
  return std::ranges::any_of(inputs_of(node), [&](ValueId id) {
    const auto* weight = graph.constant(id)->get_if<Tensor>();
    if (weight == nullptr || weight->rank() == 0 || !is_quantized_dtype(weight->dtype()) ||
        (result->dtype == weight->dtype() && !node.op->is_elementwise))
      return false;
    return allowed == QuantizedFolding::Move ||
           (checked_numel(result->sizes) >= weight->numel() && !is_mask(*weight));
  });
}

bool is_foldable(const Graph& graph, const Target& target, const GraphAnalysis& analysis,
                 const Node& node) {
  bool is_known = node.kind == Node::Kind::Op || node.kind == Node::Kind::Number;
  double input_bytes = 0;
  node.for_each_input([&](ValueId id) {
    is_known = is_known && graph.constant(id) != nullptr;
    input_bytes += bytes_of(graph, id);
  });
  const auto is_written = [&](ValueId id) { return analysis.is_written(id); };
  if (!is_known || !written_by(graph, node).empty() ||
      std::ranges::any_of(node.results, is_written))
    return false;
  double result_bytes = 0;
  for (const ValueId id : node.results) result_bytes += bytes_of(graph, id);
  return result_bytes <= std::max(kSmallBytes, 2 * input_bytes) && !is_random(graph, target, node);
}

/// Those that only led to other constants are gone by now, and need not be written.
void store_new_weights(Graph& graph, const Target& target, const std::set<ValueId>& computed) {
  for (const ValueId id : computed) {
    std::optional<Value>& value = graph.values[id].constant;
    if (!value) continue;
    const Tensor& weight = value->tensor();
    const bool fills_storage =
        is_dense(weight.raw()) &&
        storage_of(weight).bytes == weight.numel() * item_size(weight.dtype());
    if (fills_storage) value = target.new_weight(weight);
  }
}

}  // namespace

void fold_constants(Graph& graph, const Target& target, const Watcher& watcher,
                    QuantizedFolding quantized) {
  const GraphAnalysis analysis(graph);
  std::vector<int64_t> uses_left(graph.values.size());
  for (ValueId id = 0; id < uses_left.size(); ++id) uses_left[id] = analysis.use_count(id);
  for (const ValueId id : graph.main.inputs) ++uses_left[id];
  std::set<ValueId> computed;
  Values slots(graph.values.size());
  Executor executor(graph, target, slots, watcher, true);
  const auto fold = [&](const Node& node) {
    if (!is_foldable(graph, target, analysis, node) ||
        spoils_quantized_weight(graph, node, quantized))
      return false;
    try {
      executor.run(node);
      target.synchronize();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Interrupted) throw;
      return false;
    }
    for (const ValueId id : node.results) {
      Value result = executor.take(id);
      if (const auto* tensor = result.get_if<Tensor>()) {
        graph.values[id].type = TensorType::of(*tensor);
        const auto is_computed = [&](ValueId base) { return computed.contains(base); };
        if (is_spare(*tensor) || std::ranges::any_of(aliased_by(node), is_computed))
          computed.insert(id);
        result = constant(*tensor);
      } else {
        graph.values[id].type.reset();
      }
      graph.values[id].constant = std::move(result);
    }
    node.for_each_input([&](ValueId id) {
      if (--uses_left[id] == 0) graph.values[id].constant.reset();
    });
    return true;
  };
  for_each_block(graph.main, [&](Block& block) { block.nodes.remove_if(fold); });
  eliminate_dead_code(graph);
  if (target.device == nullptr) store_new_weights(graph, target, computed);
}

}  // namespace opmux::program
