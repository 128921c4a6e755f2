// Casts of contiguous elements. The host does the rare pairs of dtypes, and the shortest runs.
#if defined(OPMUX_SIMD_MOVEMENT_CASTS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_MOVEMENT_CASTS
#undef OPMUX_SIMD_MOVEMENT_CASTS
#else
#define OPMUX_SIMD_MOVEMENT_CASTS
#endif

#include "movement/movement-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::movement {

/// Two of the widest vectors of floats.
inline constexpr int64_t kShortestCast = 2 * kLanesOf<hn::ScalableTag<float>>;

/// The upper halves of the rounded floats, with their signs extended. Wrong for NaN.
template <class V>
HWY_INLINE auto rounded_upper_halves(V x) {
  const hn::RebindToSigned<hn::DFromV<V>> d;
  const auto bits = hn::BitCast(d, x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
  return hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(d, 0x7FFF)), odd));
}

inline HWY_NOINLINE void cast_to_bfloat16(byte* to, const byte* from, int64_t count) {
  using D = hn::ScalableTag<float>;
  const hn::Repartition<std::int16_t, D> d_bits;
  const hn::Repartition<hwy::bfloat16_t, D> d_half;
  for_each_chunk(count, kShortestCast, [&](int64_t at) HWY_ATTR {
    const auto a = hn::LoadU(D(), typed<float>(from) + at);
    const auto b = hn::LoadU(D(), typed<float>(from) + at + kLanesOf<D>);
    const auto halves =
        HWY_LIKELY(hn::AllFalse(D(), hn::IsEitherNaN(a, b)))
            ? hn::OrderedDemote2To(d_bits, rounded_upper_halves(a), rounded_upper_halves(b))
            : hn::BitCast(d_bits, hn::OrderedDemote2To(d_half, a, b));
    hn::StoreU(halves, d_bits, typed<std::int16_t>(to) + at);
  });
}

/// Integers wrap around, and floats become narrow integers through int32, as in PyTorch.
template <class D, class V>
HWY_INLINE hn::Vec<D> cast_vector(D d, V x) {
  using To = hn::TFromD<D>;
  using From = hn::TFromV<V>;
  constexpr bool kToInteger = hwy::IsInteger<To>();
  constexpr bool kFromInteger = hwy::IsInteger<From>();
  const hn::Rebind<std::int32_t, D> d_int32;
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (kToInteger && !kFromInteger && sizeof(To) == 8) {
    // What does not fit becomes the lowest value, as it does in short runs.
    const hn::RebindToFloat<D> d_wide;
    const auto fits = hn::Lt(hn::PromoteTo(d_wide, hn::Abs(x)), hn::Set(d_wide, 0x1p63));
    return hn::IfThenElse(hn::RebindMask(d, fits), hn::PromoteInRangeTo(d, x),
                          hn::Set(d, hwy::LimitsMin<To>()));
  } else if constexpr (kToInteger && !kFromInteger) {
    return cast_vector(d, hn::ConvertInRangeTo(d_int32, x));
  } else if constexpr (!kToInteger && kFromInteger && sizeof(To) == 4) {
    return hn::ConvertTo(d, cast_vector(d_int32, x));
  } else if constexpr (sizeof(To) > sizeof(From)) {
    return hn::PromoteTo(d, x);
  } else if constexpr (kToInteger) {
    const hn::RebindToUnsigned<hn::DFromV<V>> d_bits;
    return hn::BitCast(d, hn::TruncateTo(hn::RebindToUnsigned<D>(), hn::BitCast(d_bits, x)));
  } else {
    return hn::DemoteTo(d, x);
  }
}

template <class To, class From>
HWY_NOINLINE void cast_run(byte* to, const byte* from, int64_t count) {
  constexpr bool kToBool = std::is_same_v<To, bool>;
  using Stored = std::conditional_t<kToBool, std::uint8_t, To>;
  using Wider = std::conditional_t<(sizeof(To) > sizeof(From)), To, From>;
  using Wide = hn::CappedTag<Wider, kShortestCast>;
  const hn::Rebind<Stored, Wide> d_to;
  const hn::Rebind<From, Wide> d_from;
  for_each_chunk(count, kLanesOf<Wide>, [&](int64_t at) HWY_ATTR {
    const auto x = hn::LoadU(d_from, typed<From>(from) + at);
    if constexpr (kToBool) {
      const hn::RebindToUnsigned<Wide> d_bits;
      const auto is_zero = hn::RebindMask(d_bits, hn::Eq(x, hn::Zero(d_from)));
      const auto flags = hn::IfThenZeroElse(is_zero, hn::Set(d_bits, 1));
      hn::StoreU(cast_vector(d_to, flags), d_to, typed<Stored>(to) + at);
    } else {
      hn::StoreU(cast_vector(d_to, x), d_to, typed<Stored>(to) + at);
    }
  });
}

