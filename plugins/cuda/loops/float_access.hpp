// Reads and writes tensors of bools, bytes, 16-bit floats and float32 as floats, one or four
// elements at a time. The dtype is a run-time value, so one kernel serves every mix of them.
#pragma once

#include "loops/access.hpp"

namespace opmux::cuda::loops {

/// Up to 16 bytes as they lie in memory, from the lowest byte of the first word on.
using RawWords = std::array<std::uint32_t, 4>;

/// Loads 1, 2, 4, 8 or 16 aligned bytes in one access.
OPMUX_DEVICE RawWords load_raw(std::byte* from, int bytes) {
  if (bytes == 16) {
    const auto word = item_at<Word<16>>(from);
    return word.parts;
  }
  if (bytes == 8) {
    const auto word = item_at<Word<8>>(from);
    return {static_cast<std::uint32_t>(word), static_cast<std::uint32_t>(word >> 32U), 0, 0};
  }
  if (bytes == 4) return {item_at<Word<4>>(from), 0, 0, 0};
  if (bytes == 2) return {item_at<Word<2>>(from), 0, 0, 0};
  return {item_at<Word<1>>(from), 0, 0, 0};
}

/// Field number `index` of the fields of `Bits` bits that the words hold.
template <unsigned Bits>
OPMUX_DEVICE std::uint32_t field_of(const RawWords& words, size_t index) {
  return (words[index * Bits / 32] >> (index * Bits % 32)) & ((1U << Bits) - 1);
}

template <size_t Width>
using Floats = std::array<float, Width>;

template <size_t Width, class Make>
OPMUX_DEVICE Floats<Width> make_floats(const Make& make) {
  Floats<Width> values;
#pragma unroll
  for (size_t i = 0; i < Width; ++i) values[i] = make(i);
  return values;
}

/// `Width` is 1, or else 4 for elements that are neighbours and aligned as a whole.
struct FloatAccess {
  static constexpr size_t kVectorWidth = 4;

  std::byte* data = nullptr;
  DType dtype = DType::Float32;
  int item = 0;  ///< an element's size in bytes

  FloatAccess() = default;
  /// `tensor` may be None.
  explicit FloatAccess(TensorView tensor) {
    if (!tensor) return;
    data = tensor.data<std::byte>();
    dtype = tensor.dtype();
    item = static_cast<int>(item_size(dtype));
    require((kBool | DType::Int8 | DType::UInt8 | kHalves | DType::Float32).contains(dtype),
            "the kernel was not built for ", dtype);
  }

  template <size_t Width>
  OPMUX_DEVICE Floats<Width> unpack(const RawWords& words) const {
    if (dtype == DType::Float32)
      return make_floats<Width>([&](size_t i) { return std::bit_cast<float>(words[i]); });
    const auto half = [&](size_t i) { return static_cast<std::uint16_t>(field_of<16>(words, i)); };
    if (dtype == DType::BFloat16)
      return make_floats<Width>([&](size_t i) { return from_bfloat16(half(i)); });
    if (dtype == DType::Float16)
      return make_floats<Width>([&](size_t i) { return from_float16(half(i)); });
    const int sign = dtype == DType::Int8 ? 0x80 : 0;
    return make_floats<Width>([&](size_t i) {
      return static_cast<float>((static_cast<int>(field_of<8>(words, i)) ^ sign) - sign);
    });
  }

  /// `offset` is in bytes.
  template <size_t Width>
  OPMUX_DEVICE Floats<Width> load(int64_t offset) const {
    return unpack<Width>(load_raw(data + offset, int{Width} * item));
  }

  /// `offset` is in bytes. For a tensor of bytes, the values are integers that its dtype holds.
  template <size_t Width>
  OPMUX_DEVICE void store(int64_t offset, const Floats<Width>& values) const {
    if (dtype == DType::Float32) return write<float>({data, dtype, {}, {}}, offset, values);
    if (item == 2) return write<AnyHalf>({data, dtype, {}, {}}, offset, values);
    std::uint32_t bytes = 0;
#pragma unroll
    for (size_t i = 0; i < Width; ++i)
      bytes |= (static_cast<std::uint32_t>(static_cast<int>(values[i])) & 0xFFU) << (8 * i);
    item_at<Word<Width>>(data + offset) = static_cast<Word<Width>>(bytes);
  }

  OPMUX_DEVICE float at(int64_t index) const { return load<1>(index * item)[0]; }
  OPMUX_DEVICE void set(int64_t index, float value) const { store<1>(index * item, {value}); }

  /// For `can_vectorize`.
  LoopOperand operand(LoopOperand::Kind kind = LoopOperand::Kind::Strided) const {
    return {data, dtype, kind, {}};
  }
};

}  // namespace opmux::cuda::loops
