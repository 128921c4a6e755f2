// What a Runtime holds. Calls only read it, apart from the counters.
#pragma once

#include <atomic>
#include <cstdint>

#include "log.hpp"
#include "plugins/plugin.hpp"
#include "plugins/router.hpp"

namespace opmux {

struct RuntimeState {
  Log log;
  Plugins plugins;
  Router router;
  int threads = 1;
  std::uint64_t seed = 0;
  mutable std::atomic<std::uint64_t> random_offset{0};
};

}  // namespace opmux
