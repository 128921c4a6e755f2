// Views that cut a tensor into sections, or at given places.
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {

void register_view_splits(OpDatabase& ops) {
  add_brief(ops, "tensor_split.sections", same_bits(), {"T[2, 11], 4, -1", "T[2], 3"},
            {"T[], 1", "T[3], 0"});
  add_brief(ops, "tensor_split.indices", same_bits(), {"T[2, 11], [4, 2, -1, 99], 1"},
            {"T[3], [1], 1"});
  add_brief(ops, "tensor_split.tensor_indices_or_sections", same_bits(),
            {"T[11], int64[]:[2, 4]", "T[2, 11], int64[3], 1"}, {"T[3], int32[1]"});
  for (const std::string stem : {"vsplit", "hsplit", "dsplit"}) {
    add_brief(ops, stem + ".int", same_bits(), {"T[2, 4, 6], 2"}, {"T[], 1", "T[2, 4, 6], 5"});
    add_brief(ops, stem + ".array", same_bits(), {"T[2, 4, 6], [1, 3]"}, {"T[], [1]"});
  }
  add_brief(ops, "split.sizes", same_bits(), {"T[2, 5], [2, 0, 3], 1"}, {"T[3], [2]"});
  for (const char* op : {"unsafe_split.Tensor", "unsafe_chunk"})
    add_brief(ops, op, same_bits(), {"T[2, 7], 2, 1"}, {"T[3], 0"});
  add_brief(ops, "narrow.Tensor", same_bits(), {"T[2, 7], 1, int32[]:[-7, -3], 3"},
            {"T[3], 0, int64[1]:[0, 0], 1"});
}

}  // namespace opmux::conformance
