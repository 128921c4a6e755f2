// Reads and writes a tensor four elements at a time, in one access where they are aligned.
//
// The dtype is a run-time value, so a kernel is compiled only for each type W that it computes in:
// float, double or int64.
#pragma once

#include <array>
#include <cstring>
#include <limits>

#include "launch.hpp"

namespace opmux::cuda::thread_groups {

inline constexpr int kVec4Size = 4;

/// A value that no number is below: -infinity, or the lowest integer.
template <class W>
inline constexpr W kLowerBound =
    std::numeric_limits<W>::has_infinity ? -std::numeric_limits<W>::infinity()
                                         : std::numeric_limits<W>::lowest();

template <class W>
OPMUX_DEVICE bool is_nan(W x) {
  return x != x;  // NOLINT(misc-redundant-expression): true for NaN, and valid for integers
}

template <class W, class T>
OPMUX_DEVICE W to_compute_type(T stored) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Half>) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(stored.bits));
    return value;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return __uint_as_float(unsigned{stored.bits} << 16U);
  } else
#endif
    return static_cast<W>(stored);
}

template <class T, class W>
OPMUX_DEVICE T to_storage_type(W value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Half>) {
    Half stored;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored.bits) : "f"(value));
    return stored;
  } else if constexpr (std::is_same_v<T, BFloat16> && __CUDA_ARCH__ >= 800) {
    BFloat16 stored;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored.bits) : "f"(value));
    return stored;
  } else
#endif
    return static_cast<T>(value);
}

/// Where a vec4 starts in a tensor. Only its items in [begin, end) exist.
struct Vec4Span {
  int64_t offset;
  int begin;
  int end;

  OPMUX_DEVICE bool has(int item) const { return item >= begin && item < end; }
};

/// The vec4 at `offset`, where `remaining` elements are left before the end of the row.
OPMUX_DEVICE Vec4Span vec4_at(int64_t offset, int64_t remaining) {
  const int64_t count = remaining < kVec4Size ? remaining : kVec4Size;
  return {offset, 0, count < 0 ? 0 : static_cast<int>(count)};
}

/// A contiguous row, as an array of vec4s. They are aligned if the tensor is, so the first may
/// start before the row does.
struct Vec4Row {
  int64_t start;
  int64_t length;

  /// The most vec4s that any row of this length has.
  static constexpr int64_t max_vec4s(int64_t length) {
    return length % kVec4Size == 0 ? length / kVec4Size : (length + kVec4Size + 2) / kVec4Size;
  }

  OPMUX_DEVICE Vec4Span operator[](int64_t vec4) const {
    const int lead = static_cast<int>(start & (kVec4Size - 1));
    const int64_t position = (vec4 * kVec4Size) - lead;
    Vec4Span span = vec4_at(start + position, length - position);
    if (vec4 == 0) span.begin = lead;
    return span;
  }
};

/// Values in one thread's registers.
template <class W, int Count>
struct Fragment {
  std::array<W, Count> values;
  std::uint32_t valid_mask;  ///< bit i is set if value i is an element, and not padding

  OPMUX_DEVICE W& operator[](int item) { return values[item]; }
  OPMUX_DEVICE W operator[](int item) const { return values[item]; }
  OPMUX_DEVICE bool has(int item) const { return (valid_mask & (1U << item)) != 0; }
};

/// Loads and stores a tensor's elements by their offsets, and converts them to and from W.
template <class W>
class Accessor {
 public:
  Accessor() = default;
  /// `tensor` may be None.
  explicit Accessor(TensorView tensor) {
    if (!tensor) return;
    data_ = tensor.data();
    dtype_ = tensor.dtype();
    require(is_integral(dtype_) ? std::is_integral_v<W> : compute_dtype(dtype_) == kDTypeOf<W>,
            "the kernel was not built for ", dtype_);
  }

  OPMUX_DEVICE bool exists() const { return data_ != nullptr; }

  /// Calls `body` with a pointer of the stored type.
  template <class Body>
  OPMUX_DEVICE void visit(const Body& body) const {
    if constexpr (std::is_same_v<W, float>) {
      if (dtype_ == DType::Float16) return body(static_cast<Half*>(data_));
      if (dtype_ == DType::BFloat16) return body(static_cast<BFloat16*>(data_));
    } else if constexpr (std::is_integral_v<W>) {
      if (dtype_ == DType::Bool || dtype_ == DType::UInt8)
        return body(static_cast<std::uint8_t*>(data_));
      if (dtype_ == DType::Int8) return body(static_cast<std::int8_t*>(data_));
      if (dtype_ == DType::Int16) return body(static_cast<std::int16_t*>(data_));
      if (dtype_ == DType::Int32) return body(static_cast<std::int32_t*>(data_));
    }
    body(static_cast<W*>(data_));
  }

  OPMUX_DEVICE W at(int64_t offset) const {
    W value;
    visit([&](const auto* data) { value = to_compute_type<W>(data[offset]); });
    return value;
  }

