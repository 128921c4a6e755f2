#include <opmux/device_memory.hpp>

#include "call/runtime_state.hpp"
#include "memory/stream.hpp"

namespace opmux {

void release_device_memory(const Runtime& runtime, bool captured) {
  for (const DeviceContext& device_context : runtime.state().devices) {
    if (!device_context.stream->is_lost_to_fork()) device_context.stream->release_memory(captured);
  }
}

}  // namespace opmux
