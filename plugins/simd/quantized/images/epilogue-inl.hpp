// From the integer sums of a quantised convolution to its output.
#if defined(OPMUX_SIMD_QUANTIZED_IMAGES_EPILOGUE) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_IMAGES_EPILOGUE
#undef OPMUX_SIMD_QUANTIZED_IMAGES_EPILOGUE
#else
#define OPMUX_SIMD_QUANTIZED_IMAGES_EPILOGUE
#endif

#include "common/workspace.hpp"
#include "quantized/images/filters-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::quantized_images {

/// One call, on dense channels-last tensors.
struct ConvolutionJob {
  const Call& call;
  const Convolution& conv;
  const std::uint8_t* input;
  Stager stager;
  float input_scale;
  const float* weight_scales;
  const std::int32_t* weight_zero_points;  ///< null if all are 0
  const float* biases;                     ///< null if there are none
  Matrix residual;                         ///< a row for each pixel; no data if there is none
  float residual_scale;
  int64_t residual_zero_point;
  OutputStage stage;
  Matrix out;
};

/// Turns sums into bytes while they are in registers. Pass it by value: the compiler must assume
/// that stored bytes change anything else.
struct ByteEpilogue {
  std::uint8_t* out;
  const std::uint8_t* residual;
  int64_t pitch;
  const float* scales;
  const float* biases;
  ByteRounder rounder;
  ByteLoader residual_loader;
  float residual_scale;

  /// Moves on by `count` of the output's elements.
  template <bool Adds>
  HWY_INLINE void advance(int64_t count) {
    out += count;
    if constexpr (Adds) residual += count;
  }

  template <bool Adds>
  HWY_INLINE void store(Ints sums, Floats scale, Floats bias, int64_t at) const {
    Floats scaled = hn::MulAdd(hn::ConvertTo(FloatTag(), sums), scale, bias);
    if constexpr (Adds) {
      scaled = hn::MulAdd(residual_loader(hn::LoadU(ByteTag(), residual + at)),
                          hn::Set(FloatTag(), residual_scale), scaled);
    }
    hn::StoreU(rounder(scaled), ByteTag(), out + at);
  }
};

/// One thread's epilogue, for the channels [begin, end).
class Epilogue {
 public:
  /// `has_whole_vectors` says whether the kernel could use `in_registers`.
  Epilogue(const ConvolutionJob& job, const PackedFilters& filters, Workspace& workspace,
           int64_t begin, int64_t end, bool has_whole_vectors)
      : job_(job),
        offsets_(workspace.take<std::int32_t>(job.out.row_stride + (2 * kLanes))),
        scales_(workspace.take<float>(job.out.row_stride + (2 * kLanes))),
        biases_(workspace.take<float>(job.out.row_stride + (2 * kLanes))) {
    const float inverse = job.stage.requantizer.inverse_scale;
    const bool adds_bytes = is_byte(job.residual.dtype) && is_moderate(job.residual_scale);
    is_in_registers_ =
        has_whole_vectors && job.stage.only_rounds() && job.weight_zero_points == nullptr &&
        (job.residual.data == nullptr || adds_bytes) && set_terms(filters, begin, end, inverse);
    if (!is_in_registers_) set_terms(filters, begin, end, 1);
  }

  /// What each channel's sum starts from, which takes the input's zero point out of it.
  const std::int32_t* offsets() const { return offsets_; }

  /// If not, the sums go to memory, and then to `write`.
  bool is_in_registers() const { return is_in_registers_; }

  ByteEpilogue in_registers() const {
    return {job_.out.as<std::uint8_t>(),
            job_.residual.as<std::uint8_t>(),
            job_.out.row_stride,
            scales_,
            biases_,
            job_.stage.rounder(),
            {job_.residual.dtype, job_.residual_zero_point},
            job_.residual_scale * job_.stage.requantizer.inverse_scale};
  }

