// The one loop under every elementwise, copying and indexing kernel.
#pragma once

#include "launch.hpp"
#include "loops/strided_iterator.hpp"

namespace opmux::cuda::loops {

/// The first N offsets, at one position of an iterator.
template <size_t N>
using OffsetsAt = std::array<int64_t, N>;

template <size_t N>
OPMUX_DEVICE OffsetsAt<N> offsets_at(const OffsetCalculator& calculator, std::uint32_t position) {
  OffsetsAt<N> at;
  const auto advance = [&](const OffsetCalculator::Dim& dim, std::uint32_t index) {
#pragma unroll
    for (size_t k = 0; k < N; ++k) at[k] += int64_t{index} * dim.strides[k];
  };
#pragma unroll
  for (size_t k = 0; k < N; ++k) at[k] = calculator.starts[k];
#pragma unroll 1
  for (std::uint32_t d = 0; d < calculator.outermost; ++d) {
    const OffsetCalculator::Dim& dim = calculator.dims[d];
    const auto high = static_cast<std::uint32_t>((std::uint64_t{position} * dim.multiplier) >> 32U);
    const std::uint32_t rest = (high + position) >> dim.shift;
    advance(dim, position - (rest * dim.size));
    position = rest;
  }
  advance(calculator.dims[calculator.outermost], position);
  return at;
}

template <size_t N, class Body>
struct StridedLoop {
  OffsetCalculator calculator;
  Body body;

  OPMUX_DEVICE void operator()(Thread thread) const {
    const auto grid_stride = static_cast<std::uint32_t>(thread.count);
#pragma unroll 1
    for (auto i = static_cast<std::uint32_t>(thread.index); i < calculator.count;
         i += grid_stride) {
      body(offsets_at<N>(calculator, i));
    }
  }
};

/// Queues `body(OffsetsAt<N>)` for each position of the iterator, in no order.
template <size_t N, class Body>
void for_each_position(const Queue& queue, const StridedIterator& iter, const Body& body) {
  static_assert(N <= kMaxOffsets);
  const LaunchSplitter launches(iter);
  for (int64_t i = 0; i < launches.count(); ++i) {
    const StridedLoop<N, Body> loop{launches[i], body};
    launch(queue, grid_for(queue, loop.calculator.count), loop);
  }
}

/// Queues `body({i})` for each i in [0, count).
template <class Body>
void for_each_index(const Queue& queue, int64_t count, const Body& body) {
  StridedIterator iter;
  iter.add_dim(count, {1});
  for_each_position<1>(queue, iter, body);
}

}  // namespace opmux::cuda::loops
