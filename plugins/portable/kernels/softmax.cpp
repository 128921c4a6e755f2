// Softmax along one dim.
#include <algorithm>
#include <limits>

#include "wide.hpp"

namespace opmux::portable {
namespace {

void softmax(const Call& call) {
  const TensorView self = call.tensor(0);
  const TensorView result = call.output();
  const int64_t dim = call.integer(1);
  const int64_t size = self.size(dim);
  const Reader<double> x(self);
  const Writer<double> out(result);
  parallel_for_each(call, walk_across<2>({self, result}, {dim}), size * kLibmCost, [&](auto at) {
    const auto element = [&](int64_t i) { return x[at[0] + (i * self.stride(dim))]; };
    double largest = -std::numeric_limits<double>::infinity();
    for (int64_t i = 0; i < size; ++i) largest = std::max(largest, element(i));
    Sum<double> total;
    for (int64_t i = 0; i < size; ++i) total.add(std::exp(element(i) - largest));
    for (int64_t i = 0; i < size; ++i) {
      out.set(at[1] + (i * result.stride(dim)), std::exp(element(i) - largest) / total.value());
    }
  });
}

}  // namespace

void register_softmax(Registry& registry) {
  registry.add("aten::_softmax", kFloats, kTakesStrides, softmax);
}

}  // namespace opmux::portable
