// What the kernels that move data share. What is only declared here is in kernels/copy.cpp.
#if defined(OPMUX_SIMD_MOVEMENT_MOVEMENT) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_MOVEMENT_MOVEMENT
#undef OPMUX_SIMD_MOVEMENT_MOVEMENT
#else
#define OPMUX_SIMD_MOVEMENT_MOVEMENT
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "common/loops-inl.hpp"
#include "movement/tiling.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::movement {

using std::byte;

/// An output this large, beside its input, outgrows one call's share of the cache. Its stores go
/// around the cache, which spares reading each line first.
inline constexpr int64_t kStreamingBytes = 8 << 20;
/// Streaming pays only for whole lines.
inline constexpr int64_t kShortestStream = 8 * kCacheLine;

/// Vectors of at most 32 bytes, for shuffles and for rows that are often short.
template <class T>
using NarrowTag = hn::CappedTag<T, 32 / sizeof(T)>;

template <class D>
inline constexpr int64_t kLanesOf = static_cast<int64_t>(hn::MaxLanes(D()));

template <class T>
HWY_INLINE T* typed(byte* address) {
  return reinterpret_cast<T*>(address);
}
template <class T>
HWY_INLINE const T* typed(const byte* address) {
  return reinterpret_cast<const T*>(address);
}

/// Calls `body(start)` for chunks that cover [0, count), where `count` is at least `chunk`. The
/// last chunk overlaps the one before it, which is cheaper than a partial one.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_each_chunk(int64_t count, int64_t chunk, const Body& body) {
  const int64_t last = count - chunk;
  for (int64_t start = 0; start < last; start += chunk) body(start);
  body(last);
}

/// Runs `body`, a `[&]<size_t Size>() {...}`, for the size of a dtype.
template <class Body>
HWY_INLINE void dispatch_size(int64_t size, const Body& body) {
  if (size == 4) return body.template operator()<4>();
  if (size == 2) return body.template operator()<2>();
  if (size == 8) return body.template operator()<8>();
  if (size == 1) return body.template operator()<1>();
  body.template operator()<16>();
}

/// How far the next line of the cache starts from `address`: 1 to 64 bytes.
HWY_INLINE int64_t distance_to_line(const byte* address) {
  return kCacheLine - static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(address) % kCacheLine);
}

/// Writes up to one line as two pieces that may overlap. `Advances` is false for a pattern.
template <bool Advances, int64_t Piece = kCacheLine / 2>
HWY_INLINE void write_short(byte* to, const byte* from, int64_t size) {
  if (size >= Piece) {
    std::memcpy(to, from, Piece);
    std::memcpy(to + (size - Piece), from + (Advances ? size - Piece : 0), Piece);
  } else if constexpr (Piece > 1) {
    write_short<Advances, Piece / 2>(to, from, size);
  }
}

template <bool Streams = false>
HWY_INLINE void copy_line(byte* to, const byte* from) {
  using D = hn::ScalableTag<std::uint8_t>;
  HWY_UNROLL(4)
  for (int64_t at = 0; at < kCacheLine; at += kLanesOf<D>) {
    const auto piece = hn::LoadU(D(), typed<std::uint8_t>(from + at));
    (Streams ? hn::Stream(piece, D(), typed<std::uint8_t>(to + at))
             : hn::StoreU(piece, D(), typed<std::uint8_t>(to + at)));
  }
}

/// As memcpy, whose string instructions are several times slower at some lengths and alignments.
template <bool Streams = false>
HWY_INLINE void copy_bytes(byte* to, const byte* from, int64_t size) {
  if (size <= kCacheLine) return write_short<true>(to, from, size);
  const int64_t last = size - kCacheLine;
  int64_t at = distance_to_line(to);
  if (Streams) {
    // A line that gets both kinds of store is written to memory twice.
    write_short<true>(to, from, at % kCacheLine);
    for (at %= kCacheLine; at <= last; at += kCacheLine) copy_line<true>(to + at, from + at);
    return write_short<true>(to + at, from + at, size - at);
  }
  copy_line(to, from);
  for (; at < last; at += kCacheLine) copy_line(to + at, from + at);
  copy_line(to + last, from + last);
}

