// Gives a run's outputs the order of dims, and the sharing of memory, that they have in PyTorch.
// None is left as a view of a weight or of a buffer.
#pragma once

#include "program/run/saved_graph.hpp"

namespace opmux::program {

/// Whether `eager`, though it was made for inputs of other sizes, is enough to hand these out.
bool can_hand_out(const Values& outputs, const Values& inputs, const EagerOutputs& eager);

/// Copies only the outputs that are not as they should be. Nothing but `outputs` and the run's
/// inputs may still refer to the run's values.
void hand_out(Values& outputs, const Values& inputs, const EagerOutputs& eager,
              const Target& target);

}  // namespace opmux::program
