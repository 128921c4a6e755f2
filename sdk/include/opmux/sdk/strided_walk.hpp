// Walks several tensors' memory in step, over one shape.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <opmux/sdk/dims.hpp>
#include <opmux/sdk/tensor_view.hpp>
#include <utility>

namespace opmux::sdk {

/// The stride of `tensor` along `dim` of a shape with `rank` dims that it broadcasts to.
inline std::int64_t broadcast_stride(TensorView tensor, std::int64_t dim, std::int64_t rank) {
  const std::int64_t own = dim - (rank - tensor.rank());
  return own < 0 || tensor.sizes()[own] == 1 ? 0 : tensor.strides()[own];
}

/// A shape, and N tensors' strides along it. Dims of size 1 are dropped, and neighbours that are
/// one run in every tensor are merged, so the walk has as few and as long rows as it can.
template <std::size_t N>
class StridedWalk {
 public:
  using Offsets = std::array<std::int64_t, N>;

  StridedWalk() { dims_[0] = {1, {}}; }

  /// Row-major order over `sizes`. Each list of strides is as long as `sizes`.
  StridedWalk(IntList sizes, const std::array<IntList, N>& strides) : StridedWalk() {
    for (std::int64_t dim = 0; dim < sizes.size(); ++dim) {
      Offsets steps;
      for (std::size_t k = 0; k < N; ++k) steps[k] = strides[k][dim];
      add_dim(sizes[dim], steps);
    }
  }

  /// Adds a dim inside those added before.
  void add_dim(std::int64_t size, const Offsets& strides) {
    count_ *= size;
    if (size == 1) return;
    Dim& outer = dims_[rank_ - 1];
    bool merges = true;
    for (std::size_t k = 0; k < N; ++k) merges = merges && outer.strides[k] == size * strides[k];
    if (merges || outer.size == 1) {
      outer = {outer.size * size, strides};
    } else {
      dims_[rank_++] = {size, strides};
    }
  }

  /// How many positions there are.
  std::int64_t count() const { return count_; }
  /// The length of the innermost rows, and each tensor's stride along them.
  std::int64_t row_size() const { return dims_[rank_ - 1].size; }
  const Offsets& row_strides() const { return dims_[rank_ - 1].strides; }

  /// Each tensor's offset, in elements, at one position.
  Offsets offsets_at(std::int64_t position) const {
    Offsets offsets{};
    for (std::size_t dim = rank_; position > 0 && dim-- > 0; position /= dims_[dim].size) {
      advance(offsets, dim, position % dims_[dim].size);
    }
    return offsets;
  }

  /// Calls `body(offsets, length)` for each row, or part of one, of the positions [begin, end).
  template <class Body>
  void for_each_row(std::int64_t begin, std::int64_t end, const Body& body) const {
    if (begin >= end) return;
    const std::size_t inner = rank_ - 1;
    std::array<std::int64_t, kMaxRank> index;
    Offsets offsets{};
    std::int64_t rest = begin;
    for (std::size_t dim = rank_; dim-- > 0;) {
      index[dim] = 0;
      if (rest == 0) continue;  // spares small calls a division
      index[dim] = rest % dims_[dim].size;
      rest /= dims_[dim].size;
      advance(offsets, dim, index[dim]);
    }
    while (true) {
      const std::int64_t length = std::min(row_size() - index[inner], end - begin);
      body(std::as_const(offsets), length);
      begin += length;
      if (begin == end) return;
      advance(offsets, inner, -std::exchange(index[inner], 0));
      for (std::size_t dim = inner; dim-- > 0;) {
        advance(offsets, dim, 1);
        if (++index[dim] < dims_[dim].size) break;
        advance(offsets, dim, -std::exchange(index[dim], 0));
      }
    }
  }

  /// Calls `body(offsets)` for each of the positions [begin, end), in order.
  template <class Body>
  void for_each(std::int64_t begin, std::int64_t end, const Body& body) const {
    const Offsets steps = row_strides();
    for_each_row(begin, end, [&](Offsets offsets, std::int64_t length) {
      for (; length > 0; --length) {
        body(std::as_const(offsets));
        for (std::size_t k = 0; k < N; ++k) offsets[k] += steps[k];
      }
    });
  }

  template <class Body>
  void for_each(const Body& body) const {
    for_each(0, count_, body);
  }

 private:
  struct Dim {
    std::int64_t size;
    Offsets strides;
  };

  void advance(Offsets& offsets, std::size_t dim, std::int64_t steps) const {
    for (std::size_t k = 0; k < N; ++k) offsets[k] += steps * dims_[dim].strides[k];
  }

  std::size_t rank_ = 1;
  std::int64_t count_ = 1;
  std::array<Dim, kMaxRank> dims_;
};

/// A walk over the first tensor's shape in the order of its memory. The others broadcast to it.
template <std::size_t N>
StridedWalk<N> walk_in_memory_order(const std::array<TensorView, N>& tensors) {
  const TensorView lead = tensors[0];
  Dims order;
  for (std::int64_t dim = 0; dim < lead.rank(); ++dim) {
    order.push_back(dim);
    for (std::int64_t i = dim; i > 0 && lead.stride(order[i - 1]) < lead.stride(dim); --i) {
      std::swap(order[i - 1], order[i]);
    }
  }
  StridedWalk<N> walk;
  for (const std::int64_t dim : order) {
    typename StridedWalk<N>::Offsets strides;
    for (std::size_t k = 0; k < N; ++k) strides[k] = broadcast_stride(tensors[k], dim, lead.rank());
    walk.add_dim(lead.size(dim), strides);
  }
  return walk;
}

}  // namespace opmux::sdk
