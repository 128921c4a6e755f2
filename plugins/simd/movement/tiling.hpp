// Cuts the loops of an op that moves data into two-dim tiles, and shares those out among threads.
#pragma once

#include <algorithm>
#include <array>

#include "simd.hpp"

namespace opmux::simd {

/// Copying this much takes about as long as waking a thread.
inline constexpr int64_t kBytesPerThread = 64 << 10;

/// One dim: its size, and the stride of each of N operands along it.
template <size_t N>
struct TiledLoop {
  int64_t size;
  std::array<int64_t, N> strides;
};

/// Loops in the order of the first operand's memory, outermost first.
template <size_t N>
class TiledLoops {
 public:
  void add(const TiledLoop<N>& loop) {
    if (loop.size == 1) return;
    size_t place = count_++;
    for (; place > 0 && loops_[place - 1].strides[0] < loop.strides[0]; --place) {
      loops_[place] = loops_[place - 1];
    }
    loops_[place] = loop;
  }

  /// Joins neighbours that are one run in every operand.
  void merge() {
    for (size_t place = count_; place-- > 1;) {
      const TiledLoop<N> inner = loops_[place];
      TiledLoop<N>& outer = loops_[place - 1];
      bool is_run = true;
      for (size_t k = 0; k < N; ++k)
        is_run = is_run && outer.strides[k] == inner.size * inner.strides[k];
      if (!is_run) continue;
      outer = {outer.size * inner.size, inner.strides};
      take(place);
    }
  }

  TiledLoop<N> take(size_t place) {
    const TiledLoop<N> taken = loops_[place];
    for (--count_; place < count_; ++place) loops_[place] = loops_[place + 1];
    return taken;
  }
  /// If no loop is left, it returns one of size 1.
  TiledLoop<N> take_innermost() { return count_ == 0 ? TiledLoop<N>{1, {}} : take(count_ - 1); }

  size_t size() const { return count_; }
  const TiledLoop<N>& operator[](size_t place) const { return loops_[place]; }

 private:
  size_t count_ = 0;
  std::array<TiledLoop<N>, kMaxRank> loops_;
};

/// Calls `body(offsets, row count, column count)` for tiles that cover the loops, on the call's
/// threads. An element takes as long as copying `cost` bytes. Rows stay together in bands of
/// `band`.
template <size_t N, class Body>
void for_each_tile(const Call& call, const TiledLoops<N>& outer, const TiledLoop<N>& rows,
                   const TiledLoop<N>& columns, int64_t cost, int64_t band, const Body& body) {
  // Many tiles a thread keep the shares even, and large ones keep the runs in memory long.
  constexpr int64_t kTilesPerThread = 16;
  constexpr int64_t kSmallestTile = 16 << 10;
  constexpr int64_t kLargestTile = 1 << 20;
  // Small elements are cut where that leaves whole vectors and lines.
  constexpr int64_t kLineOfColumns = 128;

  int64_t count = rows.size * columns.size;
  if (outer.size() == 0 && count * cost < 2 * kBytesPerThread) {
    return body(std::array<int64_t, N>{}, rows.size, columns.size);
  }
  // The two last offsets are the tile's first row and column.
  StridedWalk<N + 2> iter;
  const auto add = [&](const TiledLoop<N>& loop, int64_t length, int64_t down, int64_t across) {
    std::array<int64_t, N + 2> strides;
    for (size_t k = 0; k < N; ++k) strides[k] = loop.strides[k] * length;
    strides[N] = down;
    strides[N + 1] = across;
    iter.add_dim((loop.size + length - 1) / length, strides);
  };
  for (size_t place = 0; place < outer.size(); ++place) add(outer[place], 1, 0, 0);
  count *= iter.count();
  const int64_t share = count * cost / (call.threads() == 1 ? 1 : kTilesPerThread * call.threads());
  const int64_t area = std::clamp(share, kSmallestTile, kLargestTile) / cost;
  const int64_t multiple = cost < kLineOfColumns ? kLineOfColumns : 1;
  const int64_t widest =
      std::max<int64_t>(area / std::min(band, rows.size) / multiple, 1) * multiple;
  const int64_t width = columns.size < 2 * widest ? columns.size : widest;
  const int64_t height = std::max<int64_t>(area / width / band, 1) * band;
  add(rows, height, height, 0);
  add(columns, width, 0, width);
  const int64_t grain = std::max<int64_t>(kBytesPerThread / (count / iter.count() * cost), 1);
  call.parallel_for(iter.count(), grain, [&](int64_t begin, int64_t end) {
    iter.for_each(begin, end, [&](const auto& at) {
      std::array<int64_t, N> offsets;
      std::copy_n(at.begin(), N, offsets.begin());
      body(offsets, std::min(height, rows.size - at[N]), std::min(width, columns.size - at[N + 1]));
    });
  });
}

}  // namespace opmux::simd
