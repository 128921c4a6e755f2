// Precision profiles: the known ways in which a kernel may be less exact than PyTorch's.
#pragma once

#include <opmux/abi.h>

#include <cstdint>
#include <opmux/error.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace opmux {

/// A set of profiles. The empty set is strict precision.
struct Precision {
  std::uint32_t bits = 0;  ///< OPMUX_PRECISION_*

  constexpr bool is_strict() const { return bits == 0; }
  constexpr bool contains(Precision other) const { return (bits & other.bits) == other.bits; }
  constexpr Precision operator|(Precision other) const { return {bits | other.bits}; }
  constexpr bool operator==(const Precision& other) const = default;
};

inline constexpr Precision kTf32{OPMUX_PRECISION_TF32};
inline constexpr Precision kFtz{OPMUX_PRECISION_FTZ};
inline constexpr Precision kWinograd{OPMUX_PRECISION_WINOGRAD};
inline constexpr Precision kFastMath{OPMUX_PRECISION_FAST_MATH};
inline constexpr Precision kEveryProfile = kTf32 | kFtz | kWinograd | kFastMath;

/// Such as {"tf32", "ftz"}.
OPMUX_API std::vector<std::string> names_of(Precision precision);

/// Throws a Usage error, with the known names, if there is no profile of this name.
OPMUX_API Precision profile_named(std::string_view name);

}  // namespace opmux
