// Sorts the columns of a table side by side, one in each lane of a vector, with a bitonic network.
// The network needs no shuffle, and no branch depends on the data.
#if defined(OPMUX_SIMD_SORTING_NETWORK) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_SORTING_NETWORK
#undef OPMUX_SIMD_SORTING_NETWORK
#else
#define OPMUX_SIMD_SORTING_NETWORK
#endif

#include <algorithm>
#include <array>

#include "common/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// No wider, so that a table of a thousand rows fits the first-level cache.
using NetworkTag = hn::CappedTag<std::uint32_t, 8>;
inline constexpr auto kNetworkColumns = static_cast<int64_t>(hn::MaxLanes(NetworkTag()));

/// Transposes the square tiles that hold the first `rows` rows, so that each column can be read
/// and written by vectors.
inline HWY_NOINLINE void transpose_tiles(std::uint32_t* table, int64_t rows) {
  const NetworkTag d;
  constexpr size_t kSide = kNetworkColumns;
  for (int64_t first = 0; first < rows; first += kNetworkColumns, table += kSide * kSide) {
    std::array<hn::Vec<NetworkTag>, kSide> tile;
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSide; ++i) tile[i] = hn::Load(d, table + (i * kSide));
    HWY_UNROLL(3)
    for (size_t round = 1; round < kSide; round *= 2) {
      const auto before = tile;
      HWY_UNROLL(4)
      for (size_t i = 0; i < kSide / 2; ++i) {
        tile[2 * i] = hn::InterleaveWholeLower(d, before[i], before[i + (kSide / 2)]);
        tile[(2 * i) + 1] = hn::InterleaveWholeUpper(d, before[i], before[i + (kSide / 2)]);
      }
    }
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSide; ++i) hn::Store(tile[i], d, table + (i * kSide));
  }
}

/// Where a row's entry is while the tiles are transposed, counted from its column's first.
constexpr int64_t offset_in_tiles(int64_t row) {
  return ((row & -kNetworkColumns) * kNetworkColumns) + (row & (kNetworkColumns - 1));
}

/// What is done to eight rows while they are in registers.
enum class NetworkStage : std::uint8_t {
  Sort,
  /// The first three stages of merging two sorted halves of a block.
  Merge,
  /// The next stages: each splits bitonic blocks into a lower and an upper half.
  SplitThrice,
  SplitTwice,
  SplitOnce,
};

/// Does `Stage` to each block of `size` rows that starts before the row `end`.
template <NetworkStage Stage>
HWY_NOINLINE void network_pass(std::uint32_t* table, int64_t size, int64_t end) {
  const NetworkTag d;
  using V = hn::Vec<NetworkTag>;
  const auto order = [](V& low, V& high) HWY_ATTR {
    const V least = hn::Min(low, high);
    high = hn::Max(low, high);
    low = least;
  };
  const auto order_pairs = [&](V& a, V& b, V& c, V& e) HWY_ATTR {
    order(a, b);
    order(c, e);
  };
  const int64_t eighth = size / 8 * kNetworkColumns;
  for (int64_t start = 0; start < end; start += size, table += 8 * eighth) {
    for (int64_t i = 0; i < eighth; i += kNetworkColumns) {
      std::uint32_t* const lower = table + i;
      // A merge pairs each row with its mirror image.
      std::uint32_t* const upper =
          table + (4 * eighth) + (Stage == NetworkStage::Merge ? eighth - kNetworkColumns - i : i);
      V v0 = hn::Load(d, lower);
      V v1 = hn::Load(d, lower + eighth);
      V v2 = hn::Load(d, lower + (2 * eighth));
      V v3 = hn::Load(d, lower + (3 * eighth));
      V v4 = hn::Load(d, upper);
      V v5 = hn::Load(d, upper + eighth);
      V v6 = hn::Load(d, upper + (2 * eighth));
      V v7 = hn::Load(d, upper + (3 * eighth));
      if constexpr (Stage == NetworkStage::Sort) {
        order_pairs(v0, v1, v2, v3);
        order_pairs(v4, v5, v6, v7);
        order_pairs(v0, v2, v1, v3);
        order_pairs(v4, v6, v5, v7);
        order_pairs(v1, v2, v5, v6);
      }
      if constexpr (Stage == NetworkStage::Sort || Stage == NetworkStage::Merge) {
        order_pairs(v0, v7, v1, v6);
        order_pairs(v2, v5, v3, v4);
      } else if constexpr (Stage == NetworkStage::SplitThrice) {
        order_pairs(v0, v4, v1, v5);
        order_pairs(v2, v6, v3, v7);
      }
      if constexpr (Stage != NetworkStage::SplitOnce) {
        order_pairs(v0, v2, v1, v3);
        order_pairs(v4, v6, v5, v7);
      }
      order_pairs(v0, v1, v2, v3);
      order_pairs(v4, v5, v6, v7);
      hn::Store(v0, d, lower);
      hn::Store(v1, d, lower + eighth);
      hn::Store(v2, d, lower + (2 * eighth));
      hn::Store(v3, d, lower + (3 * eighth));
      hn::Store(v4, d, upper);
      hn::Store(v5, d, upper + eighth);
      hn::Store(v6, d, upper + (2 * eighth));
      hn::Store(v7, d, upper + (3 * eighth));
    }
  }
}

/// Merges the sorted halves of each block of `size` rows.
inline void merge_halves(std::uint32_t* table, int64_t size, int64_t rows) {
  network_pass<NetworkStage::Merge>(table, size, rows - (size / 2));
  for (size /= 8; size >= 8; size /= 8) network_pass<NetworkStage::SplitThrice>(table, size, rows);
  if (size == 4) network_pass<NetworkStage::SplitTwice>(table, 8, rows);
  if (size == 2) network_pass<NetworkStage::SplitOnce>(table, 8, rows);
}

/// The table is aligned, and is padded with the largest value to a power of two of 8 or more rows.
inline void sort_columns(std::uint32_t* table, int64_t rows) {
  // Parts of this many rows are finished while they are in the cache.
  constexpr int64_t kPart = 512;
  for (int64_t first = 0; first < rows; first += kPart) {
    std::uint32_t* const part = table + (first * kNetworkColumns);
    const int64_t used = std::min(kPart, rows - first);
    network_pass<NetworkStage::Sort>(part, 8, used);
    for (int64_t half = 8; half < used; half *= 2) merge_halves(part, 2 * half, used);
  }
  for (int64_t half = kPart; half < rows; half *= 2) merge_halves(table, 2 * half, rows);
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
