// The host's side of the ABI: the table of functions that plugins call.
#pragma once

#include <opmux/abi.h>

#include "base/callback_context.hpp"
#include "memory/device_context.hpp"
#include "plugins/plugin.hpp"
#include "rules/check.hpp"

namespace opmux {

extern const opmux_host kHost;

}  // namespace opmux
