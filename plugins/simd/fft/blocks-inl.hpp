// Moves signals between tensors and blocks.
#if defined(OPMUX_SIMD_FFT_BLOCKS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_FFT_BLOCKS
#undef OPMUX_SIMD_FFT_BLOCKS
#else
#define OPMUX_SIMD_FFT_BLOCKS
#endif

#include <algorithm>
#include <array>

#include "fft/points-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::fft {

/// How many numbers fit in 16 bytes. Shuffles are cheapest within such a part of a vector.
template <class T>
inline constexpr int64_t kSide = 16 / sizeof(T);

// A vector type loses its attributes as a template argument.
template <class T>
using Square = hn::Vec<Tag<T>>[kSide<T>];  // NOLINT(modernize-avoid-c-arrays)

/// Transposes each 16-byte part of the vectors on its own.
template <class T>
HWY_INLINE void transpose_parts(Square<T>& v) {
  const Tag<T> d;
  const auto interleave = [&](size_t a, size_t b) HWY_ATTR {
    const auto lower = hn::InterleaveLower(d, v[a], v[b]);
    v[b] = hn::InterleaveUpper(d, v[a], v[b]);
    v[a] = lower;
  };
  if constexpr (kSide<T> == 2) {
    interleave(0, 1);
  } else {
    interleave(0, 2);
    interleave(1, 3);
    interleave(0, 1);
    interleave(2, 3);
  }
}

/// Reads kSide numbers from each of kLanes rows. Vector i gets the i-th number of every row.
template <class T>
HWY_INLINE void load_columns(Square<T>& columns, const T* from, int64_t pitch) {
  const hn::Full128<T> part;
  HWY_UNROLL(4)
  for (int64_t i = 0; i < kSide<T>; ++i) {
    const auto lower = hn::LoadU(part, from + (i * pitch));
    if constexpr (kLanes<T> == kSide<T>) {
      columns[i] = lower;
    } else {
      columns[i] = hn::Combine(Tag<T>(), hn::LoadU(part, from + ((kSide<T> + i) * pitch)), lower);
    }
  }
  transpose_parts<T>(columns);
}

template <class T>
HWY_INLINE void store_columns(Square<T>& columns, T* to, int64_t pitch) {
  const hn::Full128<T> part;
  transpose_parts<T>(columns);
  HWY_UNROLL(4)
  for (int64_t i = 0; i < kSide<T>; ++i) {
    hn::StoreU(hn::ResizeBitCast(part, columns[i]), part, to + (i * pitch));
    if constexpr (kLanes<T> != kSide<T>)
      hn::StoreU(hn::UpperHalf(part, columns[i]), part, to + ((kSide<T> + i) * pitch));
  }
}

/// `count` signals in a tensor. Both distances are in its elements.
template <class T>
struct Run {
  T* first;
  int64_t count;
  int64_t stride;
  int64_t pitch;
};

/// Consecutive blocks, each of which has `size` numbers.
template <class T>
struct Blocks {
  T* data;
  int64_t size;

  /// The block that holds a signal, at that signal's lane.
  T* of_signal(int64_t signal) const {
    return data + (signal / kLanes<T> * size) + (signal % kLanes<T>);
  }
};

/// How many blocks to move at once where signals are strided, so that each visit to a page of the
/// tensor reads several cache lines. The blocks must still fit in the second-level cache.
constexpr int64_t blocks_per_strided_group(int64_t points) {
  return std::clamp<int64_t>(4096 / points, 1, 4);
}

/// Says which vector of a block holds each number of a signal. So the reordering that a transform
/// needs, and the packing of real signals, cost no pass of their own.
template <class T>
class BlockLayout {
 public:
  /// For signals of `elements` elements of `parts` numbers each. `vector_of(i)` says where the
  /// i-th number is: at twice its point's position, plus 1 for the imaginary part.
  template <class VectorOf>
  BlockLayout(int64_t elements, int64_t parts, const VectorOf& vector_of)
      : parts_(parts), offsets_(static_cast<size_t>(elements * parts)) {
    for (size_t i = 0; i < offsets_.size(); ++i)
      offsets_[i] = vector_of(static_cast<int64_t>(i)) * kLanes<T>;
  }

  /// The lanes past the last signal get zeros.
  HWY_NOINLINE void gather(Blocks<T> blocks, Run<T> from) const {
    int64_t done = from.count - (from.count % kLanes<T>);
    if (is_transposable(from)) {
      for (int64_t signal = 0; signal < done; signal += kLanes<T>)
        gather_transposed(blocks.of_signal(signal), start_of(from, signal), from.pitch * parts_);
    } else if (from.pitch == 1) {
      gather_adjacent(blocks, from, done);
    } else {
      done = 0;
    }
    if (from.count % kLanes<T> != 0)
      std::fill_n(blocks.of_signal(from.count - (from.count % kLanes<T>)), blocks.size, T{0});
    for (; done < from.count; ++done) {
      T* const lane = blocks.of_signal(done);
      for_each_number(from, done,
                      [lane](int64_t offset, const T& number) { lane[offset] = number; });
    }
  }

