#include "program/subgraphs/subgraph.hpp"

#include <opmux/detail/programs.hpp>
#include <unordered_map>

#include "call/graph_call.hpp"
#include "call/tracer.hpp"
#include "memory/observer.hpp"
#include "plugins/graphs/disk_cache.hpp"
#include "program/run/arguments.hpp"

namespace opmux::program {
namespace {

/// The values of a block, beside the graph's constants.
class Scope {
 public:
  explicit Scope(const Graph& graph) : graph_(graph) {}

  const Value& operator()(ValueId id) const {
    const Value* constant = graph_.constant(id);
    return constant != nullptr ? *constant : values_.at(id);
  }
  const Value& set(ValueId id, Value value) { return values_[id] = std::move(value); }

  Tensors tensors(const ValueIds& ids) const {
    Tensors found;
    for (const ValueId id : ids) found.push_back((*this)(id).tensor());
    return found;
  }

 private:
  const Graph& graph_;
  std::unordered_map<ValueId, Value> values_;
};

std::string key_of(const Values& inputs) {
  std::string key;
  for (const Value& input : inputs) {
    const auto* tensor = input.get_if<Tensor>();
    tensor != nullptr ? add_to_key(key, tensor->sizes())
                      : add_to_key(key, input.get<Scalar>().raw(), {});
  }
  return key;
}

}  // namespace

Compilation Subgraph::compile(const Graph& graph, const Target& target,
                              const Values& inputs) const {
  const ObserverScope unseen(nullptr);
  Tracer tracer(backend, target.context(), false);
  Scope scope(graph);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* tensor = inputs[i].get_if<Tensor>();
    scope.set(block.inputs[i],
              tensor != nullptr ? tracer.add_input(tensor->dtype(), tensor->sizes()) : inputs[i]);
  }
  try {
    for (const Node& node : block.nodes) {
      Results results = call_op(tracer.context(), node, std::cref(scope));
      require(std::cmp_equal(results.size(), node.results.size()), "its results are not as saved");
      for (size_t i = 0; i < node.results.size(); ++i)
        scope.set(node.results[i], tracer.settle(results[static_cast<int64_t>(i)]));
    }
  } catch (const std::exception& error) {
    // When the nodes run one by one, the same error names its node.
    return {.refusal = {.reason = error.what()}};
  }
  const auto view = tracer.finish(scope.tensors(block.outputs));
  if (const std::optional<Refusal>& refusal = tracer.refusal()) return {.refusal = *refusal};

  std::string structure;
  if (backend.api.fits != nullptr) structure = view->digest(GraphView::Detail::Structure);
  for (const GraphCache::Held& earlier : cache_.entries()) {
    if (earlier->graph && earlier->structure == structure && earlier->graph->fits(*view))
      return {.graph = earlier->graph, .outputs = outputs_of(*view), .structure = structure};
  }
  Compilation made =
      compile_through_disk(backend, view, target.device_context(), target.runtime.subgraph_cache);
  made.structure = std::move(structure);
  return made;
}

GraphCache::Held Subgraph::compiled_for(const Graph& graph, const Target& target,
                                        const Values& inputs) const {
  return cache_.find_or_compile(key_of(inputs), [&] {
    Compilation made = compile(graph, target, inputs);
    if (!made.graph) {
      const bool is_usual = made.refusal.kind == Refusal::Kind::Unsupported;
      target.runtime.log.write(
          is_usual ? OPMUX_LOG_INFO : OPMUX_LOG_WARNING,
          text(backend.plugin.name(), " does not take the subgraph of ", block.nodes.size(),
               " nodes from ", label_of(block.nodes.front()), " on: ", made.refusal.reason));
    }
    return made;
  });
}

detail::CallGraph Subgraph::as_calls(const Graph& graph, const Values& inputs) const {
  detail::CallGraph calls;
  Scope scope(graph);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto* tensor = inputs[i].get_if<Tensor>();
    if (tensor == nullptr) {
      scope.set(block.inputs[i], inputs[i]);
      continue;
    }
    // Two inputs may be one tensor, so each gets a view of its own.
    const Tensor own = view_at_byte(tensor->raw(), tensor->sizes(), tensor->strides(),
                                    TensorImpl::of(tensor->raw()).offset_bytes, tensor->dtype());
    scope.set(block.inputs[i], calls.inputs.emplace_back(own));
  }
  for (const Node& node : block.nodes) {
    calls.calls.push_back(
        {node.name, node.module, node.op->name(), keywords_of(node, std::cref(scope)), {}});
    for (const ValueId id : node.results)
      scope.set(id, calls.calls.back().results.emplace_back(Tensor::empty({0}, DType::Bool)));
  }
  calls.outputs = scope.tensors(block.outputs);
  return calls;
}

std::optional<Values> Subgraph::run(const Graph& graph, const Target& target, const Values& inputs,
                                    const Watcher& watcher, CallObserver* observer) const {
  detail::SubgraphRun seen;
  if (watcher.on_subgraph) {
    seen = {name, backend.plugin.name(), backend.precision(), as_calls(graph, inputs)};
    if (watcher.before_subgraph) watcher.before_subgraph(seen);
  }
  const GraphCache::Held compiled = compiled_for(graph, target, inputs);
  if (!compiled->graph) {
    seen.refusal = compiled->refusal.reason;
    seen.has_failed = compiled->refusal.kind == Refusal::Kind::Failed;
    if (watcher.on_subgraph) watcher.on_subgraph(seen);
    return std::nullopt;
  }
  Tensors tensors;
  for (const Value& input : inputs) {
    if (const auto* tensor = input.get_if<Tensor>()) tensors.push_back(*tensor);
  }
  Context context = target.context();
  context.observer = observer;
  if (watcher.on_subgraph) target.synchronize();
  seen.start = std::chrono::steady_clock::now();
  seen.results = run_graph(context, compiled, tensors);
  if (watcher.on_subgraph) {
    target.synchronize();
    seen.duration = std::chrono::steady_clock::now() - seen.start;
    watcher.on_subgraph(seen);
  }
  return Values(seen.results.begin(), seen.results.end());
}

}  // namespace opmux::program
