// Stands in for CUB's sort, which the cuda plugin's own kernels call.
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

}  // namespace opmux::cuda
