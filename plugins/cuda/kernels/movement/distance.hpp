// The distances between the rows of matrices, with a thread for each pair of rows.
#pragma once

#include <cmath>
#include <opmux/sdk/schema.hpp>
#include <opmux/sdk/strided_walk.hpp>

#include "loops/access.hpp"
#include "loops/compensated_sum.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

/// `at` holds the byte offsets of the result and of its two rows. Sums are in double, so that the
/// powers of large gaps do not overflow before their root is taken.
struct Distance {
  std::byte* to;
  std::byte* a;
  std::byte* b;
  int64_t a_stride;
  int64_t b_stride;
  int64_t length;
  double p;
  DType dtype;

  OPMUX_DEVICE void operator()(const OffsetsAt<3>& at) const {
    CompensatedSum sum;
    double largest = 0;
    for (int64_t k = 0; k < length; ++k) {
      const double gap = std::fabs(load_as_double(a + at[1] + (k * a_stride), dtype) -
                                   load_as_double(b + at[2] + (k * b_stride), dtype));
      if (gap > largest || std::isnan(gap)) largest = gap;
      sum.add(power(gap));
    }
    store_cast(to + at[0], dtype, std::isinf(p) ? largest : root(sum.value()));
  }

  OPMUX_DEVICE double power(double gap) const {
    if (p == 2) return gap * gap;
    if (p == 0) return gap > 0 ? 1 : gap;
    return p == 1 || std::isinf(p) ? gap : std::pow(gap, p);
  }

  OPMUX_DEVICE double root(double total) const {
    if (p == 2) return std::sqrt(total);
    return p == 0 || p == 1 ? total : std::pow(total, 1 / p);
  }
};

inline void cdist(const Call& call, const Queue& queue) {
  const schema::_cdist_forward args{call};
  const TensorView out = call.output();
  const int64_t rank = out.rank();
  const int64_t item = item_size(call.dtype());
  StridedIterator iter;
  for (int64_t dim = 0; dim < rank - 2; ++dim) {
    iter.add_dim(out.size(dim), {byte_stride(out, dim), broadcast_stride(args.x1, dim, rank) * item,
                                 broadcast_stride(args.x2, dim, rank) * item});
  }
  iter.add_dim(out.size(-2), {byte_stride(out, -2), byte_stride(args.x1, -2), 0});
  iter.add_dim(out.size(-1), {byte_stride(out, -1), 0, byte_stride(args.x2, -2)});
  for_each_position<3>(queue, iter,
                       Distance{out.data<std::byte>(), args.x1.data<std::byte>(),
                                args.x2.data<std::byte>(), byte_stride(args.x1, -1),
                                byte_stride(args.x2, -1), args.x1.size(-1), args.p, call.dtype()});
}

/// `at` holds the numbers of two rows. The result has only the pairs i < j, in row-major order.
struct PairDistance {
  Distance distance;
  int64_t rows;
  int64_t row_stride;
  int64_t result_stride;

  OPMUX_DEVICE void operator()(const OffsetsAt<2>& at) const {
    const auto [j, i] = at;
    if (i >= j) return;
    const int64_t pair = (i * rows) - (i * (i + 1) / 2) + (j - i - 1);
    distance({pair * result_stride, i * row_stride, j * row_stride});
  }
};

inline void pdist(const Call& call, const Queue& queue) {
  const schema::_pdist_forward args{call};
  const TensorView self = args.self;
  const TensorView out = call.output();
  StridedIterator iter;
  iter.add_dim(self.size(0), {1, 0}, 0);
  iter.add_dim(self.size(0), {0, 1}, 1);
  const Distance distance{out.data<std::byte>(),
                          self.data<std::byte>(),
                          self.data<std::byte>(),
                          byte_stride(self, 1),
                          byte_stride(self, 1),
                          self.size(1),
                          args.p,
                          call.dtype()};
  for_each_position<2>(
      queue, iter, PairDistance{distance, self.size(0), byte_stride(self, 0), byte_stride(out, 0)});
}

inline void register_distance(Kernels& kernels) {
  kernels.add("aten::_cdist_forward", kFloats, kTakesStrides, cdist);
  kernels.add("aten::_pdist_forward", kFloats - kHalves, kTakesStrides, pdist);
}

}  // namespace opmux::cuda::loops
