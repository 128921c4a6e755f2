// Brings what an earlier release's config says into today's terms.
#pragma once

#include "config/config.hpp"

namespace opmux {

void migrate(Config& config);

}  // namespace opmux
