#include "call/dispatch.hpp"

#include <algorithm>

#include "call/kernel_call.hpp"
#include "call/placement.hpp"
#include "call/runtime_state.hpp"
#include "call/tracer.hpp"
#include "rules/operands.hpp"
#include "rules/outputs.hpp"
#include "rules/parts.hpp"
#include "rules/promotion.hpp"

namespace opmux {
namespace {

/// What the schema alone demands of the tensors. Typed calls have had no other check.
[[gnu::noinline]] void check_tensors(const OpDef& op, const opmux_value* args) {
  for_each_position(op.required_mask, [&](int index) {
    const Parameter& parameter = op.schema.parameters[static_cast<size_t>(index)];
    require(args[index].kind != OPMUX_VALUE_NONE, parameter.name, " must be a tensor, not None");
    if (args[index].kind != OPMUX_VALUE_TENSOR_LIST || parameter.optional_items) return;
    require(!sdk::Arguments(args, index + 1).tensors(index).contains(nullptr), parameter.name,
            " must not hold None");
  });
  for_each_tensor(args, op.mutated_mask, [&](int index, TensorView tensor) {
    require((tensor.raw()->flags & kReadOnly) == 0,
            op.schema.parameters[static_cast<size_t>(index)].name, " is read-only");
  });
}

/// The commonest call: single tensors that it only reads, all on the CPU.
[[gnu::always_inline]] inline bool is_usual(const Context& context, const OpDef& op,
                                            const opmux_value* args,
                                            const Destination& destination) {
  if (op.mutated_mask != 0 || op.device_index >= 0 || context.device != nullptr) return false;
  for (std::uint32_t mask = op.tensor_mask; mask != 0; mask &= mask - 1) {
    const opmux_value& value = args[std::countr_zero(mask)];
    const bool is_fine =
        value.kind == OPMUX_VALUE_TENSOR
            ? TensorView(value.as.tensor).is_on_cpu()
            : value.kind == OPMUX_VALUE_NONE && (op.required_mask & mask & -mask) == 0;
    if (!is_fine) return false;
  }
  // NOLINTNEXTLINE(readability-use-anyofallof): the algorithm is unrolled, which costs more here
  for (const TensorView out : views_of(destination.outs)) {
    if (out && !out.is_on_cpu()) return false;
  }
  return true;
}

[[gnu::noinline]] int64_t largest_tensor(const OpDef& op, const opmux_value* args) {
  int64_t largest = 0;
  for_each_tensor(args, op.tensor_mask,
                  [&](int, TensorView tensor) { largest = std::max(largest, tensor.numel()); });
  return largest;
}

/// Null unless the op is a main part of a composite that a config rule named.
[[gnu::noinline]] std::unique_ptr<Route> inherited_route(const Context& context, const OpDef& op,
                                                         DType dtype) {
  if (std::ranges::count(context.ruled_op->main_parts, &op) == 0) return nullptr;
  return std::make_unique<Route>(make_route(*context.ruled_by, op, dtype));
}

/// `storage` backs a route that is not in the table.
[[gnu::always_inline]] inline const Route& route_for(const Context& context, const OpDef& op,
                                                     DType dtype, const opmux_value* args,
                                                     std::unique_ptr<Route>& storage) {
  if (context.ruled_op != nullptr) storage = inherited_route(context, op, dtype);
  return storage ? *storage
                 : context.router().route(op, dtype, [&] { return largest_tensor(op, args); });
}

[[gnu::noinline]] void log_route(const Context& context, const OpDef& op, DType dtype,
                                 const Route& route) {
  context.runtime.log.write(OPMUX_LOG_DEBUG, text(op.name(), " ", dtype, ": ", describe(route)));
}

[[gnu::noinline]] void note_routed_call(const Context& context, const OpDef& op, DType dtype,
                                        const Route& route, const opmux_value* args) {
  if (context.routed_calls == nullptr) return;
  context.routed_calls->push_back(
      {&op, dtype, route, largest_tensor(op, args), context.ruled_op != nullptr});
}

/// Gives the call its results, without elements, and hands it to the tracer.
void trace_call(const Context& context, Check& check, const opmux_value* given, const Route& route,
                const Destination& destination, Results& results) {
  std::string declines;
  run_kernel(context, check, route, destination, results, declines);
  context.tracer->on_call(check, given, route,
                          destination.given ? destination.outs : results.list());
}

[[gnu::noinline]] void trace_kernel_op(const Context& context, const OpDef& op,
                                       const opmux_value* args, const Destination& destination,
                                       Results& results) {
  std::array<opmux_value, kMaxArguments> normalized;
  std::copy_n(args, op.schema.parameters.size(), normalized.begin());
  Check check(op, normalized.data());
  op.rule(check);
  std::unique_ptr<Route> storage;
  trace_call(context, check, args,
             route_for(context, op, check.dtype(), normalized.data(), storage), destination,
             results);
}

[[gnu::always_inline]] inline void run_kernel_op(const Context& context, const OpDef& op,
                                                 opmux_value* args, const Destination& destination,
                                                 Results& results) {
  if (context.tracer != nullptr) [[unlikely]]
    return trace_kernel_op(context, op, args, destination, results);
  Check check(op, args);
  op.rule(check);
  std::unique_ptr<Route> storage;
  const Route& route = route_for(context, op, check.dtype(), args, storage);
  if (!context.dry_run) {
    if (context.runtime.log.shows(OPMUX_LOG_DEBUG)) log_route(context, op, check.dtype(), route);
    if (route.kernels.empty()) {
      throw Unserved(ErrorKind::NoKernel, check.dtype(),
                     why_no_kernel(context.runtime.plugins, route, op, check.dtype()));
    }
  } else {
    note_routed_call(context, op, check.dtype(), route, args);
  }
  std::string declines;
  if (!run_kernel(context, check, route, destination, results, declines)) {
    throw Unserved(ErrorKind::Declined, check.dtype(),
                   text("every plugin declined this ", check.dtype(), " call", declines));
  }
}

/// False if the body is a kernel op's, and left the call to the kernels.
[[gnu::noinline]] bool run_body(const Context& context, const OpDef& op, const opmux_value* args,
                                const Destination& destination, Results& results) {
  Parts parts(context, op, args, destination);
  op.body(parts);
  if (op.kind == OpKind::Kernel && !parts.delivered() && parts.results().size() == 0) return false;
  if (!destination.given) {
    results = std::move(parts.results());
  } else if (!parts.delivered()) {
    deliver(parts, args, parts.results().list(), destination, context.device_context(),
            context.dry_run);
    for (int64_t i = 0; context.tracer != nullptr && i < destination.outs.size(); ++i)
      context.tracer->on_copy(destination.outs[i], parts.results()[i]);
  }
  return true;
}

/// For a composite without a rule: its first floating tensor's dtype, else its first tensor's.
DType leading_dtype(const OpDef& op, const opmux_value* args) {
  std::optional<DType> dtype;
  for_each_tensor(args, op.tensor_mask, [&](int, TensorView tensor) {
    if (!dtype || (is_integral(*dtype) && !is_integral(tensor.dtype()))) dtype = tensor.dtype();
  });
  return dtype.value_or(DType::Float32);
}

/// Stands in for the rule that a composite lacks.
void describe_by_dry_run(const Context& context, Check& check, DType dtype) {
  Results shapes;
  run_body({context.runtime, nullptr, true}, check.op(), check.values(), {}, shapes);
  check.route_as(dtype);
  for (const Tensor& result : shapes) {
    const OutputSpec spec = spec_of(result);
    if (result.defined()) {
      check.output(spec.dtype, spec.sizes, spec.strides);
    } else {
      check.output_none();
    }
  }
  for_each_position(check.op().is_elementwise ? check.op().tensor_mask : 0, [&](int index) {
    if (check.has(index) && !check.is_tensor(index)) check.cast(index, dtype);
    check.broadcast(index);
  });
}

[[gnu::noinline]] void run_composite(const Context& context, const OpDef& op,
                                     const opmux_value* args, const Destination& destination,
                                     Results& results) {
  // The rule rewrites its arguments for kernels, and the body wants them as they came.
  std::array<opmux_value, kMaxArguments> normalized;
  std::copy_n(args, op.schema.parameters.size(), normalized.begin());
  Check check(op, normalized.data());
  if (op.rule != nullptr) op.rule(check);
  const DType dtype = op.rule != nullptr ? check.dtype() : leading_dtype(op, args);
  std::unique_ptr<Route> storage;
  const Route& route = route_for(context, op, dtype, args, storage);
  if (!context.dry_run && context.runtime.log.shows(OPMUX_LOG_DEBUG))
    log_route(context, op, dtype, route);
  if (!route.kernels.empty() && !context.dry_run) {
    if (op.rule == nullptr) describe_by_dry_run(context, check, dtype);
    std::string declines;
    if (run_kernel(context, check, route, destination, results, declines)) return;
    if (route.parts_plugin == nullptr && !op.main_parts.empty() &&
        (context.device == nullptr || !context.runtime.host_fallback)) {
      raise(ErrorKind::Declined, "every plugin declined this ", dtype, " call", declines);
    }
  }
  if (context.tracer != nullptr && !route.kernels.empty()) {
    if (op.rule == nullptr) describe_by_dry_run(context, check, dtype);
    if (context.tracer->takes_whole(check, args, route))
      return trace_call(context, check, args, route, destination, results);
  }
  Context inner = context;
  if (context.dry_run && !route.kernels.empty()) {
    note_routed_call(context, op, dtype, route, args);
    inner.routed_calls = nullptr;
  }
  if (route.binds_parts) {
    inner.ruled_op = &op;
    inner.ruled_by = route.ranking;
  }
  run_body(inner, op, args, destination, results);
}

[[gnu::always_inline]] inline void run_by_kind(const Context& context, const OpDef& op,
                                               opmux_value* args, const Destination& destination,
                                               Results& results) {
  if (op.kind == OpKind::Kernel) [[likely]] {
    if (op.body != nullptr && run_body(context, op, args, destination, results)) return;
    run_kernel_op(context, op, args, destination, results);
  } else if (op.kind == OpKind::Composite) {
    run_composite(context, op, args, destination, results);
  } else {
    run_body(context, op, args, destination, results);
  }
}

}  // namespace

void run_placed(const Context& context, const OpDef& op, opmux_value* args,
                const Destination& destination, Results& results) {
  run_by_kind(context, op, args, destination, results);
}

void run_as_parts(const Context& context, const OpDef& op, const opmux_value* args,
                  const Destination& destination, Results& results) {
  run_body(context, op, args, destination, results);
}

void dispatch(const Context& context, const OpDef& op, opmux_value* args,
              const Destination& destination, Results& results) {
  try {
    if (!is_usual(context, op, args, destination)) {
      check_tensors(op, args);
      if (may_involve_device(context, op, args, destination))
        return place_and_run(context, op, args, destination, results);
    }
    run_by_kind(context, op, args, destination, results);
  } catch (...) {
    rethrow_as_error(destination.in_place && !op.in_place_name.empty() ? op.in_place_name
                                                                       : op.name());
  }
}

}  // namespace opmux
