// Reads names as people type them.
#pragma once

#include <opmux/value.hpp>
#include <string_view>

#include "support/words.hpp"

namespace opmux {

MemoryFormat parse_memory_format(std::string_view name);
Layout parse_layout(std::string_view name);

}  // namespace opmux
