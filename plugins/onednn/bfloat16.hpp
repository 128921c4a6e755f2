// When the processor's own bfloat16 instructions may be used. They sum in float32, twice as fast as
// float32's or more, but take every subnormal operand, product and sum as 0.
#pragma once

#include "onednn.hpp"

namespace opmux::onednn {

/// Whether the call is in bfloat16, the processor has those instructions, and no subnormal can
/// arise in a sum of `bias` and products of the arguments at the positions `left` and `right`. It
/// reads every element of all three.
bool may_stay_in_bfloat16(const Call& call, int64_t left, int64_t right, TensorView bias);

}  // namespace opmux::onednn
