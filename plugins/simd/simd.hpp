// What every family of kernels includes, before Highway. Each family is compiled once for each
// instruction set, and a runtime registers the version that it chose, so a call does not dispatch.
#pragma once

// Beside the baseline, only AVX2 and AVX-512 on x86 are worth their build time.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_NEON_BF16)

#include <cstddef>
#include <cstdint>
#include <opmux/sdk.hpp>
#include <opmux/sdk/schema.hpp>

namespace opmux::simd {

using namespace sdk;
using std::int64_t;
using std::size_t;

/// In bytes.
inline constexpr int64_t kCacheLine = 64;

constexpr int64_t ceil_div(int64_t count, int64_t divisor) {
  return (count + divisor - 1) / divisor;
}
constexpr int64_t round_up(int64_t count, int64_t multiple) {
  return ceil_div(count, multiple) * multiple;
}

enum class Isa : std::uint8_t { Baseline, Avx2, Avx512 };

/// Each family is compiled once for each instruction set. This registers the best of those versions
/// that `isa` allows.
class Choice {
 public:
  using Registrar = void (*)(Registry&);

  Choice(Registry& registry, Isa isa) : registry_(registry), isa_(isa) {}

  /// A version that was not compiled is null.
  void among(Registrar baseline, Registrar avx2, Registrar avx512) const {
    if (isa_ >= Isa::Avx512 && avx512 != nullptr) return avx512(registry_);
    (isa_ >= Isa::Avx2 && avx2 != nullptr ? avx2 : baseline)(registry_);
  }

 private:
  Registry& registry_;
  Isa isa_;
};

/// Calls each family's `choose_FAMILY`. The build writes it, from the files in kernels/.
void choose_all(Choice& choice);

}  // namespace opmux::simd

/// Defines choose_FAMILY, which picks among the family's compiled `register_FAMILY`.
#define OPMUX_SIMD_FAMILY(FAMILY)                                                             \
  namespace opmux::simd {                                                                     \
  void choose_##FAMILY(Choice& choice) {                                                      \
    choice.among(&HWY_STATIC_DISPATCH(register_##FAMILY), HWY_CHOOSE_AVX2(register_##FAMILY), \
                 HWY_CHOOSE_AVX3(register_##FAMILY));                                         \
  }                                                                                           \
  }
