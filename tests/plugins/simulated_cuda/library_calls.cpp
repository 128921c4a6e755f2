// Stands in for the libraries that the cuda plugin's own kernels call.
#include "library_calls.hpp"

#include <numeric>
#include <vector>

#include "loops/ordering.hpp"

namespace opmux::cuda {

Status sort_along(const Call& call, const Queue& /*queue*/, TensorView self, int64_t dim,
                  bool descending) {
  const int64_t length = self.size(dim);
  const int64_t inner = self.rank() == 0 ? 1 : product(self.sizes().drop(dim + 1));
  const loops::Ordering ordering = loops::ordering_of(self.dtype(), descending);
  const loops::Rows input{self.data(), ordering.bits, length, inner, 0};
  const loops::Rows values{call.output().data(), ordering.bits, call.output().size(dim), inner, 0};
  std::vector<int64_t> order(static_cast<size_t>(length));
  for (int64_t row = 0; row < self.numel() / length; ++row) {
    const auto element = [&](int64_t position) { return input.read(input.offset(row, position)); };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t at) { return ordering.key_of(element(at)); });
    for (int64_t rank = 0; rank < values.length; ++rank) {
      const int64_t position = order[static_cast<size_t>(rank)];
      values.write(values.offset(row, rank), element(position));
      call.output(1).data<int64_t>()[values.offset(row, rank)] = position;
    }
  }
  return Status::Ok;
}

Status multiply_matrices(const Call& call, const Queue& /*queue*/, TensorView out, TensorView a,
                         TensorView b) {
  const int64_t depth = a.size(1);
  const auto lines_of = [&](TensorView factor, int64_t dim) {
    std::vector<double> lines(static_cast<size_t>(factor.numel()));
    for (int64_t line = 0; line < factor.size(dim); ++line) {
      call.convert(lines.data() + (line * depth), DType::Float64, 1,
                   factor.address(line * factor.stride(dim)), factor.dtype(),
                   factor.stride(1 - dim), depth);
    }
    return lines;
  };
  const std::vector<double> rows = lines_of(a, 0);
  const std::vector<double> columns = lines_of(b, 1);
  for (int64_t i = 0; i < out.size(0); ++i) {
    for (int64_t j = 0; j < out.size(1); ++j) {
      const double* row = rows.data() + (i * depth);
      const double sum = std::inner_product(row, row + depth, columns.data() + (j * depth), 0.0);
      call.convert(out.address((i * out.stride(0)) + (j * out.stride(1))), out.dtype(), 1, &sum,
                   DType::Float64, 1, 1);
    }
  }
  return Status::Ok;
}

}  // namespace opmux::cuda
