// Ops that reduce along dims.
#include "wide.hpp"

namespace opmux::portable {
namespace {

void sum(const Call& call) {
  const TensorView self = call.tensor(0);
  const StridedWalk<1> lane = walk_along(self, call.ints(1));
  dispatch_wide<kAllTypes>(call.dtype(), [&]<class W>() {
    const Reader<W> x(self);
    const Writer<W> out(call.output());
    parallel_for_each(call, walk_across<2>({self, call.output()}, call.ints(1)), lane.count(),
                      [&](auto at) {
                        Sum<W> total;
                        lane.for_each([&](auto step) { total.add(x[at[0] + step[0]]); });
                        out.set(at[1], total.value());
                      });
  });
}

}  // namespace

void register_reduction(Registry& registry) {
  registry.add("aten::sum.dim_IntList", kAllTypes, kTakesStrides, sum);
}

}  // namespace opmux::portable
