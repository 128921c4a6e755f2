#include "call/placement.hpp"

#include <deque>
#include <optional>

#include "call/runtime_state.hpp"
#include "call/watch.hpp"
#include "memory/stream.hpp"
#include "rules/operands.hpp"
#include "rules/outputs.hpp"
#include "tensor/layout.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

/// Finds the device that some of a call's tensors share, and throws if they do not.
struct CommonDevice {
  std::optional<Device> device;
  std::string_view first_name;

  void add(std::string_view name, Device where) {
    const Device first = device.value_or(where);
    if (!device) *this = {where, name};
    if (is_same_device(first, where)) return;
    fail(first_name, " is on ", name_of(first), ", but ", name, " is on ", name_of(where),
         "; move one of them with aten::to");
  }
};

std::string_view argument_name(const OpDef& op, int index) {
  return op.schema.parameters[static_cast<size_t>(index)].name;
}

/// The arguments that are 0-dim CPU tensors and, as in PyTorch, go to wherever the others are.
std::uint32_t find_cpu_scalars(const OpDef& op, const opmux_value* args) {
  // These say themselves where their results go, or may return the tensor itself.
  if (op.copies_across_devices || op.device_index >= 0 || op.kind == OpKind::View ||
      op.may_alias_inputs)
    return 0;
  std::uint32_t scalars = 0;
  bool has_device = false;
  for_each_tensor(args, op.tensor_mask, [&](int index, TensorView tensor) {
    has_device = has_device || !tensor.is_on_cpu();
    if (args[index].kind == OPMUX_VALUE_TENSOR && tensor.is_on_cpu() && tensor.rank() == 0)
      scalars |= 1U << static_cast<unsigned>(index);
  });
  return has_device ? scalars & ~op.mutated_mask : 0;
}

/// Puts copies on the device in their places, and returns those.
Tensors upload_cpu_scalars(const DeviceContext& device_context, const OpDef& op, opmux_value* args,
                           std::uint32_t scalars) {
  Tensors copies;
  // An elementwise kernel gets them as it gets numbers, which it may take from the host.
  if (op.is_elementwise && op.kind == OpKind::Kernel && op.body == nullptr) return copies;
  for_each_position(scalars, [&](int index) {
    const TensorView scalar = args[index].as.tensor;
    const Tensor& copy = copies.emplace_back(device_context.allocate({}, {}, scalar.dtype()));
    device_context.copy(copy.raw(), scalar);
    args[index].as.tensor = copy.raw();
  });
  return copies;
}

/// After writing another library's tensor, which it may read at once on any stream of its own.
void finish_for_owner(const DeviceContext& device_context) {
  if (!device_context.stream->is_callers()) device_context.stream->synchronize();
}

/// `_to_copy` between two devices, which needs no kernel on either.
void transfer(const DeviceContext& device_context, const OpDef& op, opmux_value* args,
              const Destination& destination, Results& results) {
  const Tensor source = TensorImpl::handle(args[schema::kSelf].as.tensor);
  Check check(op, args);
  op.rule(check);
  if (!destination.given) {
    const OutputSpec& spec = check.outputs()[0];
    results.push_back(device_context.allocate(spec.sizes, spec.strides, spec.dtype));
    return device_context.receive(results[0], source);
  }
  Results staged;
  const TensorList targets = fit_outs(op, check.outputs(), destination, staged);
  bool unknown = false;
  check_overlap(check, args, targets, unknown);
  device_context.receive(targets[0], source);
  if (device_context.stream && device_memory_of(targets[0].raw())->is_foreign())
    finish_for_owner(device_context);
  commit_outs(destination, staged);
}

/// Runs the op on the CPU, on copies of its tensors.
void run_through_host(const Context& context, const OpDef& op, const opmux_value* given,
                      const Destination& destination, Results& results) {
  std::array<opmux_value, kMaxArguments> args;
  std::copy_n(given, op.schema.parameters.size(), args.begin());
  std::deque<Tensors> copies;
  std::vector<std::pair<Tensor, Tensor>> mutated;
  for_each_position(op.tensor_mask, [&](int index) {
    opmux_value& value = args[static_cast<size_t>(index)];
    Tensors& own = copies.emplace_back();
    for (const TensorView tensor : tensors_in(value)) {
      const Tensor original = TensorImpl::handle(tensor);
      own.push_back(tensor ? on_cpu(original) : original);
      if (tensor && op.mutates(index)) mutated.emplace_back(original, own.back());
    }
    if (value.kind == OPMUX_VALUE_TENSOR) value = detail::borrow(own[0]);
    if (value.kind == OPMUX_VALUE_TENSOR_LIST) value = detail::borrow(TensorList(own));
  });
  Results computed;
  run_placed({context.runtime, context.trace}, op, args.data(), {}, computed);
  const DeviceContext& device_context = context.device_context();
  for (const auto& [original, copy] : mutated) device_context.receive(original, copy);
  if (destination.given)
    return deliver(OpArguments(op, given), given, computed.list(), destination, device_context,
                   false);
  for (const Tensor& result : computed) {
    results.push_back(
        result.defined() ? device_context.allocate(result.sizes(), result.strides(), result.dtype())
                         : result);
    if (result.defined()) device_context.receive(results[results.size() - 1], result);
  }
}

