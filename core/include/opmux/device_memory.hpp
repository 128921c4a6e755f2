// Giving a runtime's memory back to its devices.
#pragma once

#include <opmux/runtime.hpp>

namespace opmux {

/// Waits for the devices, as `Runtime::synchronize` does, and gives back the memory that is cached
/// for reuse. With `captured`, that includes the memory of the graphs that the caller has captured
/// so far, which must not be launched again.
OPMUX_API void release_device_memory(const Runtime& runtime, bool captured = false);

}  // namespace opmux
