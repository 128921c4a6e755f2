// Products of complex matrices, each as one real product for cuBLASLt.
//
// A complex row of K elements is a real row of 2K. So if each element x + iy of the right operand
// becomes the block [[x, y], [-y, x]], the real product holds the parts of the complex one.
#pragma once

#include <opmux/sdk/schema.hpp>

#include "elementwise.hpp"
#include "library_calls.hpp"
#include "real_view.hpp"
#include "staged_tensor.hpp"

namespace opmux::cuda::complexes {

/// `at` holds the byte offsets of a block's upper row, and of its element in the operand.
template <class T>
struct WriteBlock {
  std::byte* blocks;
  std::byte* operand;
  int64_t row_stride;

  OPMUX_DEVICE void operator()(const loops::OffsetsAt<2>& at) const {
    const Complex<T> element = load_complex<T>(operand + at[1]);
    loops::item_at<Complex<T>>(blocks + at[0]) = element;
    loops::item_at<Complex<T>>(blocks + at[0] + row_stride) = {-element.imag, element.real};
  }
};

/// Contiguous complex matrices, as real ones that are twice as wide.
inline RealView widened(TensorView matrices) {
  Dims sizes = matrices.sizes();
  sizes.back() *= 2;
  return {matrices, sizes, packed_strides(sizes)};
}

/// out = a @ b, for matrices or batches of them. `out` is contiguous, and `a` is not empty.
inline Status multiply(const Call& call, const Queue& queue, TensorView out, TensorView a,
                       TensorView b) {
  const int64_t rows = b.rank() - 2;
  Dims sizes = b.sizes();
  sizes[rows] *= 2;
  const loops::ScratchTensor scratch(call, sizes, b.dtype());
  const TensorView blocks = scratch.view();
  Dims strides = blocks.strides();
  strides[rows] *= 2;
  SubView upper_rows(blocks, b.sizes(), strides);
  dispatch_parts(call, [&]<class T>() {
    loops::for_each_position<2>(queue, loops::StridedIterator::over({upper_rows.at(0), b}),
                                WriteBlock<T>{blocks.data<std::byte>(), b.data<std::byte>(),
                                              loops::byte_stride(blocks, rows)});
  });
  const StagedTensor left(call, queue, a);
  return multiply_matrices(call, queue, widened(out).at(0), widened(left.read()).at(0),
                           widened(blocks).at(0));
}

/// Serves bmm too.
inline Status mm(const Call& call, const Queue& queue) {
  const schema::mm args{call};
  if (args.self.numel() == 0) {
    // Both factors are 0, so this writes zeros.
    compute(call, queue, Operation::ScaleAndAdd, {});
    return Status::Ok;
  }
  const StagedTensor result(call, queue, call.output());
  const Status status = multiply(call, queue, result.view(), args.self, args.mat2);
  if (status == Status::Ok) result.write_back();
  return status;
}

inline Status addmm(const Call& call, const Queue& queue) {
  const schema::addmm args{call};
  Operands terms{.a = args.self, .beta = args.beta.to<std::complex<double>>()};
  const StagedTensor product(call, queue, call.output());
  if (args.mat1.numel() > 0 && args.alpha != 0) {
    const Status status = multiply(call, queue, product.view(), args.mat1, args.mat2);
    if (status != Status::Ok) return status;
    terms.b = product.view();
    terms.alpha = args.alpha.to<std::complex<double>>();
  }
  compute(call, queue, Operation::ScaleAndAdd, terms);
  return Status::Ok;
}

inline void register_matrix(Kernels& kernels) {
  kernels.add("aten::mm", kComplexes, kTakesStrides, mm);
  kernels.add("aten::bmm", kComplexes, kTakesStrides, mm);
  kernels.add("aten::addmm", kComplexes, kTakesStrides, addmm);
}

}  // namespace opmux::cuda::complexes