  HWY_NOINLINE void scatter(Blocks<T> blocks, Run<T> to, T scale) const {
    int64_t done = to.count - (to.count % kLanes<T>);
    if (is_transposable(to)) {
      for (int64_t signal = 0; signal < done; signal += kLanes<T>)
        scatter_transposed(blocks.of_signal(signal), start_of(to, signal), to.pitch * parts_,
                           scale);
    } else if (to.pitch == 1 && parts_ == 2) {
      scatter_adjacent(blocks, to, done, scale);
    } else {
      done = 0;
    }
    for (; done < to.count; ++done) {
      const T* const lane = blocks.of_signal(done);
      for_each_number(to, done, [=](int64_t offset, T& number) { number = lane[offset] * scale; });
    }
  }

  int64_t parts() const { return parts_; }

 private:
  bool is_transposable(Run<T> run) const {
    return run.stride == 1 && std::ssize(offsets_) >= kSide<T>;
  }

  T* start_of(Run<T> run, int64_t signal) const {
    return run.first + (signal * run.pitch * parts_);
  }

  template <class Body>
  HWY_INLINE void for_each_number(Run<T> run, int64_t signal, const Body& body) const {
    T* element = start_of(run, signal);
    const bool is_complex = parts_ == 2;
    const int64_t stride = run.stride * parts_;
    for (auto offset = offsets_.begin(), end = offsets_.end(); offset != end; element += stride) {
      body(*offset++, element[0]);
      if (is_complex) body(*offset++, element[1]);
    }
  }

  /// Calls `body(index, offsets)` for each kSide numbers. The last ones overlap those before.
  template <class Body>
  HWY_INLINE void for_each_square(const Body& body) const {
    const int64_t* const offsets = offsets_.data();
    const int64_t last = std::ssize(offsets_) - kSide<T>;
    for (int64_t next = 0; next < last + kSide<T>; next += kSide<T>) {
      const int64_t index = std::min(next, last);
      body(index, offsets + index);
    }
  }

  HWY_FLATTEN void gather_transposed(T* block, const T* from, int64_t pitch) const {
    for_each_square([&](int64_t index, const int64_t* offsets) HWY_ATTR {
      Square<T> columns;
      load_columns(columns, from + index, pitch);
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kSide<T>; ++i) hn::Store(columns[i], Tag<T>(), block + offsets[i]);
    });
  }

  HWY_FLATTEN void scatter_transposed(const T* block, T* to, int64_t pitch, T scale) const {
    const Tag<T> d;
    for_each_square([&](int64_t index, const int64_t* offsets) HWY_ATTR {
      Square<T> columns;
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kSide<T>; ++i)
        columns[i] = hn::Mul(hn::Load(d, block + offsets[i]), hn::Set(d, scale));
      store_columns(columns, to + index, pitch);
    });
  }

  /// Calls `body(block, offsets, numbers)` for each element of each kLanes of the first `count`
  /// signals. The blocks are the inner loop, since their elements are neighbours in memory.
  template <int64_t Parts, class Body>
  HWY_INLINE void for_each_adjacent(Blocks<T> blocks, Run<T> run, int64_t count,
                                    const Body& body) const {
    const int64_t* const end = offsets_.data() + offsets_.size();
    T* element = run.first;
    for (const int64_t* offsets = offsets_.data(); offsets < end;
         offsets += Parts, element += run.stride * Parts) {
      T* block = blocks.data;
      for (int64_t signal = 0; signal < count; signal += kLanes<T>, block += blocks.size)
        body(block, offsets, element + (signal * Parts));
    }
  }

  HWY_FLATTEN void gather_adjacent(Blocks<T> blocks, Run<T> from, int64_t count) const {
    const Tag<T> d;
    if (parts_ == 1) {
      return for_each_adjacent<1>(blocks, from, count,
                                  [&](T* block, const int64_t* offsets, const T* numbers) HWY_ATTR {
                                    hn::Store(hn::LoadU(d, numbers), d, block + offsets[0]);
                                  });
    }
    for_each_adjacent<2>(blocks, from, count,
                         [&](T* block, const int64_t* offsets, const T* numbers) HWY_ATTR {
                           const auto point = load_complex(d, numbers);
                           hn::Store(point.re, d, block + offsets[0]);
                           hn::Store(point.im, d, block + offsets[1]);
                         });
  }

  HWY_FLATTEN void scatter_adjacent(Blocks<T> blocks, Run<T> to, int64_t count, T scale) const {
    const Tag<T> d;
    for_each_adjacent<2>(blocks, to, count,
                         [&](const T* block, const int64_t* offsets, T* numbers) HWY_ATTR {
                           const Point<Tag<T>> point{hn::Load(d, block + offsets[0]),
                                                     hn::Load(d, block + offsets[1])};
                           store_complex(scaled(point, hn::Set(d, scale)), numbers);
                         });
  }

  int64_t parts_;
  std::vector<int64_t> offsets_;
};

}  // namespace opmux::simd::HWY_NAMESPACE::fft
HWY_AFTER_NAMESPACE();

#endif
