// Tells whether a view that a kernel got can be made to outlive the call.
#pragma once

#include <cstdint>

#include "base/common.hpp"

namespace opmux {

/// One of core's bits in opmux_tensor::flags. It marks a view that a rule made for one call, and
/// that is no Tensor's.
inline constexpr std::uint64_t kIsTemporary = std::uint64_t{1} << 60U;

/// Whether a handle to the tensor would keep its memory. Not for a view that a program has bound.
bool handle_keeps_memory(TensorView tensor);

}  // namespace opmux
