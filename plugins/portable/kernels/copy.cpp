// Copies and casts.
#include "portable.hpp"

namespace opmux::portable {
namespace {

void copy_self(const Call& call) { copy(call, call.output(), call.tensor(schema::kSelf)); }

void unbind_copy(const Call& call) {
  const schema::unbind_copy_int args{call};
  const TensorView self = args.self;
  const int64_t dim = args.dim;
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
  registry.add("aten::_to_copy", kEveryDType, kTakesStrides | kTakesMixedDTypes, copy_self);
  registry.add("aten::detach_copy", kEveryDType, kTakesStrides, copy_self);
  registry.add("aten::unbind_copy.int", kEveryDType, kTakesStrides, unbind_copy);
}

}  // namespace opmux::portable
