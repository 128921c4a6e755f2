#include "call/graph_call.hpp"

#include "call/enter_kernel.hpp"
#include "call/observer.hpp"
#include "memory/stream.hpp"
#include "plugins/graphs/graph_backend.hpp"
#include "plugins/host.hpp"
#include "rules/operands.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {

Tensors run_graph(const Context& context, const GraphCache::Held& compiled, TensorList inputs) {
  const DeviceContext& device_context = context.device_context();
  Tensors dense(inputs.begin(), inputs.end());
  std::vector<opmux_value> args;
  for (Tensor& input : dense) {
    if (device_context.stream) device_memory_of(input.raw())->use_on(device_context.stream);
    if (!input.is_contiguous() || (input.raw()->flags & kIrregular) != 0) {
      Tensor copy = device_context.allocate(input.sizes(), {}, input.dtype());
      device_context.copy(copy.raw(), input.raw());
      input = std::move(copy);
    }
    args.push_back(detail::borrow(input));
  }
  Tensors outputs;
  for (const auto& [dtype, sizes] : compiled->outputs)
    outputs.push_back(device_context.allocate(sizes, {}, dtype));

  void* stream = nullptr;
  if (device_context.stream) {
    stream = device_context.stream->handle();
    device_context.stream->note_thread();
  }
  const Kernel& kernel = compiled->graph->kernel();
  opmux_context callback(kernel.plugin->name(), context.runtime.log);
  const opmux_call call{sizeof(opmux_call),
                        0,
                        &kHost,
                        &callback,
                        kernel.plugin->instance.get(),
                        kernel.data,
                        args.data(),
                        std::ssize(args),
                        views_of(outputs).data(),
                        std::ssize(outputs),
                        static_cast<opmux_dtype>(kernel.dtype),
                        device_context.threads,
                        device_context.device,
                        stream,
                        0,
                        0};
  {
    const ObserverScope suspended(nullptr);
    if (enter_kernel(kernel, call, device_context) != OPMUX_OK)
      raise(ErrorKind::KernelFailed, callback.reason(), " (in ", kernel.plugin->name(), ")");
  }
  if (context.observer != nullptr)
    context.observer->on_graph(compiled, call, callback.scratch_bytes);
  return outputs;
}

}  // namespace opmux
