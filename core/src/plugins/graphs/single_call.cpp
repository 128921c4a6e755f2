// Runs one call on a backend that has only graphs, as a graph of one node.
#include <algorithm>
#include <opmux/detail/call_graph.hpp>

#include "base/callback_context.hpp"
#include "plugins/graphs/graph_backend.hpp"
#include "rules/operands.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

TensorViews outputs_of(const opmux_call& call) {
  return TensorViews(call.outputs, call.output_count);
}

const std::shared_ptr<const void>& owner_of(TensorView constant) {
  return TensorImpl::of(constant).storage->owner;
}

std::string key_of(const OpDef& op, const opmux_call& call) {
  std::string key;
  const auto add_tensor = [&](TensorView tensor) {
    add_to_key(key, {tensor ? tensor.raw()->dtype : -1});
    if (tensor) add_to_key(key, tensor.sizes());
  };
  const auto add_input = [&](TensorView tensor) {
    add_tensor(tensor);
    if (!tensor || !tensor.is_constant()) return add_to_key(key, {});
    add_to_key(key, {reinterpret_cast<std::intptr_t>(owner_of(tensor).get()),
                     reinterpret_cast<std::intptr_t>(tensor.data())});
    add_to_key(key, tensor.strides());
  };
  add_to_key(key, {static_cast<int64_t>(op.index), call.dtype, call.device.index});
  for (const opmux_value& value : List<opmux_value>(call.args, call.arg_count))
    add_to_key(key, value, add_input);
  std::ranges::for_each(outputs_of(call), add_tensor);
  return key;
}

/// An empty result needs no work, so the graph leaves it out.
bool is_wanted(TensorView output) { return output && output.numel() > 0; }

Compilation compile(const GraphBackend& backend, const OpDef& op, const opmux_call& call) {
  const auto view = std::make_shared<GraphView>(call.device, call.threads);
  // The cache must not keep the caller's weights in memory.
  std::vector<std::weak_ptr<const void>> borrowed;
  const auto value_for = [&](int, TensorView tensor) {
    if (!tensor.is_constant()) return view->add_input(tensor.dtype(), tensor.sizes());
    borrowed.emplace_back(owner_of(tensor));
    const Tensor elements = as_graph_constant(TensorImpl::handle(tensor), tensor.dtype(), true);
    if (elements.raw() != tensor.raw()) view->keep(elements);
    return view->add_constant(elements);
  };
  std::vector<const opmux_tensor*> results;
  for (const TensorView output : outputs_of(call))
    results.push_back(is_wanted(output) ? view->add_value(output.dtype(), output.sizes())
                                        : nullptr);
  view->add_node(view->make_node(op, static_cast<DType>(call.dtype), call.args, value_for, results),
                 op);
  std::erase(results, nullptr);
  view->finish(results);
  const std::optional<Refusal> refusal = backend.ask(*view);
  Compilation made = refusal ? Compilation{.refusal = *refusal}
                             : backend.compile(view, *call.context->device_context);
  if (!made.graph && made.refusal.kind != Refusal::Kind::Unsupported) {
    made.refusal.reason.insert(0, detail::kBrokenClaim);
    backend.log.write(OPMUX_LOG_WARNING,
                      text(op.name(), ": ", backend.plugin.name(), ": ", made.refusal.reason));
  }
  made.borrowed = std::move(borrowed);
  return made;
}

opmux_status run(const CompiledGraph& compiled, const OpDef& op, const opmux_call& call) {
  const DeviceContext& device_context = *call.context->device_context;
  Tensors copies;
  const auto contiguous = [&](TensorView tensor) -> TensorView {
    if (tensor.is_contiguous()) return tensor;
    return copies.emplace_back(device_context.allocate(tensor.sizes(), {}, tensor.dtype())).raw();
  };
  std::vector<opmux_value> inputs;
  for_each_tensor(call.args, op.tensor_mask, [&](int, TensorView tensor) {
    if (tensor.is_constant()) return;
    const TensorView input = contiguous(tensor);
    if (input.raw() != tensor.raw()) device_context.copy(input, tensor);
    inputs.push_back({OPMUX_VALUE_TENSOR, {.tensor = input.raw()}});
  });
  std::vector<const opmux_tensor*> targets;
  std::ranges::copy_if(outputs_of(call), std::back_inserter(targets), is_wanted);
  std::vector<const opmux_tensor*> outputs;
  outputs.reserve(targets.size());
  for (const TensorView target : targets) outputs.push_back(contiguous(target).raw());

  opmux_call own = call;
  own.flags = 0;
  own.kernel_data = compiled.kernel().data;
  own.args = inputs.data();
  own.arg_count = std::ssize(inputs);
  own.outputs = outputs.data();
  own.output_count = std::ssize(outputs);
  call.context->call = &own;
  const opmux_status status = compiled.kernel().run(&own);
  call.context->call = &call;
  if (status != OPMUX_OK) return OPMUX_FAILED;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != targets[i]) device_context.copy(targets[i], outputs[i]);
  }
  return OPMUX_OK;
}

}  // namespace

opmux_status run_as_graph(const opmux_call* call) try {
  const auto& [backend, op] = *static_cast<const GraphBackend::Op*>(call->kernel_data);
  if (call->context->sized_outputs != nullptr)
    return report(call->context, OPMUX_UNSUPPORTED, "a graph's shapes cannot depend on the data");
  if (std::ranges::none_of(outputs_of(*call), is_wanted))
    return report(call->context, OPMUX_UNSUPPORTED, "a graph cannot hold an empty tensor");
  const GraphCache::Held compiled = backend.single_calls.find_or_compile(
      key_of(op, *call), [&] { return compile(backend, op, *call); });
  if (!compiled->graph)
    return report(call->context, OPMUX_UNSUPPORTED, compiled->refusal.reason.c_str());
  return run(*compiled->graph, op, *call);
} catch (const std::exception& error) {
  return report(call->context, OPMUX_FAILED, error.what());
}

}  // namespace opmux
