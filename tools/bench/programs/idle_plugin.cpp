// A plugin whose one kernel does nothing, so that all of a node's time is core's.
#include <opmux/sdk.hpp>

namespace {

using namespace opmux::sdk;

void set_up(Registry& registry) {
  registry.add("aten::sin", opmux::DType::Float32, kTakesStrides | kTakesAliasing,
               [](const Call&) {});
}

}  // namespace

OPMUX_PLUGIN("idle", "1.0", OPMUX_DEFAULT_PRIORITY, set_up)
