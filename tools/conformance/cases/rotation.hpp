// Gives a call other values without knowing its op.
#pragma once

#include <cstdint>
#include <opmux/tensor.hpp>

namespace opmux::conformance {

/// The same values in other places, which keeps them in the op's domain.
Tensor rotated(const Tensor& tensor, std::int64_t steps);

}  // namespace opmux::conformance
