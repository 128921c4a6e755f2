// Which kernels may run while core keeps OpenMP's threads in a Team.
#pragma once

#include <cstdint>

namespace opmux {

/// Core's own bit of `Kernel::takes`. It is set if the plugin offers OPMUX_EXTENSION_HOST_THREADS.
/// It is none of the bits that a call may demand, which include the highest.
inline constexpr std::uint32_t kTakesTeam = 1U << 15;

}  // namespace opmux
