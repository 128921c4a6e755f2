// Copies between tensors whose innermost dims differ. A block passes a square tile through shared
// memory, so that both its reads and its writes are of neighbouring elements.
#pragma once

#include "loops/strided_loop.hpp"
#include "thread_groups/thread_group.hpp"

namespace opmux::cuda::loops {

/// The target's elements are neighbours along a row, and the source's along a column.
struct TransposeTiles {
  static constexpr int kSide = 64;
  static constexpr int kLinesAtOnce = kBlockThreads / kSide;
  static constexpr int kPerThread = kSide / kLinesAtOnce;
  /// The padding keeps the elements of a column in different banks.
  using Tile = std::array<std::array<std::uint32_t, kSide + 1>, kSide>;

  /// For each tile: the byte offsets into the target and the source, its first row and its first
  /// column.
  OffsetCalculator tiles;
  std::byte* to;
  std::byte* from;
  int64_t item;
  int64_t rows;
  int64_t columns;
  int64_t to_row_stride;  ///< in bytes, as is the next
  int64_t from_column_stride;

  OPMUX_DEVICE void operator()(const thread_groups::ThreadGroup& group) const {
    const OffsetsAt<4> at = offsets_at<4>(tiles, static_cast<std::uint32_t>(group.index()));
    thread_groups::SharedMemory<Tile> tile;
    if (item == 4) return move<std::uint32_t>(group, at, *tile);
    if (item == 2) return move<std::uint16_t>(group, at, *tile);
    move<std::uint8_t>(group, at, *tile);
  }

  template <class T>
  OPMUX_DEVICE void move(const thread_groups::ThreadGroup& group, const OffsetsAt<4>& at,
                         Tile& tile) const {
    const auto exists = [&](int row, int column) {
      return at[2] + row < rows && at[3] + column < columns;
    };
    group.for_each_thread_then_sync([&](int thread) {
      const int row = thread % kSide;
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        const int column = (thread / kSide) + (i * kLinesAtOnce);
        tile[row][column] =
            exists(row, column)
                ? reinterpret_cast<const T*>(from + at[1] + (column * from_column_stride))[row]
                : T{0};
      }
    });
    group.for_each_thread([&](int thread) {
      const int column = thread % kSide;
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        const int row = (thread / kSide) + (i * kLinesAtOnce);
        if (exists(row, column)) {
          reinterpret_cast<T*>(to + at[0] + (row * to_row_stride))[column] =
              static_cast<T>(tile[row][column]);
        }
      }
    });
  }
};

/// `iter` is over `to` and `from`, which have one dtype. Returns false, and queues nothing, if the
/// copy is no transpose or would leave its tiles nearly empty.
inline bool try_tiled_transpose(const Queue& queue, const StridedIterator& iter, TensorView to,
                                TensorView from) {
  constexpr int64_t kSide = TransposeTiles::kSide;
  constexpr int64_t kShortest = 16;
  const int64_t item = item_size(to.dtype());
  const std::vector<StridedIterator::Dim>& dims = iter.dims();
  const StridedIterator::Dim& across = dims[0];
  const auto down = std::ranges::find_if(dims, [&](const StridedIterator::Dim& dim) {
    return dim.strides[1] == item && dim.size >= kShortest;
  });
  if (item > 4 || across.strides[0] != item || across.size < kShortest ||
      across.strides[1] <= item || down == dims.end())
    return false;

  StridedIterator tiles;
  tiles.add_dim(thread_groups::ceil_div(across.size, kSide),
                {kSide * item, kSide * across.strides[1], 0, kSide});
  tiles.add_dim(thread_groups::ceil_div(down->size, kSide),
                {kSide * down->strides[0], kSide * item, kSide, 0});
  for (const StridedIterator::Dim& dim : dims) {
    if (&dim != &across && &dim != &*down) tiles.add_dim(dim.size, dim.strides);
  }
  const LaunchSplitter launches(tiles);
  for (int64_t i = 0; i < launches.count(); ++i) {
    const TransposeTiles kernel{
        launches[i], to.data<std::byte>(), from.data<std::byte>(), item,
        down->size,  across.size,          down->strides[0],       across.strides[1]};
    thread_groups::launch_groups(queue, {kernel.tiles.count, kBlockThreads}, kernel, 1);
  }
  return true;
}

}  // namespace opmux::cuda::loops
