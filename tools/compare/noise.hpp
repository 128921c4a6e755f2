// Moves a kernel's results as far as rounding may, to see how far that moves later nodes.
#pragma once

#include <cstdint>
#include <opmux/program.hpp>

#include "judge.hpp"

namespace opmux::compare {

/// False if the op only moves data, or this call of it is exact.
bool may_round(const KernelRun& run);

/// Moves each element of a call that may round by its bound, or by 2 ulps if that is more.
/// In trial 0 all move away from zero, and in a later even trial each has a random sign. An odd
/// trial mirrors the one before it, so that both sides of a kink, such as relu's, are seen.
/// `call` numbers the call within its run.
void add_noise(const Tensors& results, const std::vector<Floats>& bounds, int trial,
               std::int64_t call);

/// Writes over a result of a watched run, unless it is a view that cannot be written.
void overwrite(const Tensor& result, const Tensor& values);

}  // namespace opmux::compare
