// Copies and casts.
#include "portable.hpp"

namespace opmux::portable {
namespace {

void copy_self(const Call& call) { copy(call, call.output(), call.tensor(0)); }

void unbind_copy(const Call& call) {
  const TensorView self = call.tensor(0);
  const int64_t dim = call.integer(1);
  Dims strides = self.strides();
  strides.erase(dim);
  const TensorView first = call.output(0);
  SubView slice(self, first.sizes(), strides);
  for (int64_t i = 0; i < self.size(dim); ++i) {
    copy(call, call.output(i), slice.at(i * self.stride(dim)));
  }
}

}  // namespace

void register_copy(Registry& registry) {
  registry.add("aten::_to_copy", kAllTypes, kTakesStrides | kTakesMixedDTypes, copy_self);
  registry.add("aten::detach_copy", kAllTypes, kTakesStrides, copy_self);
  registry.add("aten::unbind_copy.int", kAllTypes, kTakesStrides, unbind_copy);
}

}  // namespace opmux::portable
