#include <opmux/detail/call_graph.hpp>
#include <unordered_map>

#include "call/graph_call.hpp"
#include "call/tracer.hpp"
#include "rules/bind.hpp"

namespace opmux::detail {
namespace {

const GraphBackend* find_backend(const RuntimeState& runtime, std::string_view name,
                                 Device device) {
  const Plugin* plugin = find_plugin(runtime.plugins, name);
  const GraphBackend* backend = plugin == nullptr ? nullptr : plugin->graphs.get();
  return backend != nullptr && backend->api.device_type == device.type ? backend : nullptr;
}

const GraphBackend& backend_named(const RuntimeState& runtime, std::string_view name,
                                  Device device) {
  const GraphBackend* backend = find_backend(runtime, name, device);
  if (backend == nullptr)
    raise(ErrorKind::Usage, "the plugin ", name, " takes no subgraphs on ", name_of(device));
  return *backend;
}

Context context_on(const RuntimeState& runtime, Device device) {
  return {.runtime = runtime,
          .device = device.type == OPMUX_DEVICE_CPU ? nullptr : &runtime.context_for(device)};
}

/// Null if the tracer has a refusal.
std::shared_ptr<const GraphView> trace(Tracer& tracer, const CallGraph& graph) {
  std::unordered_map<const opmux_tensor*, Tensor> stand_ins;
  const auto replace = [&](Tensor& tensor) {
    if (const auto found = stand_ins.find(tensor.raw()); found != stand_ins.end())
      tensor = found->second;
  };
  for (const Tensor& input : graph.inputs)
    stand_ins[input.raw()] = tracer.add_input(input.dtype(), input.sizes());
  for (const CallGraph::Call& call : graph.calls) {
    Keywords arguments = call.arguments;
    for (auto& [name, value] : arguments) {
      if (const auto* list = value.get_if<Tensors>()) {
        Tensors items = *list;
        std::ranges::for_each(items, replace);
        value = std::move(items);
      } else if (value.get_if<Tensor>() != nullptr) {
        Tensor tensor = value.tensor();
        replace(tensor);
        value = std::move(tensor);
      }
    }
    const OpForm* form = tracer.context().runtime.ops.find(call.op);
    require(form != nullptr && form->form == Form::Functional, call.op, " is no functional op");
    const Values positional;
    BoundCall bound(*form, positional, arguments);
    Results results;
    dispatch(tracer.context(), bound.op(), bound.values(), {}, results);
    for (int64_t i = 0; i < std::min(results.size(), std::ssize(call.results)); ++i) {
      const Tensor& result = call.results[static_cast<size_t>(i)];
      if (result.defined()) stand_ins[result.raw()] = tracer.settle(results[i]);
    }
  }
  Tensors outputs = graph.outputs;
  std::ranges::for_each(outputs, replace);
  return tracer.finish(outputs);
}

[[noreturn]] void throw_refusal(const Refusal& refusal) {
  if (refusal.kind == Refusal::Kind::Unsupported) raise(ErrorKind::NoKernel, refusal.reason);
  raise(refusal.kind == Refusal::Kind::Declined ? ErrorKind::Declined : ErrorKind::KernelFailed,
        refusal.reason);
}

GraphCache::Held held(Compilation compilation) {
  if (!compilation.graph) throw_refusal(compilation.refusal);
  return std::make_shared<const GraphCache::Entry>(std::move(compilation));
}

}  // namespace

std::optional<Precision> graph_precision(const Runtime& runtime, std::string_view plugin,
                                         Device device) {
  const GraphBackend* backend = find_backend(runtime.state(), plugin, device);
  return backend == nullptr ? std::nullopt : std::optional(backend->precision());
}

std::vector<std::string> graph_ops_with_kernels(const Runtime& runtime, std::string_view plugin,
                                                Device device, DType dtype) {
  const GraphBackend& backend = backend_named(runtime.state(), plugin, device);
  std::vector<std::string> names;
  for (const GraphBackend::Op& listed : backend.ops()) {
    const Kernel* kernel = backend.plugin.kernel_for(listed.op, dtype, device.type);
    if (backend.declares(listed.op, dtype) && kernel != nullptr && kernel->run != run_as_graph)
      names.push_back(listed.op.name());
  }
  return names;
}

std::string why_unclaimed(const Runtime& runtime, std::string_view plugin, Device device,
                          const CallGraph& graph) {
  return with_errors_named("the graph", [&]() -> std::string {
    Tracer tracer(backend_named(runtime.state(), plugin, device),
                  context_on(runtime.state(), device), true);
    trace(tracer, graph);
    const std::optional<Refusal>& refusal = tracer.refusal();
    if (refusal && refusal->kind == Refusal::Kind::Failed) throw_refusal(*refusal);
    return refusal ? refusal->reason : "";
  });
}

struct CompiledCalls::State {
  const GraphBackend& backend;
  Context context;
  GraphCache::Held compiled;
};

CompiledCalls::CompiledCalls(const Runtime& runtime, std::string_view plugin, Device device,
                             const CallGraph& graph) {
  const GraphBackend& backend = backend_named(runtime.state(), plugin, device);
  const Context context = context_on(runtime.state(), device);
  Tracer tracer(backend, context, false);
  const auto view = with_errors_named("the graph", [&] { return trace(tracer, graph); });
  if (const std::optional<Refusal>& refusal = tracer.refusal()) throw_refusal(*refusal);
  state_ = std::make_shared<State>(backend, context,
                                   held(backend.compile(view, context.device_context())));
}

Tensors CompiledCalls::run(const Tensors& inputs) const {
  return run_graph(state_->context, state_->compiled, inputs);
}

std::optional<CompiledCalls> CompiledCalls::fitted_to(const CallGraph& resized) const {
  const auto& [backend, context, compiled] = *state_;
  if (backend.api.fits == nullptr) return std::nullopt;
  Tracer tracer(backend, context, false);
  const auto view = with_errors_named("the graph", [&] { return trace(tracer, resized); });
  constexpr auto kStructure = GraphView::Detail::Structure;
  if (!view || view->digest(kStructure) != compiled->graph->view()->digest(kStructure) ||
      !compiled->graph->fits(*view))
    return std::nullopt;
  return CompiledCalls(std::make_shared<State>(
      backend, context, held({.graph = compiled->graph, .outputs = outputs_of(*view)})));
}

CompiledCalls CompiledCalls::remade() const {
  const auto& [backend, context, compiled] = *state_;
  std::optional<std::string> saved;
  try {
    if (backend.api.save != nullptr) saved = compiled->graph->save();
  } catch (const std::invalid_argument& reason) {
    raise(ErrorKind::KernelFailed, "it failed to save what it had compiled: ", reason.what());
  }
  Compilation again = backend.compile(compiled->graph->view(), context.device_context(), saved);
  if (!again.graph) raise(ErrorKind::KernelFailed, again.refusal.reason);
  return CompiledCalls(std::make_shared<State>(backend, context, held(std::move(again))));
}

}  // namespace opmux::detail
