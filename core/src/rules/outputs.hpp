// Checks and sizes the caller's `out` tensors. None of them changes until the call has succeeded.
#pragma once

#include "memory/device_context.hpp"
#include "rules/check.hpp"
#include "rules/results.hpp"

namespace opmux {

/// Throws unless each out can take its result. If some must be resized, `staged` gets what every
/// out will become, and that is returned; otherwise the outs themselves are.
TensorList fit_outs(const OpDef& op, List<OutputSpec> specs, const Destination& destination,
                    Results& staged);

/// Throws if a target overlaps itself, another target, or a part of an input. Returns whether one
/// shares memory with an input in a way that a kernel must be ready for, and sets `unknown` if
/// that could not be decided.
bool check_overlap(const OpArguments& call, const opmux_value* args, TensorList targets,
                   bool& unknown);

/// Makes each out what `fit_outs` staged for it.
void commit_outs(const Destination& destination, Results& staged);

/// Copies finished results into the outs, under the same checks.
void deliver(const OpArguments& call, const opmux_value* args, TensorList results,
             const Destination& destination, const DeviceContext& device_context, bool dry_run);

/// What a rule would have said of this result.
OutputSpec spec_of(const Tensor& result);

}  // namespace opmux
