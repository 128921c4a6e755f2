// Copies between strided tiles and the buffers that stand in for them.
#if defined(OPMUX_SIMD_ELEMENTWISE_PLANE_COPY) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_ELEMENTWISE_PLANE_COPY
#undef OPMUX_SIMD_ELEMENTWISE_PLANE_COPY
#else
#define OPMUX_SIMD_ELEMENTWISE_PLANE_COPY
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "elementwise/driver-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// Rows of elements in memory. All is in bytes.
struct BytePlane {
  std::uint8_t* data;
  int64_t item;
  int64_t stride;  ///< within a row
  int64_t pitch;   ///< between rows

  HWY_INLINE std::uint8_t* at(int64_t row, int64_t column) const {
    return data + (row * pitch) + (column * stride);
  }
  HWY_INLINE BytePlane from(int64_t row, int64_t column) const {
    return {at(row, column), item, stride, pitch};
  }
};

template <class T>
HWY_INLINE ByteVector repeated_word(const std::uint8_t* from) {
  T word;
  std::memcpy(&word, from, sizeof(T));
  return hn::BitCast(ByteTag(), hn::Set(hn::ScalableTag<T>(), word));
}

/// Writes whole vectors, and so may write more than `bytes`.
template <class T>
HWY_INLINE void repeat_word(std::uint8_t* to, const std::uint8_t* from, int64_t bytes) {
  const ByteVector repeated = repeated_word<T>(from);
  for (int64_t done = 0; done < bytes; done += kBytesPerVector)
    hn::StoreU(repeated, ByteTag(), to + done);
}

template <class T>
HWY_NOINLINE void copy_words(BytePlane to, BytePlane from, int64_t rows, int64_t length) {
  if (length < 8 && rows > length) {
    std::swap(to.stride, to.pitch);
    std::swap(from.stride, from.pitch);
    std::swap(rows, length);
  }
  for (int64_t row = 0; row < rows; ++row) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < length; ++i) std::memcpy(to.at(row, i), from.at(row, i), sizeof(T));
  }
}

/// The last word is copied by itself, since the odd one after it may not exist.
template <class T>
HWY_INLINE void copy_even_words(std::uint8_t* to, const std::uint8_t* from, int64_t count) {
  const hn::Full128<T> d;
  const hn::Full128<std::uint8_t> d_bytes;
  const int64_t last = (count - 1) * int64_t{sizeof(T)};
  for (int64_t done = 0; done < last; done += 16) {
    const int64_t at = std::min(done, last - 16);
    const auto low = hn::BitCast(d, hn::LoadU(d_bytes, from + (2 * at)));
    const auto high = hn::BitCast(d, hn::LoadU(d_bytes, from + (2 * at) + 16));
    hn::StoreU(hn::BitCast(d_bytes, hn::ConcatEven(d, high, low)), d_bytes, to + at);
  }
  std::memcpy(to + last, from + (2 * last), sizeof(T));
}

/// A square of 16 bytes a side, whose columns are contiguous in `from` and rows in `to`.
template <class T>
HWY_INLINE void transpose_words(const BytePlane& to, const BytePlane& from) {
  const hn::Full128<T> d;
  const hn::Full128<std::uint8_t> d_bytes;
  constexpr size_t kSide = 16 / sizeof(T);
  std::array<hn::Vec<decltype(d)>, kSide> lines;
  HWY_UNROLL(16)
  for (size_t i = 0; i < kSide; ++i)
    lines[i] = hn::BitCast(d, hn::LoadU(d_bytes, from.at(0, static_cast<int64_t>(i))));
  // Each perfect shuffle moves one bit of an element's row number into its column number.
  HWY_UNROLL(4)
  for (size_t moved = 1; moved < kSide; moved *= 2) {
    const auto before = lines;
    HWY_UNROLL(8)
    for (size_t i = 0; i < kSide / 2; ++i) {
      lines[2 * i] = hn::InterleaveLower(d, before[i], before[i + (kSide / 2)]);
      lines[(2 * i) + 1] = hn::InterleaveUpper(d, before[i], before[i + (kSide / 2)]);
    }
  }
  HWY_UNROLL(16)
  for (size_t i = 0; i < kSide; ++i)
    hn::StoreU(hn::BitCast(d_bytes, lines[i]), d_bytes, to.at(static_cast<int64_t>(i), 0));
}

template <class T>
HWY_NOINLINE void copy_plane_of(BytePlane to, BytePlane from, int64_t rows, int64_t length) {
  constexpr int64_t kItem = sizeof(T);
  constexpr int64_t kSide = 16 / kItem;
  constexpr int64_t kAhead = 16;
  if (from.stride == 0) {
    for (int64_t row = 0; row < rows; ++row)
      repeat_word<T>(to.at(row, 0), from.at(row, 0), length * kItem);
  } else if (from.stride == kItem && to.stride == kItem && length >= 8) {
    for (int64_t row = 0; row < rows; ++row)
      std::memcpy(to.at(row, 0), from.at(row, 0), static_cast<size_t>(length * kItem));
  } else if (from.stride == 2 * kItem && to.stride == kItem && length > 2 * kSide) {
    for (int64_t row = 0; row < rows; ++row)
      copy_even_words<T>(to.at(row, 0), from.at(row, 0), length);
  } else if (from.pitch == kItem && to.stride == kItem && rows >= kSide && length >= kSide) {
    // The last square of each side overlaps the one before it.
    for (int64_t column = 0; column < length; column += kSide) {
      const int64_t left = std::min(column, length - kSide);
      // The processor does not foresee strides of a page or more.
      for (int64_t ahead = left + kAhead; ahead < std::min(left + kAhead + kSide, length);
           ++ahead) {
        for (int64_t row = 0; row < rows; row += 64 / kItem) hwy::Prefetch(from.at(row, ahead));
      }
      for (int64_t row = 0; row < rows; row += kSide) {
        const int64_t top = std::min(row, rows - kSide);
        transpose_words<T>(to.from(top, left), from.from(top, left));
      }
    }
  } else {
    copy_words<T>(to, from, rows, length);
  }
}

/// Where `from` repeats along its rows, `to` must have its rows padded to whole vectors.
HWY_INLINE void copy_byte_plane(const BytePlane& to, const BytePlane& from, int64_t rows,
                                int64_t length) {
  with_word_of(to.item, [&]<class T>() HWY_ATTR { copy_plane_of<T>(to, from, rows, length); });
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