void note_host_trip(const Context& context, const OpDef& op, DType dtype, const Error& cause) {
  if (context.watch != nullptr) context.watch->host_trip = cause.what();
  const bool first = context.router().host_trips(*op.kernel_op, dtype).fetch_add(1) == 0;
  const int level = first ? OPMUX_LOG_WARNING : OPMUX_LOG_DEBUG;
  if (!context.runtime.log.shows(level)) return;
  context.runtime.log.write(level, text(op.name(), " goes from ", name_of(context.device->device),
                                        " through the host: ", cause.what()));
}

void run_kernel_op_on_device(const Context& context, const OpDef& op, const opmux_value* given,
                             const Destination& destination, Results& results) {
  // A rule rewrites its arguments, and a trip through the host wants them as they came.
  std::array<opmux_value, kMaxArguments> args;
  std::copy_n(given, op.schema.parameters.size(), args.begin());
  try {
    run_placed(context, op, args.data(), destination, results);
  } catch (const Unserved& unserved) {
    if (!context.runtime.host_fallback) {
      raise(unserved.kind(), unserved.what(),
            "; host_fallback = true in the config would run it on the CPU");
    }
    note_host_trip(context, op, unserved.dtype, unserved);
    run_through_host(context, op, given, destination, results);
  }
}

}  // namespace

bool may_involve_device(const Context& context, const OpDef& op, const opmux_value* args,
                        const Destination& destination) {
  bool found = context.device != nullptr ||
               (op.device_index >= 0 && args[op.device_index].kind != OPMUX_VALUE_NONE);
  for_each_tensor(args, op.tensor_mask,
                  [&](int, TensorView tensor) { found |= !tensor.is_on_cpu(); });
  for (const TensorView out : views_of(destination.outs)) found |= out && !out.is_on_cpu();
  return found && !context.dry_run;
}

void place_and_run(const Context& context, const OpDef& op, opmux_value* args,
                   const Destination& destination, Results& results) {
  CommonDevice inputs;
  bool crosses = false;
  const std::uint32_t cpu_scalars = find_cpu_scalars(op, args);
  const std::uint32_t placed_mask = op.tensor_mask & ~cpu_scalars;
  for_each_tensor(args, placed_mask, [&](int index, TensorView tensor) {
    if (op.copies_across_devices && inputs.device) {
      crosses = !is_same_device(*inputs.device, tensor.raw()->device);
    } else {
      inputs.add(argument_name(op, index), tensor.raw()->device);
    }
  });
  // An op with a device argument says where its results go, wherever its inputs are.
  const bool moves = op.device_index >= 0 && op.kind != OpKind::View;
  CommonDevice outputs = moves ? CommonDevice() : inputs;
  if (moves && args[op.device_index].kind == OPMUX_VALUE_DEVICE) {
    Device asked = args[op.device_index].as.device;
    if (asked.type == OPMUX_DEVICE_CPU) asked = kCpu;
    outputs.add("the device argument", asked);
  }
  for (const TensorView out : views_of(destination.outs)) {
    if (out) outputs.add("out", out.raw()->device);
  }
  const Device device =
      outputs.device.value_or(inputs.device.value_or(context.device_context().device));
  crosses = crosses || (inputs.device && !is_same_device(*inputs.device, device));

  Context placed = context;
  placed.device = device.type == OPMUX_DEVICE_CPU ? nullptr : &context.runtime.context_for(device);
  const DeviceContext& device_context = placed.device_context();
  if (crosses && op.kind == OpKind::Kernel)
    return transfer(device_context, op, args, destination, results);
  if (crosses) return run_as_parts(placed, op, args, destination, results);
  if (placed.device == nullptr || op.kind == OpKind::View)
    return run_placed(placed, op, args, destination, results);

  bool writes_foreign = false;
  const auto use = [&](TensorView tensor, bool is_written) {
    device_memory_of(tensor)->use_on(device_context.stream);
    writes_foreign = writes_foreign || (is_written && device_memory_of(tensor)->is_foreign());
  };
  for_each_tensor(args, placed_mask,
                  [&](int index, TensorView tensor) { use(tensor, op.mutates(index)); });
  for (const TensorView out : views_of(destination.outs)) {
    if (out) use(out, true);
  }
  const Tensors uploaded = upload_cpu_scalars(device_context, op, args, cpu_scalars);
  if (op.kind == OpKind::Kernel) {
    run_kernel_op_on_device(placed, op, args, destination, results);
  } else {
    run_placed(placed, op, args, destination, results);
  }
  if (writes_foreign) finish_for_owner(device_context);
}

}  // namespace opmux
