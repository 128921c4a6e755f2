// Turns float32 results into the int8 or uint8 output of a fused quantised op.
#if defined(OPMUX_SIMD_QUANTIZED_REQUANTIZE) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_REQUANTIZE
#undef OPMUX_SIMD_QUANTIZED_REQUANTIZE
#else
#define OPMUX_SIMD_QUANTIZED_REQUANTIZE
#endif

#include "common/loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline quantized {

/// clamp(round_half_even(y * inverse_scale) + zero_point, lowest, highest), and 0 for a NaN.
struct Requantizer {
  float inverse_scale = 1;
  float low = 0;  ///< the range, less the zero point
  float high = 0;
  std::int32_t zero_point = 0;

  /// From the arguments of a fused op whose output is int8 or uint8.
  template <class Args>
  static Requantizer of(const Args& args) {
    return {static_cast<float>(1 / args.output_scale),
            static_cast<float>(args.output_range[0] - args.output_zero_point),
            static_cast<float>(args.output_range[1] - args.output_zero_point),
            static_cast<std::int32_t>(args.output_zero_point)};
  }

  /// The results as int32.
  template <class D>
  HWY_INLINE hn::Vec<hn::RebindToSigned<D>> integers(D d, hn::Vec<D> y) const {
    const hn::RebindToSigned<D> d_int;
    const auto scaled = hn::Mul(y, hn::Set(d, inverse_scale));
    const auto clamped = hn::Min(hn::Max(scaled, hn::Set(d, low)), hn::Set(d, high));
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const auto bits = hn::BitCast(d_int, hn::Add(clamped, hn::Set(d, kRounder)));
    const auto offset = hn::Set(d_int, zero_point - hwy::BitCastScalar<std::int32_t>(kRounder));
    return hn::IfThenElseZero(hn::RebindMask(d_int, hn::Eq(scaled, scaled)), hn::Add(bits, offset));
  }

  /// The results' bytes, which are the same for int8 and for uint8.
  template <class D>
  HWY_INLINE hn::Vec<hn::Rebind<std::uint8_t, D>> bytes(D d, hn::Vec<D> y) const {
    return hn::TruncateTo(hn::Rebind<std::uint8_t, D>(),
                          hn::BitCast(hn::RebindToUnsigned<D>(), integers(d, y)));
  }
};

/// A span of int8 or uint8 values, as floats.
template <class S, class D>
HWY_INLINE hn::Vec<D> load_bytes(S span, D d, const std::uint8_t* from, bool is_signed) {
  const hn::RebindToSigned<D> d_int;
  const auto shift = hn::Set(d_int, is_signed ? 128 : 0);
  const auto bytes = hn::PromoteTo(d_int, span.load(hn::Rebind<std::uint8_t, D>(), from));
  return hn::ConvertTo(d, hn::Sub(hn::Xor(bytes, shift), shift));
}

/// The requantizer is a copy, since the compiler must assume that stored bytes change any original.
inline void requantize_run(const Requantizer requantizer, std::uint8_t* to, const float* from,
                           int64_t count) {
  const hn::ScalableTag<float> d;
  for_each_span(d, count, [&](auto span) HWY_ATTR {
    span.store(requantizer.bytes(d, span.load(d, from)), hn::Rebind<std::uint8_t, decltype(d)>(),
               to);
  });
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline quantized
HWY_AFTER_NAMESPACE();

#endif
