#include "program/plan/plan.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "program/plan/passes.hpp"
#include "program/read/read_graph.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux::program {
namespace {

/// Whatever goes wrong in reading is the file's fault.
template <class Read>
auto from_file(const Read& read) {
  try {
    return read();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const Error*>(&error);
    if (own != nullptr && own->kind() == ErrorKind::OutOfMemory) throw;
    raise(ErrorKind::File, error.what());
  }
}

Tensor view_as(const Graph& graph, const Weight& weight, const Tensor& storage) {
  const TensorType& type = *graph.type_of(weight.id);
  return view_of(storage.raw(), type.sizes, type.strides, type.offset, type.dtype);
}

/// Makes constants, on the target, of the weights in storages that the model never updates.
void place_weights(Graph& graph, const Target& target) {
  const GraphAnalysis analysis(graph);
  std::set<size_t> updated;
  for (const Weight& weight : graph.weights) {
    if (analysis.is_written(weight.id) || std::ranges::count(graph.updated, weight.id) > 0)
      updated.insert(weight.storage);
  }
  std::map<size_t, Tensor> placed;
  std::erase_if(graph.weights, [&](const Weight& weight) {
    if (updated.contains(weight.storage)) return false;
    if (analysis.use_count(weight.id) == 0) return true;
    Tensor& storage = placed[weight.storage];
    if (!storage.defined()) storage = target.placed(graph.storages[weight.storage]);
    target.evict(graph.storages[weight.storage]);
    graph.values[weight.id].constant = constant(view_as(graph, weight, storage));
    return true;
  });
  for (size_t i = 0; i < graph.storages.size(); ++i) {
    if (!updated.contains(i)) graph.storages[i] = {};
  }
}

void optimize(Graph& graph, const Target& target, const Watcher& watcher) {
  simplify(graph, target);
  fold_constants(graph, target, watcher);
  fold_paddings(graph, target);
  use_channels_last(graph, target);
  fold_batch_norms(graph, target);
  fuse_activations_and_norms(graph, target);
  fuse_attention(graph, target);
  fuse_epilogues(graph, target);
  // The fusions have added views of weights, such as transposes, which can be folded too.
  fold_constants(graph, target, watcher);
}

bool has_unknown_ops(const Graph& graph) {
  bool found = false;
  for_each_block(graph.main, [&](const Block& block) {
    found = found || std::ranges::count(block.nodes, Node::Kind::Unknown, &Node::kind) > 0;
  });
  return found;
}

}  // namespace

Plan::Plan(std::shared_ptr<const RuntimeState> on, const std::string& file,
           const ProgramOptions& options)
    : runtime(std::move(on)),
      target{
          *runtime,
          options.device.type == OPMUX_DEVICE_CPU ? nullptr : &runtime->context_for(options.device),
          std::make_shared<WeightFile>()},
      graph(from_file([&] {
        return read_graph(file, *target.weights, runtime->ops, target.device_context().device);
      })) {
  if (has_unknown_ops(graph)) require_kernels(graph, target);
  place_weights(graph, target);
  if (options.optimize) optimize(graph, target, options.watcher);
  require_kernels(graph, target);
  plan_memory(graph, target, options.optimize);
  const GraphAnalysis analysis(graph);
  for (const ValueId id : graph.main.inputs) {
    input_uses.push_back({analysis.is_written(id) || std::ranges::count(graph.updated, id) > 0,
                          analysis.strides_matter(id), analysis.offset_matters(id)});
  }
}

std::vector<std::pair<ValueId, Tensor>> Plan::fresh_state() const {
  std::vector<std::pair<ValueId, Tensor>> state;
  std::map<size_t, Tensor> copies;
  for (const Weight& weight : graph.weights) {
    Tensor& copy = copies[weight.storage];
    if (!copy.defined()) copy = target.copied(graph.storages[weight.storage]);
    target.evict(graph.storages[weight.storage]);
    state.emplace_back(weight.id, view_as(graph, weight, copy));
  }
  return state;
}

}  // namespace opmux::program
