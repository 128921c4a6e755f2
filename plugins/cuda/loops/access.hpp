// Reads and writes GPU memory: raw words, single elements of any dtype, and vectors of elements.
#pragma once

#include <bit>
#include <tuple>

#include "launch.hpp"
#include "loops/elementwise_loop.hpp"

namespace opmux::cuda::loops {

template <class T>
OPMUX_DEVICE T& item_at(std::byte* address) {
  return *reinterpret_cast<T*>(address);
}

template <size_t Count>
struct alignas(kWidestWord) WideWords {
  std::array<std::uint32_t, 4 * Count> parts;
};

/// The type that moves `Bytes` bytes in the fewest accesses.
template <size_t Bytes>
using Word = std::tuple_element_t<std::bit_width(Bytes) - 1,
                                  std::tuple<std::uint8_t, std::uint16_t, std::uint32_t,
                                             std::uint64_t, WideWords<1>, WideWords<2>>>;

/// Copies 1, 2, 4, 8 or 16 bytes. The branch is uniform, and saves building a kernel for each size.
OPMUX_DEVICE void move_word(std::byte* to, std::byte* from, int bytes) {
  if (bytes == 16) {
    item_at<Word<16>>(to) = item_at<Word<16>>(from);
  } else if (bytes == 4) {
    item_at<Word<4>>(to) = item_at<Word<4>>(from);
  } else if (bytes == 2) {
    item_at<Word<2>>(to) = item_at<Word<2>>(from);
  } else if (bytes == 8) {
    item_at<Word<8>>(to) = item_at<Word<8>>(from);
  } else {
    *to = *from;
  }
}

/// Stores the lowest 1, 2, 4 or 8 bytes.
OPMUX_DEVICE void store_low_bytes(std::byte* to, std::uint64_t bits, int bytes) {
  if (bytes == 8) {
    item_at<Word<8>>(to) = bits;
  } else if (bytes == 4) {
    item_at<Word<4>>(to) = static_cast<Word<4>>(bits);
  } else if (bytes == 2) {
    item_at<Word<2>>(to) = static_cast<Word<2>>(bits);
  } else {
    *to = static_cast<std::byte>(bits);
  }
}

// The GPU's own conversions, without the headers for them, which are slow to compile.

OPMUX_DEVICE float from_float16(std::uint16_t bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  return static_cast<float>(std::bit_cast<Half>(bits));
#endif
}

OPMUX_DEVICE float from_bfloat16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16U);
}

/// The 8-bit floats are float16s with fewer bits of fraction. e4m3fn has another bias too.
OPMUX_DEVICE float from_float8(std::uint32_t bits, DType dtype) {
  if (dtype == DType::Float8E5M2) return from_float16(static_cast<std::uint16_t>(bits << 8U));
  const std::uint32_t magnitude = bits & 0x7FU;
  const std::uint32_t widened = magnitude == 0x7FU ? 0x7E00U : magnitude << 7U;
  return from_float16(static_cast<std::uint16_t>(((bits & 0x80U) << 8U) | widened)) * 256;
}

OPMUX_DEVICE std::uint16_t to_float16(float value) {
#ifdef __CUDA_ARCH__
  std::uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  return Half(value).bits;
#endif
}

OPMUX_DEVICE std::uint16_t to_bfloat16(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  std::uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  return BFloat16(value).bits;
#endif
}

/// Rounds to a 16-bit float, and leaves the value as it is for any other dtype.
OPMUX_DEVICE float rounded_to(DType dtype, float value) {
  if (dtype == DType::Float16) return from_float16(to_float16(value));
  return dtype == DType::BFloat16 ? from_bfloat16(to_bfloat16(value)) : value;
}

/// W is the compute type for `dtype`.
template <class W>
OPMUX_DEVICE W load(std::byte* from, DType dtype) {
  if constexpr (std::is_same_v<W, double>) {
    return item_at<double>(from);
  } else if constexpr (std::is_same_v<W, float>) {
    if (dtype == DType::Float32) return item_at<float>(from);
    const auto bits = item_at<std::uint16_t>(from);
    return dtype == DType::Float16 ? from_float16(bits) : from_bfloat16(bits);
  } else {
    if (dtype == DType::Int64) return item_at<int64_t>(from);
    if (dtype == DType::Int32) return item_at<std::int32_t>(from);
    if (dtype == DType::Int16) return item_at<std::int16_t>(from);
    const auto bits = item_at<std::uint8_t>(from);
    return dtype == DType::Int8 ? int64_t{static_cast<std::int8_t>(bits)} : int64_t{bits};
  }
}