/// One element, repeated over two cache lines, so that a whole line can be copied from any offset
/// in the first.
class Pattern {
 public:
  HWY_INLINE Pattern(const byte* element, int64_t size) {
    dispatch_size(size, [&]<size_t Size>() HWY_ATTR {
      using D = hn::ScalableTag<hwy::UnsignedFromSize<std::min<size_t>(Size, 8)>>;
      std::array<hn::TFromD<D>, 2> words{};
      std::memcpy(words.data(), element, Size);
      const auto even = hn::Set(D(), words[0]);
      const auto all = Size == 16 ? hn::OddEven(hn::Set(D(), words[1]), even) : even;
      for (size_t at = 0; at < bytes_.size(); at += hn::MaxLanes(D()) * sizeof(words[0])) {
        hn::StoreU(all, D(), typed<hn::TFromD<D>>(bytes_.data() + at));
      }
    });
  }

  /// `size` is a whole number of elements.
  template <bool Streams = false>
  HWY_INLINE void fill(byte* to, int64_t size) const {
    if (size <= kCacheLine) return write_short<false>(to, bytes_.data(), size);
    const int64_t last = size - kCacheLine;
    int64_t at = distance_to_line(to);
    // A complex number need not be aligned to its size.
    const byte* const line = bytes_.data() + (at % 16);
    copy_line(to, bytes_.data());
    for (; at < last; at += kCacheLine) copy_line<Streams>(to + at, line);
    copy_line(to + last, bytes_.data());
  }

 private:
  alignas(kCacheLine) std::array<byte, 2 * kCacheLine> bytes_;
};

/// Rows and columns to copy. Strides are in bytes, and those of `from` may be negative or 0.
struct Block {
  byte* to;
  const byte* from;
  int64_t rows;
  int64_t columns;
  int64_t to_row;
  int64_t from_row;
  int64_t to_column;
  int64_t from_column;
  int64_t item;            ///< the size of an element of `from`
  int64_t whole_size = 0;  ///< the bytes of the op's whole output, which tell how to use the cache
};

void copy_block(const Block& block);

inline constexpr int64_t kMostWays = 4;
using Planes = std::array<byte*, kMostWays>;

constexpr bool can_interleave(int64_t ways, int64_t item) {
  return ways >= 2 && ways <= kMostWays && item <= 8;
}

/// Element i of plane k is element `i * ways + k` of `interleaved`. Each plane has `count`
/// elements.
void interleave(byte* interleaved, const Planes& planes, int64_t ways, int64_t count, int64_t item);
void deinterleave(const byte* interleaved, const Planes& planes, int64_t ways, int64_t count,
                  int64_t item);

/// A tensor without its sizes, which are passed separately. Strides are in elements.
struct Strided {
  byte* data;
  DType dtype;
  IntList strides;

  static Strided of(TensorView tensor) {
    return {tensor.data<byte>(), tensor.dtype(), tensor.strides()};
  }
};

/// Copies and casts, on the call's threads. The strides of `from` may be negative.
void copy_strided(const Call& call, IntList sizes, const Strided& to, const Strided& from);

/// One element of `dtype`.
std::array<byte, 16> element_of(const Call& call, const Scalar& value, DType dtype);

/// The dims from the outermost in memory to the innermost.
Dims memory_order(TensorView tensor);
bool is_dense_in(TensorView tensor, IntList order);

/// A tensor without gaps, and with its dims in the given order. That is the tensor's own memory if
/// it is laid out so, and otherwise scratch memory. `order` must outlive this.
class DenseTensor {
 public:
  DenseTensor(const Call& call, TensorView tensor, IntList order);

  byte* data() const { return data_; }
  /// Call it on an input before it is used. It returns `data()`.
  byte* read() const;
  /// Call it on an output after it is computed.
  void write_back() const;

 private:
  const Call& call_;
  TensorView tensor_;
  IntList order_;
  byte* data_;
};

/// A kernel's first input and its outputs, each as a DenseTensor.
class DenseOperands {
 public:
  DenseOperands(const Call& call, IntList order);

  const byte* input() const { return input_; }
  /// Null if there is no such output.
  byte* output(size_t index = 0) const {
    const std::optional<DenseTensor>& dense = outputs_[index];
    return dense ? dense->data() : nullptr;
  }
  /// Call it after the outputs are computed.
  void write_back() const;

 private:
  byte* input_;
  std::array<std::optional<DenseTensor>, 2> outputs_;
};

}  // namespace opmux::simd::HWY_NAMESPACE::movement
HWY_AFTER_NAMESPACE();

#endif
