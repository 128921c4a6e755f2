// Complex numbers and their parts, and views of a tensor's bytes as another dtype.
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {

void register_complex(OpDatabase& ops) {
  for (const char* op : {"real", "imag", "view_as_real", "resolve_conj", "resolve_neg"})
    add_brief(ops, op, same_bits(), {"T[]", "T[3, 5]"});
  add_brief(ops, "conj_physical", exact(), {"T[3, 5]"});
  add_brief(ops, "view_as_complex", same_bits(), {}, {"T[]", "T[2, 3]", "int32[2]"})
      .samples(written_in_own_layout({"T[2]", "T[3, 5, 2]"}));
  add_brief(ops, "view.dtype", same_bits(), {}, {"int16[3], int32", "int16[], uint8"})
      .samples(written_in_own_layout({"T[], T", "T[3, 8], uint8", "T[3, 8], int64"}));
  add_brief(ops, "complex", same_bits(), {"T[5, 7], T[7]"}, {"T[2], int32[2]"});
  add_brief(ops, "polar", within(6), {"T[5, 7], T[7]"}, {"T[2], int32[2]"});
  add_brief(ops, "angle", within(4));
  add_brief(ops, "isreal", exact());
}

}  // namespace opmux::conformance
