// Rotary position embeddings.
#include "conformance/cases/choices.hpp"

namespace opmux::conformance {
namespace {

void rotate(Choices& c) {
  const int64_t pairs = c.about("pairs", {4, 1, 3, 8, 16, 17, 32, 64, 130});
  const int64_t dims = c.pick("batch dims", {3, 1, 0, 2, 6});
  const Ints sizes = joined(c.sizes(dims, c.pick("rows", {6, 40})), {2 * pairs});
  c.set({{"input", c.tensor(sizes)},
         {"cos", c.tensor(c.broadcast_from("cos", sizes))},
         {"sin", c.tensor(c.broadcast_from("sin", sizes))}});
}

}  // namespace

void state_rotary_embedding(RangeTable& table) { table.add({"opmux::rotary_embedding"}, rotate); }

}  // namespace opmux::conformance