using CastRun = void (*)(byte* to, const byte* from, int64_t count);

// These three give null where there is no vector cast.

inline CastRun cast_from_float(DType to) {
  using enum DType;
  if (to == BFloat16) return cast_to_bfloat16;
  if (to == Float16 && kHasFloat16Casts) return cast_run<hwy::float16_t, float>;
  if (to == Float64) return cast_run<double, float>;
  if (to == Int64) return cast_run<int64_t, float>;
  if (to == Int32) return cast_run<std::int32_t, float>;
  if (to == Int16) return cast_run<std::int16_t, float>;
  if (to == Int8 || to == UInt8) return cast_run<std::uint8_t, float>;
  if (to == Bool) return cast_run<bool, float>;
  return nullptr;
}

inline CastRun cast_to_float(DType from) {
  using enum DType;
  if (from == BFloat16) return cast_run<float, hwy::bfloat16_t>;
  if (from == Float16 && kHasFloat16Casts) return cast_run<float, hwy::float16_t>;
  if (from == Float64) return cast_run<float, double>;
  if (from == Int32) return cast_run<float, std::int32_t>;
  if (from == Int16) return cast_run<float, std::int16_t>;
  if (from == Int8) return cast_run<float, std::int8_t>;
  if (from == UInt8 || from == Bool) return cast_run<float, std::uint8_t>;
  return nullptr;
}

inline CastRun find_cast(DType to, DType from) {
  using enum DType;
  if (from == Float32) return cast_from_float(to);
  if (to == Float32) return cast_to_float(from);
  const bool from_byte = from == UInt8 || from == Bool;
  if (to == Int64 && from == Int32) return cast_run<int64_t, std::int32_t>;
  if (to == Int64 && from_byte) return cast_run<int64_t, std::uint8_t>;
  if (to == Int32 && from == Int64) return cast_run<std::int32_t, int64_t>;
  if (to == Int32 && from_byte) return cast_run<std::int32_t, std::uint8_t>;
  if (to == Bool && from == Int64) return cast_run<bool, int64_t>;
  if (to == Bool && from == Int32) return cast_run<bool, std::int32_t>;
  if (to == Bool && (from == UInt8 || from == Int8)) return cast_run<bool, std::uint8_t>;
  if (to == Float64 && from == Int32) return cast_run<double, std::int32_t>;
  return nullptr;
}

/// Casts `count` contiguous elements. The two dtypes must differ.
inline void cast_elements(const Call& call, byte* to, DType to_dtype, const byte* from,
                          DType from_dtype, int64_t count) {
  if (count < kShortestCast) return call.convert(to, to_dtype, 1, from, from_dtype, 1, count);
  if (const CastRun run = find_cast(to_dtype, from_dtype)) return run(to, from, count);
  const DTypeSet both = to_dtype | from_dtype;
  if ((both & kHalves).empty() || both.contains(DType::Float32)) {
    return call.convert(to, to_dtype, 1, from, from_dtype, 1, count);
  }
  // A cast to or from a 16-bit float is by definition one through float32.
  constexpr int64_t kChunk = 1024;
  alignas(kCacheLine) std::array<byte, kChunk * sizeof(float)> floats;
  for (int64_t at = 0; at < count; at += kChunk) {
    const int64_t length = std::min(kChunk, count - at);
    cast_elements(call, floats.data(), DType::Float32, from + (at * item_size(from_dtype)),
                  from_dtype, length);
    cast_elements(call, to + (at * item_size(to_dtype)), to_dtype, floats.data(), DType::Float32,
                  length);
  }
}

}  // namespace opmux::simd::HWY_NAMESPACE::movement
HWY_AFTER_NAMESPACE();

#endif
