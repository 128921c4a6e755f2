// The way of a call: check, route, adapt, run.
#pragma once

#include <opmux/reports.hpp>

#include "call/results.hpp"
#include "schema/op_table.hpp"

namespace opmux {

struct RuntimeState;
struct Ranking;

/// What a call hands down to its parts.
struct Context {
  const RuntimeState& runtime;
  Trace* trace = nullptr;
  bool dry_run = false;
  /// The composite that is being decomposed under a config rule, and that rule, which then routes
  /// its main parts too.
  const OpDef* ruled_op = nullptr;
  const Ranking* ruled_by = nullptr;
};

/// `args` has a value for each of the schema's arguments, and is overwritten. Without a destination
/// the results go to `results`, which must be empty. Throws only Error.
void dispatch(const Context& context, const OpDef& op, opmux_value* args,
              const Destination& destination, Results& results);

}  // namespace opmux