  OPMUX_DEVICE void set(int64_t offset, W value) const {
    visit([&]<class T>(T* data) { data[offset] = to_storage_type<T>(value); });
  }

  /// Loads the vec4s at `locate(0)`, `locate(1)` and so on. Items that do not exist read as
  /// `padding`. `stride` is the distance between the elements of a vec4.
  template <int Vec4s, class Locate>
  OPMUX_DEVICE Fragment<W, Vec4s * kVec4Size> load(int64_t stride, W padding,
                                                   const Locate& locate) const {
    Fragment<W, Vec4s * kVec4Size> loaded;
    loaded.valid_mask = 0;
    std::array<Vec4Span, Vec4s> spans;
#pragma unroll
    for (int vec4 = 0; vec4 < Vec4s; ++vec4) {
      spans[vec4] = locate(vec4);
      loaded.valid_mask |= ((1U << spans[vec4].end) - (1U << spans[vec4].begin))
                           << (vec4 * kVec4Size);
    }
    visit([&]<class T>(const T* data) {
      // All loads are issued before any is unpacked, so that they overlap.
      std::array<Words<T>, Vec4s> words;
#pragma unroll
      for (int vec4 = 0; vec4 < Vec4s; ++vec4)
        words[vec4] = load_words(data, spans[vec4], stride, to_storage_type<T>(padding));
#pragma unroll
      for (int vec4 = 0; vec4 < Vec4s; ++vec4) {
        const auto items = bit_cast_to<std::array<T, kVec4Size>>(words[vec4]);
#pragma unroll
        for (int item = 0; item < kVec4Size; ++item)
          loaded[(vec4 * kVec4Size) + item] = to_compute_type<W>(items[item]);
      }
    });
    return loaded;
  }

  template <int Count, class Locate>
  OPMUX_DEVICE void store(const Fragment<W, Count>& values, int64_t stride,
                          const Locate& locate) const {
    visit([&]<class T>(T* data) {
#pragma unroll
      for (int vec4 = 0; vec4 < Count / kVec4Size; ++vec4) {
        std::array<T, kVec4Size> items;
#pragma unroll
        for (int item = 0; item < kVec4Size; ++item)
          items[item] = to_storage_type<T>(values[(vec4 * kVec4Size) + item]);
        store_items(data, locate(vec4), stride, items);
      }
    });
  }

 private:
  template <class T>
  struct alignas(sizeof(T) < kVec4Size ? kVec4Size * sizeof(T) : 16) Words {
    std::array<std::uint32_t, sizeof(T)> words;
  };

  template <class To, class From>
  static OPMUX_DEVICE To bit_cast_to(const From& from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
  }

  template <class T>
  static OPMUX_DEVICE bool is_vectorizable(const T* first, Vec4Span span, int64_t stride) {
    return span.end - span.begin == kVec4Size && stride == 1 &&
           reinterpret_cast<std::uintptr_t>(first) % alignof(Words<T>) == 0;
  }

  template <class T>
  static OPMUX_DEVICE Words<T> load_words(const T* data, Vec4Span span, int64_t stride, T padding) {
    const T* const first = data + span.offset;
    if (is_vectorizable(first, span, stride)) return *reinterpret_cast<const Words<T>*>(first);
    std::array<T, kVec4Size> items;
#pragma unroll
    for (int item = 0; item < kVec4Size; ++item)
      items[item] = span.has(item) ? first[item * stride] : padding;
    return bit_cast_to<Words<T>>(items);
  }

  template <class T>
  static OPMUX_DEVICE void store_vectorized(T* first, const std::array<T, kVec4Size>& items) {
#ifdef __CUDA_ARCH__
    // nvcc splits a plain store, to share its last part with the path for single elements.
    using Word = std::conditional_t<sizeof(T) == 1, unsigned,
                                    std::conditional_t<sizeof(T) == 2, uint2, uint4>>;
    constexpr int kCount = sizeof(items) / sizeof(Word);
    const auto words = bit_cast_to<std::array<Word, kCount>>(items);
#pragma unroll
    for (int word = 0; word < kCount; ++word)
      __stwb(reinterpret_cast<Word*>(first) + word, words[word]);
#else
    *reinterpret_cast<Words<T>*>(first) = bit_cast_to<Words<T>>(items);
#endif
  }

  template <class T>
  static OPMUX_DEVICE void store_items(T* data, Vec4Span span, int64_t stride,
                                       const std::array<T, kVec4Size>& items) {
    T* const first = data + span.offset;
    if (is_vectorizable(first, span, stride)) return store_vectorized(first, items);
#pragma unroll
    for (int item = 0; item < kVec4Size; ++item) {
      if (span.has(item)) first[item * stride] = items[item];
    }
  }

  void* data_ = nullptr;
  DType dtype_ = kDTypeOf<W>;
};

}  // namespace opmux::cuda::thread_groups
