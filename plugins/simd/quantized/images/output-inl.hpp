// The activation and the output of the quantised ops on images, in registers or through memory.
#if defined(OPMUX_SIMD_QUANTIZED_IMAGES_OUTPUT) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_IMAGES_OUTPUT
#undef OPMUX_SIMD_QUANTIZED_IMAGES_OUTPUT
#else
#define OPMUX_SIMD_QUANTIZED_IMAGES_OUTPUT
#endif

#include <algorithm>
#include <cmath>

#include "products/fusion-inl.hpp"
#include "quantized/dtypes.hpp"
#include "quantized/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::quantized_images {

using IntTag = hn::ScalableTag<std::int32_t>;
using FloatTag = hn::ScalableTag<float>;
using Ints = hn::Vec<IntTag>;
using Floats = hn::Vec<FloatTag>;
/// As many bytes as a vector has sums.
using ByteTag = hn::Rebind<std::uint8_t, IntTag>;

inline constexpr int64_t kLanes = hn::MaxLanes(IntTag());

constexpr bool is_byte(DType dtype) { return kBytes.contains(dtype); }

template <class To, class From>
HWY_INLINE hn::Vec<To> widened(To d, From vector) {
  if constexpr (std::is_same_v<From, hn::Vec<To>>) {
    return vector;
  } else {
    return hn::PromoteTo(d, vector);
  }
}

/// A factor or a term below this is so far from overflow that no sum of products with it is NaN.
inline constexpr float kModerate = 0x1p40F;
inline bool is_moderate(float value) { return std::abs(value) < kModerate; }

/// Loads int8 or uint8 values as float32, less their zero point.
class ByteLoader {
 public:
  ByteLoader() = default;
  ByteLoader(DType dtype, int64_t zero_point)
      : pattern_(hwy::BitCastScalar<std::int32_t>(kBase) + (dtype == DType::Int8 ? 128 : 0)),
        zero_(kBase + static_cast<float>(zero_point + (dtype == DType::Int8 ? 128 : 0))) {}

  HWY_INLINE Floats operator()(hn::Vec<ByteTag> bytes) const {
    const Ints bits = hn::Xor(hn::PromoteTo(IntTag(), bytes), hn::Set(IntTag(), pattern_));
    return hn::Sub(hn::BitCast(FloatTag(), bits), hn::Set(FloatTag(), zero_));
  }

 private:
  /// A byte in the low bits of this number adds its own value to it.
  static constexpr float kBase = 0x1p23F;

  std::int32_t pattern_ = 0;
  float zero_ = 0;
};

/// Makes output bytes of results that are already divided by the output's scale, and are no NaN.
/// Its range includes the activation.
struct ByteRounder {
  float low = 0;
  float high = 0;
  std::int32_t zero_point = 0;

  HWY_INLINE hn::Vec<ByteTag> operator()(Floats scaled) const {
    const FloatTag d;
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const Floats rounded =
        hn::Add(hn::Min(hn::Max(scaled, hn::Set(d, low)), hn::Set(d, high)), hn::Set(d, 0x1.8p23F));
    const Ints bits = hn::Add(hn::BitCast(IntTag(), rounded), hn::Set(IntTag(), zero_point));
#if HWY_TARGET == HWY_AVX3
    // Highway takes two shuffles and their two tables for this.
    return {_mm512_cvtepi32_epi8(bits.raw)};
#else
    return hn::TruncateTo(ByteTag(), hn::BitCast(hn::RebindToUnsigned<IntTag>(), bits));
#endif
  }
};

/// What an op makes of its float32 results.
struct OutputStage {
  template <class Args>
  OutputStage(const Call& call, const Args& args, Activation applied)
      : activation(applied),
        dtype(call.output().dtype()),
        requantizer(is_byte(dtype) ? Requantizer::of(args) : Requantizer()) {}

  /// Whether `rounder` does all of it, if the results are multiplied by the inverse scale first.
  bool only_rounds() const {
    return is_byte(dtype) && activation <= Activation::Relu6 &&
           requantizer.inverse_scale > 1 / kModerate && is_moderate(requantizer.inverse_scale);
  }

  ByteRounder rounder() const {
    const Requantizer& r = requantizer;
    return {
        activation == Activation::None ? r.low : std::clamp(0.0F, r.low, r.high),
        activation == Activation::Relu6 ? std::clamp(6 * r.inverse_scale, r.low, r.high) : r.high,
        r.zero_point};
  }

  /// Writes rows of `width` results to `out`. It overwrites `results`.
  void write(const Call& call, Matrix out, const Matrix& results, int64_t rows,
             int64_t width) const {
    if (activation != Activation::None) apply_fusion(call, {activation}, results, rows, width);
    for (int64_t row = 0; row < rows; ++row, out = out.from(1, 0)) {
      const float* const from = results.as<float>() + (row * results.row_stride);
      if (is_byte(dtype)) {
        requantize_run(requantizer, out.as<std::uint8_t>(), from, width);
      } else if (dtype == DType::Float32) {
        std::copy_n(from, width, out.as<float>());
      } else {
        convert(call, out.data, dtype, 1, from, DType::Float32, 1, width);
      }
    }
  }

  Activation activation;
  DType dtype;
  Requantizer requantizer;
};

}  // namespace opmux::simd::HWY_NAMESPACE::quantized_images
HWY_AFTER_NAMESPACE();

#endif
