// Copies that reorder elements in registers. They know only the size of an element.
#if defined(OPMUX_SIMD_MOVEMENT_SHUFFLES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_MOVEMENT_SHUFFLES
#undef OPMUX_SIMD_MOVEMENT_SHUFFLES
#else
#define OPMUX_SIMD_MOVEMENT_SHUFFLES
#endif

#include <bit>
#include <cstdlib>

#include "movement/movement-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::movement {

/// The fallback, which takes any strides.
template <size_t Size>
HWY_NOINLINE void copy_one_by_one(Block b) {
  constexpr int64_t kStrip = 32;
  // The longer loop goes inside.
  const bool turns = b.columns < 8 && b.rows > b.columns;
  if (turns) {
    std::swap(b.rows, b.columns);
    std::swap(b.to_row, b.to_column);
    std::swap(b.from_row, b.from_column);
  }
  // Where the next row uses the same lines, it must come before they leave the cache.
  const bool shares_lines = b.from_row != 0 && std::abs(b.from_row) < std::abs(b.from_column);
  int64_t strip = shares_lines ? kStrip : b.columns;
  if (turns) strip = 4 * kStrip;
  for (int64_t first = 0; first < b.columns; first += strip) {
    const int64_t count = std::min(strip, b.columns - first);
    for (int64_t row = 0; row < b.rows; ++row) {
      byte* const to = b.to + (row * b.to_row) + (first * b.to_column);
      const byte* const from = b.from + (row * b.from_row) + (first * b.from_column);
      HWY_UNROLL(4)
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(to + (i * b.to_column), from + (i * b.from_column), Size);
      }
    }
  }
}

/// Rows of at least one vector.
template <class T>
HWY_NOINLINE void copy_reversed(const Block b) {
  using D = NarrowTag<T>;
  for (int64_t row = 0; row < b.rows; ++row) {
    T* const to = typed<T>(b.to + (row * b.to_row));
    const T* const from = typed<T>(b.from + (row * b.from_row)) - (kLanesOf<D> - 1);
    for_each_chunk(b.columns, kLanesOf<D>, [&](int64_t at) HWY_ATTR {
      hn::StoreU(hn::Reverse(D(), hn::LoadU(D(), from - at)), D(), to + at);
    });
  }
}

/// Rows of more than one vector. The gap after the last element is not ours to read.
template <class T>
HWY_NOINLINE void copy_every_other(const Block b) {
  using D = NarrowTag<T>;
  const int64_t last = b.columns - 1;
  for (int64_t row = 0; row < b.rows; ++row) {
    T* const to = typed<T>(b.to + (row * b.to_row));
    const T* const from = typed<T>(b.from + (row * b.from_row));
    for_each_chunk(last, kLanesOf<D>, [&](int64_t at) HWY_ATTR {
      const auto lower = hn::LoadU(D(), from + (2 * at));
      const auto upper = hn::LoadU(D(), from + (2 * at) + kLanesOf<D>);
      hn::StoreU(hn::ConcatEven(D(), upper, lower), D(), to + at);
    });
    std::memcpy(to + last, from + (2 * last), sizeof(T));
  }
}

/// Writes 16 / sizeof(T) rows of one vector each. Each 16 bytes of a vector hold a square of their
/// own, since shuffles within those are the cheap ones. `to(i)` is where row i goes, and `from(i)`
/// where column i lies.
template <class D, class To, class From>
HWY_INLINE void transpose_vectors(D d, const To& to, const From& from) {
  using T = hn::TFromD<D>;
  constexpr int64_t kSide = 16 / sizeof(T);
  // A vector type loses its attributes as a template argument.
  hn::Vec<D> rows[kSide];   // NOLINT(modernize-avoid-c-arrays)
  hn::Vec<D> mixed[kSide];  // NOLINT(modernize-avoid-c-arrays)
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kSide; ++i) {
    const auto lower = hn::LoadU(hn::Full128<T>(), typed<T>(from(i)));
    if constexpr (kLanesOf<D> == kSide) {
      rows[i] = lower;
    } else {
      const T* const upper = typed<T>(from(kSide + i));
      rows[i] = hn::Combine(d, hn::LoadU(hn::Full128<T>(), upper), lower);
    }
  }
  // Each round rotates the bits of an element's index in the square by one.
  constexpr int kRounds = std::countr_zero(16 / sizeof(T));
  HWY_UNROLL(4)
  for (int round = 0; round < kRounds; ++round) {
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + (kSide / 2)]);
      mixed[(2 * i) + 1] = hn::InterleaveUpper(d, rows[i], rows[i + (kSide / 2)]);
    }
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kSide; ++i) hn::StoreU(rows[i], d, typed<T>(to(i)));
}

