// Stacks, tiles, turns and products of sets.
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {

void register_stacking(OpDatabase& ops) {
  for (const char* op : {"hstack", "vstack", "row_stack", "dstack", "column_stack"})
    add_brief(ops, op, same_bits(), {"[T[], T[1]]", "[T[5], T[5]]", "[T[2, 3], T[2, 3]]"},
              {"[T[2, 3], T[3, 2]]"});
  for (const char* op : {"fliplr", "flipud"})
    add_brief(ops, op, same_bits(), {"T[2, 3, 5]"}, {"T[]"});
  add_brief(ops, "rot90", same_bits(),
            {"T[3, 5]", "T[3, 5], 4", "T[3, 5], -2", "T[2, 3, 5], 3, [2, 0]"},
            {"T[3]", "T[3, 5], 1, [1, -1]"});
  add_brief(ops, "tile", same_bits(), {"T[3, 5], [2]", "T[3], [2, 3]"}, {"T[3], [-1]"});
  add_brief(ops, "repeat_interleave.self_int", same_bits(),
            {"T[3, 5], 2", "T[3, 5], 3, 0", "T[3], 0"}, {"T[3], -1", "T[3], 2, output_size=5"});
  add_brief(ops, "repeat_interleave.self_Tensor", same_bits(),
            {"T[3, 5], int64[5]:[0, 3], 1", "T[2, 2], int32[]:[2, 2], output_size=8"},
            {"T[3], int64[2]:[1, 1]"});
  add_brief(ops, "cartesian_prod", same_bits(), {"[T[3]]", "[T[3], T[2], T[4]]"}, {"[T[2, 2]]"});
  add_brief(ops, "combinations", same_bits(), {"T[6], 3", "T[3], 4, true", "T[2], 3"},
            {"T[2, 2]", "T[3], -1"})
      .grows_up_to(9)
      .dtypes(kAllTypes);
  // A complex product is two sums, which may cancel.
  for (const char* op : {"outer", "ger"})
    add_brief(ops, op, within(1, per_element([](const Element& e) {
                                return is_complex(e.call().dtype) ? e.term(e.expected()) : 0;
                              })),
              {"T[5], T[7]"}, {"T[2, 2], T[2]"});
}

}  // namespace opmux::conformance
