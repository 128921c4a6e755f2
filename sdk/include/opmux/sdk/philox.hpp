// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"), for random ops.
#pragma once

#include <array>
#include <cstdint>

namespace opmux::sdk {

/// Random bits as a function of an index, so that they do not depend on which thread asks, or when.
class Philox {
 public:
  /// A call's `seed` and `offset`: the key, and the upper half of the counter.
  constexpr Philox(std::uint64_t seed, std::uint64_t offset) : seed_(seed), offset_(offset) {}

  /// The 128 bits for the counter whose lower half is `index`. Words are in little-endian order.
  constexpr std::array<std::uint32_t, 4> operator()(std::uint64_t index) const {
    std::array words{low(index), high(index), low(offset_), high(offset_)};
    std::array key{low(seed_), high(seed_)};
    for (int round = 0; round < 10; ++round) {
      const std::uint64_t first = std::uint64_t{0xD2511F53} * words[0];
      const std::uint64_t second = std::uint64_t{0xCD9E8D57} * words[2];
      words = {high(second) ^ words[1] ^ key[0], low(second), high(first) ^ words[3] ^ key[1],
               low(first)};
      key = {key[0] + 0x9E3779B9U, key[1] + 0xBB67AE85U};
    }
    return words;
  }

  /// The same bits as two independent multiples of 2^-53 in [0, 1).
  constexpr std::array<double, 2> uniform(std::uint64_t index) const {
    const std::array<std::uint32_t, 4> words = (*this)(index);
    return {fraction(words[0], words[1]), fraction(words[2], words[3])};
  }

 private:
  static constexpr std::uint32_t low(std::uint64_t x) { return static_cast<std::uint32_t>(x); }
  static constexpr std::uint32_t high(std::uint64_t x) { return low(x >> 32U); }
  static constexpr double fraction(std::uint64_t lower, std::uint64_t upper) {
    return static_cast<double>(((upper << 32U) | lower) >> 11U) * 0x1p-53;
  }

  std::uint64_t seed_;
  std::uint64_t offset_;
};

}  // namespace opmux::sdk
