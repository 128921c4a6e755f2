// Chooses the instruction set of a family that is built on dot products of bytes.
#pragma once

#include "simd.hpp"

namespace opmux::simd {

inline bool has_avx512_vnni() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

}  // namespace opmux::simd

/// As OPMUX_SIMD_FAMILY, except that a CPU with AVX-512 but without VNNI gets the AVX2 version.
#define OPMUX_SIMD_DOT_FAMILY(FAMILY)                                                         \
  namespace opmux::simd {                                                                     \
  void choose_##FAMILY(Choice& choice) {                                                      \
    choice.among(&HWY_STATIC_DISPATCH(register_##FAMILY), HWY_CHOOSE_AVX2(register_##FAMILY), \
                 has_avx512_vnni() ? HWY_CHOOSE_AVX3(register_##FAMILY) : nullptr);           \
  }                                                                                           \
  }
