// The two 16-bit floats. They only store: arithmetic happens in float.
#pragma once

#include <bit>
#include <cstdint>

namespace opmux {

/// IEEE 754 binary16.
struct Half {
  std::uint16_t bits;

  Half() = default;

  /// Rounds to nearest, ties to even.
  explicit constexpr Half(float value) : bits(0) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7FFFFFFFU;
    std::uint32_t rounded = 0x7C00U;
    if (magnitude > 0x7F800000U) {
      rounded = 0x7E00U | ((magnitude >> 13U) & 0x3FFU);
    } else if (magnitude < 0x38800000U) {
      // The spacing of floats at 0.5 is that of subnormal halves, so this sum does the rounding.
      rounded = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U;
    } else if (magnitude < 0x47800000U) {
      rounded = (magnitude - 0x38000000U + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
    }
    bits = static_cast<std::uint16_t>(((word >> 16U) & 0x8000U) | rounded);
  }

  explicit constexpr operator float() const {
    const std::uint32_t magnitude = bits & 0x7FFFU;
    std::uint32_t word = (magnitude << 13U) + 0x38000000U;
    if (magnitude >= 0x7C00U) {
      word = (magnitude << 13U) | 0x7F800000U;
    } else if (magnitude < 0x0400U) {
      word = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return std::bit_cast<float>(word | ((bits & 0x8000U) << 16U));
  }
};

/// The upper half of a float.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;

  /// Rounds to nearest, ties to even.
  explicit constexpr BFloat16(float value) : bits(0) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (word & 0x7FFFFFFFU) > 0x7F800000U;
    const std::uint32_t rounded = is_nan ? word | 0x400000U : word + 0x7FFFU + ((word >> 16U) & 1U);
    bits = static_cast<std::uint16_t>(rounded >> 16U);
  }

  explicit constexpr operator float() const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16U);
  }
};

}  // namespace opmux