/// Transposes the columns of one vector, for at least 16 / sizeof(T) rows.
template <class D>
HWY_NOINLINE void transpose_strip(byte* to, int64_t to_row, const byte* from, int64_t from_column,
                                  int64_t rows) {
  constexpr int64_t kItem = sizeof(hn::TFromD<D>);
  constexpr int64_t kSide = 16 / kItem;
  for (int64_t next = 0; next < rows; next += kSide) {
    const int64_t row = std::min(next, rows - kSide);
    transpose_vectors(
        D(), [&](int64_t i) HWY_ATTR { return to + ((row + i) * to_row); },
        [&](int64_t i) HWY_ATTR { return from + (row * kItem) + (i * from_column); });
  }
}

/// As many planes as have 16 bytes in one element of each.
template <class T>
using PlaneGroup = std::array<byte*, 16 / sizeof(T)>;

/// Moves element i of each plane to row i of `matrix`, or back. A plane has at least 32 bytes.
template <class T, bool Interleaves>
HWY_NOINLINE void transpose_planes(byte* matrix, int64_t pitch, const PlaneGroup<T> planes,
                                   int64_t count) {
  using D = std::conditional_t<Interleaves, hn::Full128<T>, NarrowTag<T>>;
  for (int64_t next = 0; next < count; next += kLanesOf<D>) {
    const int64_t at = std::min(next, count - kLanesOf<D>);
    const auto row = [&](int64_t i) HWY_ATTR { return matrix + ((at + i) * pitch); };
    const auto plane = [&](int64_t k) HWY_ATTR {
      return planes[static_cast<size_t>(k)] + (at * int64_t{sizeof(T)});
    };
    if constexpr (Interleaves) {
      transpose_vectors(D(), row, plane);
    } else {
      transpose_vectors(D(), plane, row);
    }
  }
}

/// A transposition, in tiles that fit the first-level cache.
class Transposer {
 public:
  using Strip = void (*)(byte*, int64_t, const byte*, int64_t, int64_t);

  /// The block has at least `lanes` columns, and at least 16 bytes in each.
  Transposer(const Block& block, Strip strip, int64_t lanes)
      : b_(block),
        strip_(strip),
        lanes_(lanes),
        fewest_rows_(16 / block.item),
        width_(block.item == 1 ? 128 : kTileRowBytes / block.item),
        streams_(block.whole_size >= kStreamingBytes && block.to_row % kCacheLine == 0 &&
                 distance_to_line(block.to) == kCacheLine && block.columns >= width_ &&
                 block.rows * block.columns >= kTileRows * width_) {}

  void run() const {
    Tile tile = tile_at(0, 0);
    for (int64_t row = 0, column = 0; row < b_.rows;) {
      column += width_;
      if (column >= b_.columns) {
        column = 0;
        row += kTileRows;
      }
      const Tile next = row < b_.rows ? tile_at(row, column) : tile;
      transpose(tile, next);
      tile = next;
    }
    if (streams_) hwy::FlushStream();
  }

 private:
  static constexpr int64_t kTileRows = 64;
  static constexpr int64_t kTileRowBytes = 256;
  static constexpr int64_t kBufferPitch = kTileRowBytes + kCacheLine;

  struct Tile {
    byte* to;
    const byte* from;
    int64_t rows;
    int64_t columns;
  };

  /// A tile at the edge that would be smaller than a vector starts earlier, and overlaps its
  /// neighbour.
  Tile tile_at(int64_t row, int64_t column) const {
    row = std::min(row, b_.rows - fewest_rows_);
    column = std::min(column, b_.columns - lanes_);
    return {b_.to + (row * b_.to_row) + (column * b_.item),
            b_.from + (row * b_.item) + (column * b_.from_column),
            std::min(kTileRows, b_.rows - row), std::min(width_, b_.columns - column)};
  }

  void transpose(const Tile& tile, const Tile& next) const {
    // Rows that are a large power of two apart all fall in a few sets of the cache, and would evict
    // each other half written.
    const bool buffers = streams_ || b_.to_row % 1024 == 0;
    // The runs are too short and too many for the processor's own prefetching.
    const bool prefetches = b_.whole_size >= 1 << 20;
    alignas(kCacheLine) std::array<byte, kTileRows * kBufferPitch> buffer;
    byte* const to = buffers ? buffer.data() : tile.to;
    const Tile& written = buffers ? tile : next;
    int64_t fetched = streams_ ? written.rows : 0;
    for (int64_t done = 0; done < tile.columns; done += lanes_) {
      if (prefetches) {
        for (int64_t i = done; i < std::min(done + lanes_, next.columns); ++i) {
          prefetch_lines(next.from + (i * b_.from_column), next.rows * b_.item);
        }
        for (; fetched < written.rows && fetched * tile.columns < (done + lanes_) * written.rows;
             ++fetched) {
          prefetch_lines(written.to + (fetched * b_.to_row), written.columns * b_.item);
        }
      }
      const int64_t column = std::min(done, tile.columns - lanes_);
      strip_(to + (column * b_.item), buffers ? kBufferPitch : b_.to_row,
             tile.from + (column * b_.from_column), b_.from_column, tile.rows);
    }
    for (int64_t row = 0; buffers && row < tile.rows; ++row) {
      byte* const run = tile.to + (row * b_.to_row);
      streams_ ? copy_bytes<true>(run, to + (row * kBufferPitch), tile.columns * b_.item)
               : copy_bytes(run, to + (row * kBufferPitch), tile.columns * b_.item);
    }
  }

