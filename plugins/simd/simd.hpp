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

namespace opmux::simd {

using namespace sdk;
using std::int64_t;
using std::size_t;

enum class Isa : std::uint8_t { Baseline, Avx2, Avx512 };

using Registrar = void (*)(Registry&);

Registrar activation_kernels(Isa isa);
Registrar arithmetic_kernels(Isa isa);
Registrar comparison_kernels(Isa isa);
Registrar copy_kernels(Isa isa);
Registrar math_kernels(Isa isa);
Registrar reduction_kernels(Isa isa);
Registrar softmax_kernels(Isa isa);

}  // namespace opmux::simd

/// Defines FAMILY_kernels, which picks among the family's compiled `register_FAMILY`.
#define OPMUX_SIMD_FAMILY(FAMILY)                                                                \
  namespace opmux::simd {                                                                        \
  Registrar FAMILY##_kernels(Isa isa) {                                                          \
    const Registrar avx512 = HWY_CHOOSE_AVX3(register_##FAMILY);                                 \
    const Registrar avx2 = HWY_CHOOSE_AVX2(register_##FAMILY);                                   \
    if (isa >= Isa::Avx512 && avx512 != nullptr) return avx512;                                  \
    return isa >= Isa::Avx2 && avx2 != nullptr ? avx2 : &HWY_STATIC_DISPATCH(register_##FAMILY); \
  }                                                                                              \
  }
