// Loops over vectors, for one instruction set. Highway includes this once for each.
#if defined(OPMUX_SIMD_COMMON_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_COMMON_LOOPS
#undef OPMUX_SIMD_COMMON_LOOPS
#else
#define OPMUX_SIMD_COMMON_LOOPS
#endif

#include <hwy/highway.h>

#include <array>
#include <utility>

#include "simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// One vector's worth of elements, or with `Whole` false, the fewer that are left at the end.
template <bool Whole>
struct Span {
  int64_t start;
  size_t count;

  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return Whole ? hn::LoadU(d, from + start) : hn::LoadN(d, from + start, count);
  }
  /// The lanes past the end are `filler`.
  template <class D>
  HWY_INLINE hn::Vec<D> load_or(hn::Vec<D> filler, D d, const hn::TFromD<D>* from) const {
    return Whole ? hn::LoadU(d, from + start) : hn::LoadNOr(filler, d, from + start, count);
  }
  template <class D>
  HWY_INLINE void store(hn::Vec<D> value, D d, hn::TFromD<D>* to) const {
    if constexpr (Whole) {
      hn::StoreU(value, d, to + start);
    } else {
      hn::StoreN(value, d, to + start, count);
    }
  }
};

/// Calls `body(span)` for the spans that cover [0, count). The last goes through the same code as
/// the others, so a tail cannot differ from the body.
template <class D, class Body>
HWY_INLINE HWY_FLATTEN void for_each_span(D d, int64_t count, const Body& body) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t start = 0;
  for (; start + lanes <= count; start += lanes) body(Span<true>{start, hn::Lanes(d)});
  if (start < count) body(Span<false>{start, static_cast<size_t>(count - start)});
}

/// Prefetches into the second-level cache only, so that nothing in use is evicted from the first.
/// The addresses need not be valid.
HWY_INLINE void prefetch_lines(const void* start, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLine)
    __builtin_prefetch(static_cast<const std::byte*>(start) + at, 0, 2);
}

template <class To, class From>
HWY_NOINLINE void convert_floats(void* to, const void* from, int64_t count) {
  const hn::ScalableTag<std::conditional_t<(sizeof(To) > sizeof(From)), To, From>> wide;
  const hn::Rebind<To, decltype(wide)> d_to;
  const hn::Rebind<From, decltype(wide)> d_from;
  for_each_span(wide, count, [&](auto span) HWY_ATTR {
    const auto value = span.load(d_from, static_cast<const From*>(from));
    if constexpr (sizeof(To) > sizeof(From)) {
      span.store(hn::PromoteTo(d_to, value), d_to, static_cast<To*>(to));
    } else {
      span.store(hn::DemoteTo(d_to, value), d_to, static_cast<To*>(to));
    }
  });
}

/// Without F16C, Highway's float16 has no infinity or NaN.
inline constexpr bool kHasFloat16Casts =
    HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2);

/// Contiguous casts to and from float32 are done here, and the rest by the host.
inline void convert(const Call& call, void* to, DType to_dtype, int64_t to_stride, const void* from,
                    DType from_dtype, int64_t from_stride, int64_t count) {
  const bool contiguous = to_stride == 1 && from_stride == 1;
  if (contiguous && to_dtype == DType::Float32) {
    if (from_dtype == DType::BFloat16)
      return convert_floats<float, hwy::bfloat16_t>(to, from, count);
    if (from_dtype == DType::Float16 && kHasFloat16Casts)
      return convert_floats<float, hwy::float16_t>(to, from, count);
    if (from_dtype == DType::Float64) return convert_floats<float, double>(to, from, count);
  } else if (contiguous && from_dtype == DType::Float32) {
    if (to_dtype == DType::BFloat16) return convert_floats<hwy::bfloat16_t, float>(to, from, count);
    if (to_dtype == DType::Float16 && kHasFloat16Casts)
      return convert_floats<hwy::float16_t, float>(to, from, count);
    if (to_dtype == DType::Float64) return convert_floats<double, float>(to, from, count);
  }
  call.convert(to, to_dtype, to_stride, from, from_dtype, from_stride, count);
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