/// `dtype` is any float of 16 bits or more.
OPMUX_DEVICE double load_as_double(std::byte* from, DType dtype) {
  return dtype == DType::Float64 ? load<double>(from, dtype)
                                 : static_cast<double>(load<float>(from, dtype));
}

/// W is the compute type for `dtype`. Integers wrap.
template <class W>
OPMUX_DEVICE void store(std::byte* to, DType dtype, W value) {
  if constexpr (std::is_same_v<W, double>) {
    item_at<double>(to) = value;
  } else if constexpr (std::is_same_v<W, float>) {
    if (dtype == DType::Float32) {
      item_at<float>(to) = value;
    } else {
      item_at<std::uint16_t>(to) = dtype == DType::Float16 ? to_float16(value) : to_bfloat16(value);
    }
  } else if (dtype == DType::Int64) {
    item_at<int64_t>(to) = value;
  } else if (dtype == DType::Int32) {
    item_at<std::int32_t>(to) = static_cast<std::int32_t>(value);
  } else if (dtype == DType::Int16) {
    item_at<std::int16_t>(to) = static_cast<std::int16_t>(value);
  } else {
    *to = static_cast<std::byte>(dtype == DType::Bool ? int64_t{value != 0} : value);
  }
}

/// Casts to any dtype that is not complex.
template <class W>
OPMUX_DEVICE void store_cast(std::byte* to, DType dtype, W value) {
  if (dtype == DType::Float64) {
    store(to, dtype, static_cast<double>(value));
  } else if (dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::BFloat16) {
    store(to, dtype, static_cast<float>(value));
  } else {
    store(to, dtype, dtype == DType::Bool ? int64_t{value != 0} : cast<int64_t>(value));
  }
}

// An operand is `Stored` as the type that it is computed in, or as one of these two.

/// Either 16-bit float, so that one kernel serves both.
using AnyHalf = std::uint16_t;
/// Any dtype of one compute type, read one element at a time.
struct AnyDType {};

template <class W, size_t Width>
OPMUX_DEVICE std::array<W, Width> repeated(W value) {
  std::array<W, Width> values;
#pragma unroll
  for (size_t i = 0; i < Width; ++i) values[i] = value;
  return values;
}

/// Reads `Width` neighbouring elements in one access.
template <class W, class Stored, size_t Width>
OPMUX_DEVICE std::array<W, Width> read_vector(const LoopOperand& from, int64_t offset) {
  const auto word = item_at<Word<sizeof(Stored) * Width>>(from.data + offset);
  const auto items = std::bit_cast<std::array<Stored, Width>>(word);
  std::array<W, Width> values;
  if constexpr (!std::is_same_v<Stored, AnyHalf>) {
#pragma unroll
    for (size_t i = 0; i < Width; ++i) values[i] = static_cast<W>(items[i]);
  } else if (from.dtype == DType::Float16) {
#pragma unroll
    for (size_t i = 0; i < Width; ++i) values[i] = from_float16(items[i]);
  } else {
#pragma unroll
    for (size_t i = 0; i < Width; ++i) values[i] = from_bfloat16(items[i]);
  }
  return values;
}

template <class W, class Stored, size_t Width>
OPMUX_DEVICE std::array<W, Width> read(const LoopOperand& from, int64_t offset) {
  if (from.kind == LoopOperand::Kind::Number) return repeated<W, Width>(from.number.as<W>());
  if constexpr (std::is_same_v<Stored, AnyDType>) {
    return {load<W>(from.data + offset, from.dtype)};
  } else {
    if (from.kind == LoopOperand::Kind::Strided) return read_vector<W, Stored, Width>(from, offset);
    return repeated<W, Width>(read_vector<W, Stored, 1>(from, offset)[0]);
  }
}

template <class Stored, class W, size_t Width>
OPMUX_DEVICE void write(const LoopOperand& to, int64_t offset, const std::array<W, Width>& values) {
  if constexpr (std::is_same_v<Stored, AnyDType>) {
    store(to.data + offset, to.dtype, values[0]);
  } else if constexpr (std::is_same_v<Stored, AnyHalf>) {
    std::array<AnyHalf, Width> items;
    if (to.dtype == DType::Float16) {
#pragma unroll
      for (size_t i = 0; i < Width; ++i) items[i] = to_float16(values[i]);
    } else {
#pragma unroll
      for (size_t i = 0; i < Width; ++i) items[i] = to_bfloat16(values[i]);
    }
    item_at<Word<sizeof(items)>>(to.data + offset) = std::bit_cast<Word<sizeof(items)>>(items);
  } else {
    item_at<Word<sizeof(values)>>(to.data + offset) = std::bit_cast<Word<sizeof(values)>>(values);
  }
}

}  // namespace opmux::cuda::loops
