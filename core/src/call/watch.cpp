#include "call/watch.hpp"

#include <algorithm>

#include "memory/stream.hpp"
#include "rules/operands.hpp"
#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"
#include "tensor/tensor_impl.hpp"

namespace opmux {
namespace {

/// The tensor, or a copy if the call is about to write to it.
Tensor as_it_is_now(const DeviceContext& device_context, TensorView view, bool is_mutated,
                    const Destination& destination) {
  Tensor tensor = TensorImpl::handle(view);
  const auto overwrites = [&](const Tensor& out) {
    return out.defined() && overlap_of(out.raw(), view) != Overlap::None;
  };
  if (!view || !(is_mutated || std::ranges::any_of(destination.outs, overwrites))) return tensor;
  Tensor copy = device_context.allocate(view.sizes(), strides_like(view), view.dtype());
  device_context.receive(copy, tensor);
  return copy;
}

/// Copies an argument into the form that a call by name takes.
Value owned(const DeviceContext& device_context, const Parameter& parameter,
            const opmux_value& value, const Destination& destination) {
  const sdk::Arguments one(&value, 1);
  Tensors tensors;
  for (const TensorView view : tensors_in(value))
    tensors.push_back(as_it_is_now(device_context, view, parameter.mutated, destination));
  switch (value.kind) {
    case OPMUX_VALUE_NONE:
    case OPMUX_VALUE_DEVICE:
      return {};
    case OPMUX_VALUE_TENSOR:
      return tensors[0];
    case OPMUX_VALUE_TENSOR_LIST:
      return tensors;
    case OPMUX_VALUE_INT_LIST:
      return Ints(one.ints(0).begin(), one.ints(0).end());
    case OPMUX_VALUE_FLOAT_LIST:
      return Floats(one.reals(0).begin(), one.reals(0).end());
    case OPMUX_VALUE_STRING:
      return std::string(one.string(0));
    case OPMUX_VALUE_DTYPE:
      return static_cast<DType>(value.as.integer);
    default:
      break;
  }
  constexpr std::array kFormats{"contiguous_format", "preserve_format", "channels_last",
                                "channels_last_3d"};
  if (parameter.type == ArgType::MemoryFormat)
    return kFormats.at(static_cast<size_t>(value.as.integer));
  return parameter.type == ArgType::Layout ? Value("strided") : Value(Scalar(value));
}

/// The last step, with the declines of those before it, which nobody answered.
Step merged(const Trace& steps) {
  Step last = steps.back();
  std::vector<Step::Decline> declines;
  for (const Step& step : steps) std::ranges::copy(step.declines, std::back_inserter(declines));
  last.declines = std::move(declines);
  return last;
}

class Running {
 public:
  Running(CallWatch& watch, const KernelRun& run)
      : watch_(watch), outer_(std::exchange(watch.running, &run)) {}
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { watch_.running = outer_; }

 private:
  CallWatch& watch_;
  const KernelRun* outer_;
};

}  // namespace

void announce_offer(const CallWatch& watch, DType dtype, const std::string& plugin) {
  if (!watch.announce || watch.running == nullptr) return;
  KernelRun run = *watch.running;
  run.step.dtype = dtype;
  run.step.plugin = plugin;
  run.through_host = watch.host_trip.has_value();
  watch.announce(run);
}

void dispatch_watched(const Context& context, const OpDef& op, opmux_value* args,
                      const Destination& destination, Results& results) {
  if (context.watch == nullptr || op.kind == OpKind::View)
    return dispatch(context, op, args, destination, results);
  CallWatch& watch = *context.watch;
  const DeviceContext& device_context = context.device_context();
  KernelRun run{std::string(watch.node), std::string(watch.module), {}, {}, {}, false, {}, {}, {}};
  for (size_t i = 0; i < op.schema.parameters.size(); ++i) {
    const Parameter& parameter = op.schema.parameters[i];
    run.arguments.emplace_back(parameter.name,
                               owned(device_context, parameter, args[i], destination));
  }
  Tensors changed;
  for_each_tensor(args, op.mutated_mask, [&](int /*index*/, TensorView tensor) {
    changed.push_back(TensorImpl::handle(tensor));
  });
  const int64_t reports = watch.reports;
  run.start = std::chrono::steady_clock::now();
  run.step.op = op.name();
  {
    const Running running(watch, run);
    dispatch(context, op, args, destination, results);
  }
  // A call that went to its parts has been told of through them.
  if (watch.reports != reports || watch.steps.empty() || watch.steps.back().plugin.empty()) return;
  if (device_context.stream) device_context.stream->synchronize();
  run.duration = std::chrono::steady_clock::now() - run.start;
  run.copy_duration = std::exchange(watch.copy_duration, {});
  run.step = merged(std::exchange(watch.steps, {}));
  run.step.op = op.name();
  if (const std::optional<std::string> cause = std::exchange(watch.host_trip, std::nullopt)) {
    run.through_host = true;
    run.step.declines.insert(run.step.declines.begin(), {name_of(device_context.device), *cause});
  }
  const TensorList given = destination.given ? destination.outs : results.list();
  run.results.assign(given.begin(), given.end());
  run.changed_arguments = std::move(changed);
  ++watch.reports;
  watch.report(run);
}

}  // namespace opmux
