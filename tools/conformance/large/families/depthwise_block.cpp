// Expanded images that are larger than a cache, and small ones with many channels.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {

void list_depthwise_block(LargeCaseTable& table) {
  for (const char* call :
       {R"(T[1, 4, 37, 150]@0231, const T[104, 1, 3, 3], T[104], [2, 2], [0, 1, 0, 1], "relu6", )"
        R"(const T[104, 4, 1, 1], T[104], "relu6")",
        R"(T[5/2, 12, 7, 7]@0231, const T[520, 1, 5, 5], T[520], [1, 1], [2, 2, 2, 2], )"
        R"("hardswish", const T[520, 12, 1, 1], T[520], "silu")"})
    table.add({"opmux::depthwise_block"}, call);
}

}  // namespace opmux::conformance
