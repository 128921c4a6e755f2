// Adds an `erf` to the test device, which another plugin provides. It cannot reach that device's
// memory, so it only writes to the log, which shows a test each time that it is called.
#include <opmux/sdk.hpp>

namespace opmux::late {
namespace {

void set_up(sdk::Registry& registry) {
  registry.use_device(OPMUX_DEVICE_EXT);
  registry.add("aten::erf", DType::Float32, 0, [](const sdk::Call& call) {
    call.raw().host->log(call.raw().context, OPMUX_LOG_WARNING, "called");
  });
}

}  // namespace
}  // namespace opmux::late

OPMUX_PLUGIN("guest", "1.0", OPMUX_DEFAULT_PRIORITY, opmux::late::set_up)
