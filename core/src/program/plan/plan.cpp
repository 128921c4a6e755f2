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
  prepare(graph, target);
  place_weights(graph, target);
  compile(options);
}

Tensors Plan::fresh_state() const {
  Tensors state;
  std::map<size_t, Tensor> copies;
  for (const Weight& weight : graph.weights) {
    Tensor& copy = copies[weight.storage];
    if (!copy.defined()) copy = target.copied(graph.storages[weight.storage]);
    target.evict(graph.storages[weight.storage]);
    state.push_back(view_as(graph, weight, copy));
  }
  return state;
}

}  // namespace opmux::program
