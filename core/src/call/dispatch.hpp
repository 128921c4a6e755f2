// The way of a call: check, route, adapt, run.
#pragma once

#include <opmux/reports.hpp>

#include "call/runtime_state.hpp"
#include "rules/results.hpp"
#include "schema/op_table.hpp"

namespace opmux {

class CallObserver;
class Tracer;
struct CallWatch;

/// A call that a dry run would have offered to kernels.
struct RoutedCall {
  const OpDef* op;
  DType dtype;
  Route route;
  int64_t elements;        ///< of its largest tensor
  bool is_ruled_by_whole;  ///< a config rule for the composite that it is a part of routes it
};

/// What a call hands down to its parts.
struct Context {
  const RuntimeState& runtime;
  Trace* trace = nullptr;
  bool dry_run = false;
  /// The composite that is being decomposed under a config rule, and that rule, which then routes
  /// its main parts too.
  const OpDef* ruled_op = nullptr;
  const Ranking* ruled_by = nullptr;
  /// Null on the CPU. A part that has no tensors, such as a fill, stays on its call's device.
  const DeviceContext* device = nullptr;
  // For programs.
  CallWatch* watch = nullptr;
  CallObserver* observer = nullptr;
  std::vector<RoutedCall>* routed_calls = nullptr;  ///< collected in a dry run
  Tracer* tracer = nullptr;                         ///< makes a graph of a dry run

  const DeviceContext& device_context() const { return device == nullptr ? runtime.cpu : *device; }
  const Router& router() const {
    return device == nullptr ? runtime.cpu_router() : runtime.router_for(device->device);
  }
};

/// A kernel op's call that no plugin registered, or that all declined.
struct Unserved : Error {
  Unserved(ErrorKind kind, DType routed, const std::string& message)
      : Error(kind, message), dtype(routed) {}

  DType dtype;
};

/// `args` has a value for each of the schema's arguments, and is overwritten. Without a destination
/// the results go to `results`, which must be empty. Throws only Error.
void dispatch(const Context& context, const OpDef& op, opmux_value* args,
              const Destination& destination, Results& results);

/// The rest of `dispatch`, once the context has the call's device.
void run_placed(const Context& context, const OpDef& op, opmux_value* args,
                const Destination& destination, Results& results);
/// The same for a composite that no plugin may run whole.
void run_as_parts(const Context& context, const OpDef& op, const opmux_value* args,
                  const Destination& destination, Results& results);

}  // namespace opmux
