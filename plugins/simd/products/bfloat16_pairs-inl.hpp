// Lets the tiles of a product use AVX-512's bfloat16 dot products, which are twice as fast as
// widening. Each float that a tile reads then holds two bfloat16 that are neighbours in depth.
#if defined(OPMUX_SIMD_PRODUCTS_BFLOAT16_PAIRS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_BFLOAT16_PAIRS
#undef OPMUX_SIMD_PRODUCTS_BFLOAT16_PAIRS
#else
#define OPMUX_SIMD_PRODUCTS_BFLOAT16_PAIRS
#endif

#include "products/gemm-inl.hpp"
#include "products/slow_cases.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

template <class T>
inline constexpr bool kMayPair = HWY_TARGET == HWY_AVX3 && std::is_same_v<T, float>;

/// Adds to each lane of `sums` the two products of its pairs. Only where `kMayPair`.
template <class V>
HWY_INLINE V dot_pairs(V left, V right, V sums) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(left.raw), "v"(right.raw));
  return sums;
}

/// The instruction takes subnormal operands and sums as 0. Numbers of at least 2^-56 are multiples
/// of 2^-63, so sums of their products are multiples of the smallest normal number.
class TinyNumbers {
 public:
  using Tag = hn::ScalableTag<std::uint16_t>;

  HWY_INLINE TinyNumbers() : below_smallest_(hn::Set(Tag(), kMagnitude)) {}

  HWY_INLINE void look_in(hn::Vec<Tag> bits) {
    // Subtracting 1 wraps a zero around to the largest magnitude, so the minimum skips zeros.
    const auto below = hn::And(hn::Sub(bits, hn::Set(Tag(), 1)), hn::Set(Tag(), kMagnitude));
    below_smallest_ = hn::Min(below_smallest_, below);
  }
  HWY_INLINE bool were_found() const { return hn::ReduceMin(Tag(), below_smallest_) < kLeast - 1; }

 private:
  static constexpr std::uint16_t kMagnitude = 0x7FFF;
  static constexpr std::uint16_t kLeast = (127 - 56) << 7;

  hn::Vec<Tag> below_smallest_;
};

/// Calls `body(place, bits)` for each vector of a contiguous row. The last is filled with zeros.
template <class Body>
HWY_INLINE void for_each_vector_of(const Matrix& row, int64_t length, const Body& body) {
  const TinyNumbers::Tag d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const auto* bits = row.as<const std::uint16_t>();
  int64_t k = 0;
  for (; k + kLanes <= length; k += kLanes) body(k, hn::LoadU(d, bits + k));
  if (k < length) body(k, hn::LoadN(d, bits + k, static_cast<size_t>(length - k)));
}

/// Whether the product may be computed in pairs. This does not look at the values of `b`, which
/// `stage_paired_panels` checks.
inline bool suits_pairs(const Product& p) {
  if (p.slabs == nullptr || p.b.dtype != DType::BFloat16 || p.a.dtype != DType::BFloat16 ||
      !p.reads_a() || p.a.column_stride != 1 || !has_bfloat16_dot_products())
    return false;
  TinyNumbers tiny;
  for (int64_t row = 0; row < p.rows; ++row)
    for_each_vector_of(p.a.from(row, 0), p.depth,
                       [&](int64_t, auto bits) HWY_ATTR { tiny.look_in(bits); });
  return !tiny.were_found();
}

/// Copies contiguous rows to rows of pairs, which are `pitch` apart and end in whole vectors.
inline void stage_paired_rows(const Matrix& a, int64_t rows, int64_t depth, float* to,
                              int64_t pitch) {
  const hn::ScalableTag<float> d;
  for (int64_t row = 0; row < rows; ++row, to += pitch) {
    for_each_vector_of(a.from(row, 0), depth, [&](int64_t k, auto bits) HWY_ATTR {
      hn::StoreU(hn::BitCast(d, bits), d, to + (k / 2));
    });
  }
}

/// Turns packed panels into panels of pairs. Returns false if they hold a number that is too small.
inline bool stage_paired_panels(const void* packed, int64_t panels, int64_t depth, float* to) {
  constexpr int64_t kPanel = kPanelWidth<float>;
  const hn::ScalableTag<std::uint32_t> d;
  const hn::Rebind<std::uint16_t, decltype(d)> d_stored;
  const auto* from = static_cast<const std::uint16_t*>(packed);
  TinyNumbers tiny;
  for (int64_t panel = 0; panel < panels; ++panel, from += depth * kPanel) {
    for (int64_t k = 0; k < depth; k += 2, to += kPanel) {
      HWY_UNROLL(4)
      for (int64_t j = 0; j < kPanel; j += kVectorWidth<float>) {
        const std::uint16_t* first = from + (k * kPanel) + j;
        auto pairs = hn::PromoteTo(d, hn::LoadU(d_stored, first));
        if (k + 1 < depth) {
          const auto second = hn::PromoteTo(d, hn::LoadU(d_stored, first + kPanel));
          pairs = hn::Or(pairs, hn::ShiftLeft<16>(second));
        }
        tiny.look_in(hn::BitCast(TinyNumbers::Tag(), pairs));
        hn::StoreU(hn::BitCast(hn::ScalableTag<float>(), pairs), hn::ScalableTag<float>(), to + j);
      }
    }
  }
  return !tiny.were_found();
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
