// Calls that real models make. scripts/gather_calls.py writes them to gathered_calls.txt.
#pragma once

#include "conformance/large/large_case.hpp"

namespace opmux::conformance {

struct GatheredCall {
  LargeCase large;
  /// Roughly the microseconds that the suite and a plain kernel need for it.
  int64_t cost = 0;
};

/// By the op's name.
const std::map<std::string, std::vector<GatheredCall>>& gathered_calls();

}  // namespace opmux::conformance
