// Views that move, add or broadcast dims.
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {

void register_view_dims(OpDatabase& ops) {
  for (const char* op : {"numpy_T", "ravel", "positive"})
    add_brief(ops, op, same_bits(), {"T[]", "T[2, 3, 5]"});
  for (const char* op : {"mT", "mH", "adjoint"})
    add_brief(ops, op, same_bits(), {"T[]", "T[2, 3, 5]"}, {"T[3]"});
  add_brief(ops, "matrix_H", same_bits(), {"T[3, 5]"}, {"T[2, 3, 5]"});
  for (const char* op : {"swapaxes", "swapdims", "movedim.int", "moveaxis.int"})
    add_brief(ops, op, same_bits(), {"T[], 0, -1", "T[2, 3, 5], 0, -1"}, {"T[3], 0, 1"});
  for (const char* op : {"movedim.intlist", "moveaxis.intlist"})
    add_brief(ops, op, same_bits(), {"T[2, 3, 4, 5], [3, 0], [1, -2]"},
              {"T[2, 3], [0], []", "T[2, 3], [0, 1], [1, -1]"});
  for (const std::string stem : {"atleast_1d", "atleast_2d", "atleast_3d"}) {
    add_brief(ops, stem, same_bits(), {"T[]", "T[3, 5]"});
    add_brief(ops, stem + ".Sequence", same_bits(), {"[T[], T[3], T[2, 3], T[2, 1, 2, 3]]"});
  }
  add_brief(ops, "broadcast_to", same_bits(), {"T[3, 1], [2, -1, 5]"}, {"T[3], [2]"});
  add_brief(ops, "broadcast_tensors", same_bits(), {"[T[3, 1], int8[5], T[3, 5]]"},
            {"[T[3], T[2]]"});
  add_brief(ops, "meshgrid", same_bits(), {"[T[3], T[], T[5]]"},
            {"[T[2, 2]]", "[int8[2], int16[2]]"});
  add_brief(ops, "meshgrid.indexing", same_bits(), {R"([T[3], T[2], T[5]], indexing="xy")"},
            {R"([T[3]], indexing="ji")"});
  add_brief(ops, "unfold", same_bits(), {"T[], 0, 1, 1", "T[2, 11, 3], -2, 3, 2"},
            {"T[3], 0, 4, 1"});
  add_brief(ops, "_unsafe_view", same_bits(), {}, {"T[4, 6], [5, 5]"})
      .samples(written_in_own_layout({"T[4, 6], [2, -1]"}));
  add_brief(ops, "squeeze_copy", same_bits(), {"T[1, 3, 1, 5]"});
}

}  // namespace opmux::conformance
