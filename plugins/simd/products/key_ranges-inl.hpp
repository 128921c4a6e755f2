// Finds the keys that an attention mask admits, so that the others need not be read.
#if defined(OPMUX_SIMD_PRODUCTS_KEY_RANGES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_KEY_RANGES
#undef OPMUX_SIMD_PRODUCTS_KEY_RANGES
#else
#define OPMUX_SIMD_PRODUCTS_KEY_RANGES
#endif

#include <algorithm>
#include <cstdint>
#include <limits>

#include "common/index_range.hpp"
#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

/// One row of a mask, whose elements hide their keys if they are at most `floor`. A NaN hides
/// nothing.
template <class S>
class MaskRow {
 public:
  using W = WideOf<S>;

  MaskRow(const Matrix& row, W floor)
      : elements_(row.as<S>()), stride_(row.column_stride), floor_(floor) {}

  /// The first key in [begin, end) that is shown, or `end`.
  int64_t first_shown(int64_t begin, int64_t end) const {
    while (stride_ == 1 && end - begin >= kLanes && hides_vector(begin)) begin += kLanes;
    while (begin < end && hides(begin)) ++begin;
    return begin;
  }

  /// One past the last key in [begin, end) that is shown, or `begin`.
  int64_t end_of_shown(int64_t begin, int64_t end) const {
    while (stride_ == 1 && end - begin >= kLanes && hides_vector(end - kLanes)) end -= kLanes;
    while (end > begin && hides(end - 1)) --end;
    return end;
  }

 private:
  static constexpr int64_t kLanes = kVectorWidth<W>;

  bool hides(int64_t key) const { return cast<W>(elements_[key * stride_]) <= floor_; }

  bool hides_vector(int64_t first) const {
    const hn::ScalableTag<W> d;
    return hn::AllTrue(d, hn::Le(load_widening(d, elements_ + first), hn::Set(d, floor_)));
  }

  const S* elements_;
  int64_t stride_;
  W floor_;
};

template <class S>
HWY_NOINLINE IndexRange admitted_keys_as(const Matrix& mask, int64_t rows, int64_t keys,
                                         WideOf<S> floor) {
  IndexRange range;
  // Only what lies outside the range so far is searched. Later queries usually see more keys, so
  // they come first.
  for (int64_t i = mask.row_stride == 0 ? 1 : rows; i-- > 0;) {
    const MaskRow<S> row(mask.from(i, 0), floor);
    const bool is_first = range.end == 0;
    range.end = row.end_of_shown(range.end, keys);
    range.begin = row.first_shown(0, is_first ? range.end : range.begin);
  }
  return range;
}

/// The smallest range that holds every key that `mask` shows to one of `rows` queries. A mask of
/// floats hides a key with a number that is at most `floor`.
inline IndexRange admitted_keys(const Matrix& mask, int64_t rows, int64_t keys, double floor) {
  if (mask.dtype == DType::Bool) return admitted_keys_as<std::uint8_t>(mask, rows, keys, 0);
  if (mask.dtype == DType::Float64) return admitted_keys_as<double>(mask, rows, keys, floor);
  const float narrow = floor < std::numeric_limits<float>::lowest()
                           ? -std::numeric_limits<float>::infinity()
                           : static_cast<float>(floor);
  if (mask.dtype == DType::BFloat16) return admitted_keys_as<BFloat16>(mask, rows, keys, narrow);
  if (mask.dtype == DType::Float16) return admitted_keys_as<Half>(mask, rows, keys, narrow);
  return admitted_keys_as<float>(mask, rows, keys, narrow);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
