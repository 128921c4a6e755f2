// Integrals and derivatives of sampled functions, and the cross product.
#include "conformance/bounds/largest_input.hpp"
#include "conformance/cases/written_cases.hpp"

namespace opmux::conformance {

void register_calculus(OpDatabase& ops) {
  for (const std::string stem : {"trapezoid", "trapz", "cumulative_trapezoid"}) {
    add_brief(ops, stem + ".x", within(2, of_largest_input(8, 2)),
              {"T[3, 9], T[9]", "T[2, 5, 3], T[5, 1], dim=1"}, {"T[3, 9], T[3]", "T[2], bool[2]"});
    add_brief(ops, stem + ".dx", within(2, of_largest_input(8, 1)),
              {"T[3, 9]", "T[9, 3], dx=0.25, dim=0"}, {"T[]", "bool[2]"});
  }
  add_brief(ops, "gradient.scalarint", within(2, of_largest_input(4, 1)),
            {"T[2, 9]", "T[3, 9], spacing=0.5, dim=-1, edge_order=2"},
            {"T[1]", "T[2], edge_order=2", "uint8[3]"});
  const Accuracy cross = within(1, of_largest_input(1, 2));
  add_brief(ops, "cross", cross, {"T[5, 3, 3], T[1, 3, 3]", "T[3, 3], T[3, 3], 1"}, {"T[2], T[2]"});
  add_brief(ops, "linalg_cross", cross, {"T[5, 3], T[5, 3]"}, {"T[5, 3], T[3]"});
}

}  // namespace opmux::conformance
