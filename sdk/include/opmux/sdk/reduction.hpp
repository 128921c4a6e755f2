// Splits a tensor's dims into those that an op keeps and those that it works along.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <opmux/sdk/strided_walk.hpp>

namespace opmux::sdk {

/// A walk over the first tensor's dims that are not in `dims`: one position for each row. Every
/// other tensor either has the first's rank, or lacks just `dims`.
template <std::size_t N>
StridedWalk<N> walk_across(const std::array<TensorView, N>& tensors, IntList dims) {
  const TensorView lead = tensors[0];
  StridedWalk<N> walk;
  std::int64_t kept = 0;
  for (std::int64_t dim = 0; dim < lead.rank(); ++dim) {
    if (dims.contains(dim)) continue;
    typename StridedWalk<N>::Offsets strides;
    for (std::size_t k = 0; k < N; ++k) {
      strides[k] = tensors[k].stride(tensors[k].rank() == lead.rank() ? dim : kept);
    }
    walk.add_dim(lead.size(dim), strides);
    ++kept;
  }
  return walk;
}

/// A walk over one row: the tensor's `dims`, in row-major order.
inline StridedWalk<1> walk_along(TensorView tensor, IntList dims) {
  StridedWalk<1> walk;
  for (const std::int64_t dim : dims) walk.add_dim(tensor.size(dim), {tensor.stride(dim)});
  return walk;
}

}  // namespace opmux::sdk
