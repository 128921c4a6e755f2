// The two 8-bit floats. They only store: arithmetic happens in float.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace opmux {

/// A sign, an exponent, and `FractionBits` bits of fraction. With infinities, the top exponent is
/// IEEE 754's. Without, it holds numbers too, and only the pattern of all ones is NaN.
template <unsigned FractionBits, bool HasInfinity>
struct Float8 {
  std::uint8_t bits;

  Float8() = default;

  /// Rounds to nearest, ties to even. Without infinities, a value that is too large becomes the
  /// largest, as in PyTorch.
  explicit constexpr Float8(float value) : bits(0) {
    const auto word = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7FFFFFFFU;
    std::uint32_t rounded = kNan;
    if (magnitude < kRebias + (1U << 23U)) {
      // The spacing of floats at this power of two is that of subnormals, so the sum rounds.
      constexpr std::uint32_t kAnchor = kRebias + ((kDroppedBits + 1) << 23U);
      const float sum = std::bit_cast<float>(magnitude) + std::bit_cast<float>(kAnchor);
      rounded = std::bit_cast<std::uint32_t>(sum) - kAnchor;
    } else if (magnitude <= 0x7F800000U) {
      const std::uint32_t half =
          (1U << (kDroppedBits - 1)) - 1 + ((magnitude >> kDroppedBits) & 1U);
      rounded = std::min((magnitude - kRebias + half) >> kDroppedBits, std::uint32_t{kOverflow});
    }
    bits = static_cast<std::uint8_t>(((word >> 24U) & 0x80U) | rounded);
  }

  explicit constexpr operator float() const {
    const std::uint32_t magnitude = bits & 0x7FU;
    std::uint32_t word = (magnitude << kDroppedBits) + kRebias;
    if (magnitude > kOverflow) {
      word = (magnitude << kDroppedBits) | 0x7FC00000U;
    } else if (HasInfinity && magnitude == kOverflow) {
      word = 0x7F800000U;
    } else if (magnitude < (1U << FractionBits)) {
      constexpr auto kSmallest = std::bit_cast<float>(kRebias - ((FractionBits - 1) << 23U));
      word = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * kSmallest);
    }
    return std::bit_cast<float>(word | ((bits & 0x80U) << 24U));
  }

 private:
  static constexpr unsigned kDroppedBits = 23 - FractionBits;
  static constexpr std::uint32_t kBias = (1U << (6 - FractionBits)) - 1;
  /// What float's bits exceed a normal number's by, once those are shifted into place.
  static constexpr std::uint32_t kRebias = (127 - kBias) << 23U;
  static constexpr std::uint32_t kNan = 0x7F;
  /// The infinity, or else the largest number.
  static constexpr std::uint32_t kOverflow = HasInfinity ? 0x80 - (1U << FractionBits) : 0x7E;
};

using Float8E4M3FN = Float8<3, false>;
using Float8E5M2 = Float8<2, true>;

}  // namespace opmux
