// Ops that join tensors, or put their elements in another order.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "copy.hpp"
#include "factory.hpp"

namespace opmux::cuda::loops {

inline void cat(const Call& call, const Queue& queue) {
  const schema::cat args{call};
  const TensorView out = call.output();
  int64_t start = 0;
  for (const TensorView tensor : args.tensors) {
    SubView part(out, tensor.sizes(), out.strides());
    copy_tensor(queue, part.at(start * out.stride(args.dim)), tensor);
    start += tensor.size(args.dim);
  }
}

inline void flip(const Call& call, const Queue& queue) {
  const schema::flip args{call};
  const TensorView self = args.self;
  Dims strides = self.strides();
  int64_t start = 0;
  for (const int64_t dim : args.dims) {
    start += (self.size(dim) - 1) * strides[dim];
    strides[dim] = -strides[dim];
  }
  SubView backwards(self, self.sizes(), strides);
  copy_bits(queue, call.output(), backwards.at(start));
}

/// `at[2]` is how far below the diagonal an element lies.
struct LowerTriangle {
  WordCopier copy_word;

  OPMUX_DEVICE void operator()(const OffsetsAt<3>& at) const {
    if (at[2] >= 0) return copy_word({at[0], at[1]});
    FillPattern().write_word(copy_word.to, at[0], copy_word.word);
  }
};

inline void tril(const Call& call, const Queue& queue) {
  const schema::tril args{call};
  const TensorView self = args.self;
  const TensorView out = call.output();
  StridedIterator iter(Offsets{0, 0, args.diagonal});
  for (int64_t dim = -self.rank(); dim < 0; ++dim) {
    const int64_t downwards = int64_t{dim == -2} - int64_t{dim == -1};
    iter.add_dim(out.size(dim), {byte_stride(out, dim), byte_stride(self, dim), downwards});
  }
  const WordCopier copy_word(iter, out, self);
  for_each_position<3>(queue, iter, LowerTriangle{copy_word});
}

inline void register_rearrange(Kernels& kernels) {
  kernels.add("aten::cat", kMovable, kTakesStrides | kTakesMixedDTypes, cat);
  kernels.add("aten::flip", kMovable, kTakesStrides, flip);
  kernels.add("aten::tril", kAllTypes, kTakesStrides, tril);
}

}  // namespace opmux::cuda::loops
