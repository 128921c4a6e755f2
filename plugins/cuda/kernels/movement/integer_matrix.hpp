// Products of integer matrices, which cuBLASLt lacks. Models use them only on small tensors, so a
// thread computes each element of the result by itself.
#pragma once

#include <opmux/sdk/schema.hpp>
#include <opmux/sdk/strided_walk.hpp>

#include "loops/access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

/// alpha * a @ b + beta * added. `at` holds the byte offsets of the result, of a's row, of b's
/// column and of the added element. The arithmetic is unsigned, so that it wraps around.
struct IntegerProduct {
  std::byte* to;
  std::byte* a;
  std::byte* b;
  std::byte* added;
  int64_t a_stride;
  int64_t b_stride;
  int64_t depth;
  std::uint64_t alpha;
  std::uint64_t beta;
  DType dtype;

  OPMUX_DEVICE std::uint64_t read(std::byte* from) const {
    return static_cast<std::uint64_t>(load<int64_t>(from, dtype));
  }

  OPMUX_DEVICE void operator()(const OffsetsAt<4>& at) const {
    std::uint64_t sum = 0;
#pragma unroll 1
    for (int64_t k = 0; k < depth; ++k)
      sum += read(a + at[1] + (k * a_stride)) * read(b + at[2] + (k * b_stride));
    sum *= alpha;
    if (beta != 0) sum += beta * read(added + at[3]);
    store(to + at[0], dtype, static_cast<int64_t>(sum));
  }
};

/// `added` may be None if `beta` is 0.
inline void multiply_integers(const Queue& queue, TensorView out, TensorView a, TensorView b,
                              int64_t alpha, TensorView added, int64_t beta) {
  const auto added_stride = [&](int64_t dim) {
    return added ? broadcast_stride(added, dim, 2) * item_size(added.dtype()) : 0;
  };
  StridedIterator iter;
  if (out.rank() == 3)
    iter.add_dim(out.size(0), {byte_stride(out, 0), byte_stride(a, 0), byte_stride(b, 0)});
  iter.add_dim(out.size(-2), {byte_stride(out, -2), byte_stride(a, -2), 0, added_stride(0)});
  iter.add_dim(out.size(-1), {byte_stride(out, -1), 0, byte_stride(b, -1), added_stride(1)});
  for_each_position<4>(
      queue, iter,
      IntegerProduct{out.data<std::byte>(), a.data<std::byte>(), b.data<std::byte>(),
                     added ? added.data<std::byte>() : nullptr, byte_stride(a, -1),
                     byte_stride(b, -2), a.size(-1), static_cast<std::uint64_t>(alpha),
                     static_cast<std::uint64_t>(beta), out.dtype()});
}

/// Serves bmm too.
inline void integer_mm(const Call& call, const Queue& queue) {
  const schema::mm args{call};
  multiply_integers(queue, call.output(), args.self, args.mat2, 1, {}, 0);
}

inline void integer_addmm(const Call& call, const Queue& queue) {
  const schema::addmm args{call};
  multiply_integers(queue, call.output(), args.mat1, args.mat2, args.alpha.to<int64_t>(), args.self,
                    args.beta.to<int64_t>());
}

inline void register_integer_matrix(Kernels& kernels) {
  kernels.add("aten::mm", kIntegers, kTakesStrides, integer_mm);
  kernels.add("aten::bmm", kIntegers, kTakesStrides, integer_mm);
  kernels.add("aten::addmm", kIntegers, kTakesStrides, integer_addmm);
}

}  // namespace opmux::cuda::loops
