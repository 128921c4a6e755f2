// Matrices that are 0 but on a diagonal, or on one side of it.
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {

void register_diagonals(OpDatabase& ops) {
  add_brief(ops, "eye", same_bits(), {"0, dtype=T", "5, dtype=T"}, {"-1, dtype=T"});
  add_brief(ops, "eye.m", same_bits(), {"3, 5, dtype=T"}, {"3, -1, dtype=T"});
  add_brief(ops, "triu", same_bits(), {"T[5, 7]", "T[2, 7, 5], -2", "T[3, 3], 9"}, {"T[3]"});
  add_brief(ops, "diag_embed", same_bits(), {"T[2, 5]", "T[2, 3], -2, 2, 0"},
            {"T[]", "T[3], 0, 1, -1"});
  add_brief(ops, "diag", same_bits(), {"T[5], 1", "T[5, 7], -1"}, {"T[2, 2, 2]"});
  add_brief(ops, "diagflat", same_bits(), {"T[]", "T[2, 3], -1"});
  add_brief(ops, "block_diag", same_bits(), {"[T[2, 3], T[], T[0, 2], T[4]]"}, {"[T[2, 2, 2]]"});
}

}  // namespace opmux::conformance