  Block b_;
  Strip strip_;
  int64_t lanes_;
  int64_t fewest_rows_;
  int64_t width_;
  bool streams_;
};

/// Moves at least one vector a plane, into `interleaved` or out of it.
template <class T, size_t Ways, bool Interleaves>
HWY_NOINLINE void interleave_vectors(T* interleaved, const Planes planes, int64_t count) {
  using D = NarrowTag<T>;
  for (int64_t next = 0; next < count; next += kLanesOf<D>) {
    const int64_t at = std::min(next, count - kLanesOf<D>);
    T* const mixed = interleaved + (at * int64_t{Ways});
    hn::Vec<D> v[Ways];  // NOLINT(modernize-avoid-c-arrays): as in transpose_vectors
    if constexpr (Interleaves) {
      HWY_UNROLL(4)
      for (size_t k = 0; k < Ways; ++k) v[k] = hn::LoadU(D(), typed<T>(planes[k]) + at);
      if constexpr (Ways == 2) hn::StoreInterleaved2(v[0], v[1], D(), mixed);
      if constexpr (Ways == 3) hn::StoreInterleaved3(v[0], v[1], v[2], D(), mixed);
      if constexpr (Ways == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], D(), mixed);
    } else {
      if constexpr (Ways == 2) hn::LoadInterleaved2(D(), mixed, v[0], v[1]);
      if constexpr (Ways == 3) hn::LoadInterleaved3(D(), mixed, v[0], v[1], v[2]);
      if constexpr (Ways == 4) hn::LoadInterleaved4(D(), mixed, v[0], v[1], v[2], v[3]);
      HWY_UNROLL(4)
      for (size_t k = 0; k < Ways; ++k) hn::StoreU(v[k], D(), typed<T>(planes[k]) + at);
    }
  }
}

template <size_t Size, bool Interleaves>
void interleave_or_split(byte* interleaved, const Planes& planes, int64_t ways, int64_t count) {
  if constexpr (Size <= 8) {
    using T = hwy::UnsignedFromSize<Size>;
    if (count >= kLanesOf<NarrowTag<T>>) {
      if (ways == 2)
        return interleave_vectors<T, 2, Interleaves>(typed<T>(interleaved), planes, count);
      if (ways == 3)
        return interleave_vectors<T, 3, Interleaves>(typed<T>(interleaved), planes, count);
      return interleave_vectors<T, 4, Interleaves>(typed<T>(interleaved), planes, count);
    }
  }
  for (int64_t at = 0; at < count * int64_t{Size}; at += int64_t{Size}) {
    for (byte* const plane : List<byte*>(planes.data(), ways)) {
      std::memcpy(Interleaves ? interleaved : plane + at, Interleaves ? plane + at : interleaved,
                  Size);
      interleaved += Size;
    }
  }
}

/// For a block whose rows are contiguous in `to`, and whose columns are contiguous in `from`. If it
/// is too small for vectors, this does nothing and returns false.
template <class T>
bool transpose(const Block& b) {
  const auto planes_at = [](const byte* first, int64_t ways, int64_t stride) {
    Planes planes{};
    for (int64_t k = 0; k < ways; ++k) {
      planes[static_cast<size_t>(k)] = const_cast<byte*>(first) + (k * stride);
    }
    return planes;
  };
  if (can_interleave(b.columns, b.item) && b.to_row == b.columns * b.item) {
    interleave(b.to, planes_at(b.from, b.columns, b.from_column), b.columns, b.rows, b.item);
    return true;
  }
  if (can_interleave(b.rows, b.item) && b.from_column == b.rows * b.item) {
    deinterleave(b.from, planes_at(b.to, b.rows, b.to_row), b.rows, b.columns, b.item);
    return true;
  }
  using Wide = NarrowTag<T>;
  using Square = hn::Full128<T>;
  if (b.rows < kLanesOf<Square> || b.columns < kLanesOf<Square>) return false;
  const bool wide = b.columns >= kLanesOf<Wide>;
  Transposer(b, wide ? transpose_strip<Wide> : transpose_strip<Square>,
             wide ? kLanesOf<Wide> : kLanesOf<Square>)
      .run();
  return true;
}

/// For a block whose rows are strided in `to`, in `from` or in both.
template <size_t Size>
void copy_shuffled(const Block& b) {
  if constexpr (Size <= 8) {
    using T = hwy::UnsignedFromSize<Size>;
    if (b.to_column == b.item) {
      if (b.from_row == b.item && b.rows > 1 && transpose<T>(b)) return;
      const bool is_long = b.columns > kLanesOf<NarrowTag<T>>;
      if (is_long && b.from_column == -b.item) return copy_reversed<T>(b);
      if (is_long && b.from_column == 2 * b.item) return copy_every_other<T>(b);
    }
  }
  copy_one_by_one<Size>(b);
}

}  // namespace opmux::simd::HWY_NAMESPACE::movement
HWY_AFTER_NAMESPACE();

#endif
