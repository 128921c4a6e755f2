// Large rotary embeddings.
#include "conformance/large/large_case.hpp"

namespace opmux::conformance {

void list_rotary_embedding(LargeCaseTable& table) {
  // A prompt's heads, which threads share, and rows too long for a kernel's stack.
  for (const char* operands : {"T[1, 9, 263, 64], T[1, 1, 263, 64], T[1, 1, 263, 64]",
                               "T[3, 70002], T[70002], T[70002]"}) {
    table.add({"opmux::rotary_embedding"}, text(operands, ", false"));
    table.add({"opmux::rotary_embedding"}, text(operands, ", true"));
  }
}

}  // namespace opmux::conformance
