// Exact dot products of bytes, which the quantised kernels are built on.
#if defined(OPMUX_SIMD_QUANTIZED_DOT) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_DOT
#undef OPMUX_SIMD_QUANTIZED_DOT
#else
#define OPMUX_SIMD_QUANTIZED_DOT
#endif

#include <cstring>

#include "common/loops-inl.hpp"
#include "quantized/family.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline quantized {

/// x86 multiplies unsigned bytes by signed ones, and Arm signed by signed. Weights are signed.
using InputByte = std::conditional_t<HWY_ARCH_X86, std::uint8_t, std::int8_t>;

/// What to add to an int8 or uint8 input, and to its zero point, to make it an InputByte. Unless
/// this is 0, adding it flips the top bit.
constexpr std::int32_t input_shift(DType dtype) {
  if (std::is_signed_v<InputByte>) return dtype == DType::UInt8 ? -128 : 0;
  return dtype == DType::Int8 ? 128 : 0;
}

using SumTag = hn::ScalableTag<std::int32_t>;
using SumVector = hn::Vec<SumTag>;
using InputVector = hn::Vec<hn::ScalableTag<InputByte>>;
using WeightVector = hn::Vec<hn::ScalableTag<std::int8_t>>;

/// The same four inputs in every 32-bit lane.
HWY_INLINE InputVector broadcast_quad(const InputByte* inputs) {
  std::int32_t quad = 0;
  std::memcpy(&quad, inputs, sizeof quad);
  return hn::BitCast(hn::ScalableTag<InputByte>(), hn::Set(SumTag(), quad));
}

/// Adds to each lane of `sums` the products of its four inputs and four weights. Nothing saturates:
/// without an instruction for this, Highway widens the bytes to 16 bits. A family that calls this
/// ends with OPMUX_SIMD_DOT_FAMILY.
HWY_INLINE SumVector dot_quads(SumVector sums, InputVector inputs, WeightVector weights) {
#if HWY_TARGET == HWY_AVX3
  // Highway has VNNI only in a further target, which would cost build time and leave out Cascade
  // Lake.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(inputs.raw), "v"(weights.raw));
  return sums;
#else
  return hn::SumOfMulQuadAccumulate(SumTag(), inputs, weights, sums);
#endif
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline quantized
HWY_AFTER_NAMESPACE();

#endif
