#include "program/run/layouts.hpp"

#include <algorithm>
#include <numeric>

#include "tensor/layout.hpp"
#include "tensor/overlap.hpp"

namespace opmux::program {

Dims strides_in_order(TensorView like, IntList sizes) {
  if (like.is_contiguous() || overlaps_itself(like)) return dense_strides(sizes);
  std::vector<size_t> order(static_cast<size_t>(like.rank()));
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t dim) { return like.strides().data()[dim]; });
  Dims strides = sizes;
  int64_t extent = 1;
  for (const size_t dim : order) {
    strides.data()[dim] = extent;
    extent *= std::max<int64_t>(sizes.data()[dim], 1);
  }
  return strides;
}

bool has_strides(const Tensor& tensor, IntList strides) {
  for (int64_t dim = 0; dim < tensor.rank() && tensor.numel() > 0; ++dim) {
    if (tensor.sizes()[dim] > 1 && tensor.strides()[dim] != strides[dim]) return false;
  }
  return true;
}

bool is_spare(const Tensor& tensor) {
  return has_own_memory(tensor) && is_dense(tensor.raw()) &&
         storage_of(tensor).bytes == tensor.numel() * item_size(tensor.dtype());
}

}  // namespace opmux::program
