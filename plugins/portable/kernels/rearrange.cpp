// Ops that join tensors, or put their elements in another order.
#include <algorithm>

#include "indices.hpp"

namespace opmux::portable {
namespace {

void cat(const Call& call) {
  const schema::cat args{call};
  const TensorView out = call.output();
  const int64_t dim = args.dim;
  int64_t start = 0;
  for (const TensorView tensor : args.tensors) {
    SubView part(out, tensor.sizes(), out.strides());
    copy(call, part.at(start * out.stride(dim)), tensor);
    start += tensor.size(dim);
  }
}

void flip(const Call& call) {
  const schema::flip args{call};
  const TensorView self = args.self;
  Dims strides = self.strides();
  int64_t start = 0;
  for (const int64_t dim : args.dims) {
    start += (self.size(dim) - 1) * strides[dim];
    strides[dim] = -strides[dim];
  }
  SubView backwards(self, self.sizes(), strides);
  const StridedWalk<2> walk = walk_in_memory_order<2>({call.output(), backwards.at(0)});
  with_element_mover(call.output(), self, [&](auto move) {
    parallel_for_each(call, walk, 1, [&](auto at) { move(at[0], start + at[1]); });
  });
}

void tril(const Call& call) {
  const schema::tril args{call};
  const TensorView self = args.self;
  const TensorView out = call.output();
  const int64_t diagonal = args.diagonal;
  const int64_t columns = self.size(-1);
  call.parallel_for(self.numel() / columns, grain_for(columns), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t start = row * columns;
      const int64_t kept = std::clamp<int64_t>((row % self.size(-2)) + diagonal + 1, 0, columns);
      std::copy(self.address(start), self.address(start + kept), out.address(start));
      std::fill(out.address(start + kept), out.address(start + columns), std::byte{0});
    }
  });
}

}  // namespace

void register_rearrange(Registry& registry) {
  registry.add("aten::cat", kEveryDType, kTakesStrides | kTakesMixedDTypes, cat);
  registry.add("aten::flip", kEveryDType, kTakesStrides, flip);
  registry.add("aten::tril", kAllTypes, tril);
}

}  // namespace opmux::portable