  /// Finishes `width` channels of `rows` pixels. `sums` is overwritten, and its `pitch` leaves room
  /// for whole vectors. `input_sums` is alike, and is needed only if the weights have zero points.
  HWY_NOINLINE HWY_FLATTEN void write(std::int32_t* sums, const std::int32_t* input_sums,
                                      int64_t pitch, int64_t first_pixel, int64_t rows,
                                      int64_t channel, int64_t width) const {
    const FloatTag d;
    const IntTag d_int;
    const ByteLoader loader(job_.residual.dtype, job_.residual_zero_point);
    const Matrix residual =
        job_.residual.data == nullptr ? Matrix() : job_.residual.from(first_pixel, channel);
    const bool adds_bytes = residual.data != nullptr && is_byte(residual.dtype);
    const Matrix results{sums, DType::Float32, pitch, 1};
    for_each_span(d, width, [&](auto span) HWY_ATTR {
      const Floats scale = hn::LoadU(d, scales_ + channel + span.start);
      const Floats bias = hn::LoadU(d, biases_ + channel + span.start);
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t at = (row * pitch) + span.start;
        Ints sum = hn::LoadU(d_int, sums + at);
        if (input_sums != nullptr) {
          const Ints zero_points = span.load(d_int, job_.weight_zero_points + channel);
          sum = hn::Sub(sum, hn::Mul(zero_points, hn::LoadU(d_int, input_sums + at)));
        }
        Floats y = hn::MulAdd(hn::ConvertTo(d, sum), scale, bias);
        if (adds_bytes) {
          const auto bytes =
              span.load(ByteTag(), residual.as<std::uint8_t>() + (row * residual.row_stride));
          y = hn::MulAdd(loader(bytes), hn::Set(d, job_.residual_scale), y);
        }
        hn::StoreU(y, d, results.as<float>() + at);
      }
    });
    if (residual.data != nullptr && !adds_bytes)
      apply_fusion(job_.call, {Activation::None, residual}, results, rows, width);
    job_.stage.write(job_.call, job_.out.from(first_pixel, channel), results, rows, width);
  }

 private:
  /// Returns whether all the terms are moderate.
  bool set_terms(const PackedFilters& filters, int64_t begin, int64_t end, float factor) {
    const FloatTag d;
    const IntTag d_int;
    const Ints minus_zero_point =
        hn::Set(d_int, static_cast<std::int32_t>(-job_.stager.zero_point));
    const Floats limit = hn::Set(d, kModerate);
    auto moderate = hn::Eq(limit, limit);
    // A narrow group's vector reaches past the last channel.
    std::fill_n(offsets_ + end, kLanes, 0);
    std::fill_n(scales_ + end, kLanes, 0.0F);
    std::fill_n(biases_ + end, kLanes, 0.0F);
    for_each_span(d, end - begin, [&](auto span) HWY_ATTR {
      const int64_t at = begin + span.start;
      const Floats scale = span.load(d, job_.weight_scales + begin) * hn::Set(d, job_.input_scale) *
                           hn::Set(d, factor);
      const Floats bias = job_.biases == nullptr
                              ? hn::Zero(d)
                              : span.load(d, job_.biases + begin) * hn::Set(d, factor);
      moderate = hn::And(moderate, hn::Lt(hn::Abs(scale) + hn::Abs(bias), limit));
      hn::StoreU(scale, d, scales_ + at);
      hn::StoreU(bias, d, biases_ + at);
      hn::StoreU(span.load(d_int, filters.sums.data() + begin) * minus_zero_point, d_int,
                 offsets_ + at);
    });
    return hn::AllTrue(d, moderate);
  }

  const ConvolutionJob& job_;
  std::int32_t* offsets_;
  float* scales_;
  float* biases_;
  bool is_in_registers_ = false;
};

}  // namespace opmux::simd::HWY_NAMESPACE::quantized_images
HWY_AFTER_NAMESPACE();

#endif
