// Every op in plain C++: the reference for all other backends.
#include <opmux/sdk/host_threads.hpp>

#include "portable.hpp"

namespace opmux::portable {
namespace {

void set_up(sdk::Registry& registry) {
  sdk::use_only_host_threads(registry);
  register_all(registry);
}

}  // namespace
}  // namespace opmux::portable

OPMUX_PLUGIN("portable", OPMUX_VERSION, 0, opmux::portable::set_up)
