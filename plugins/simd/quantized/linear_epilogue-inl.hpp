// What a quantised linear layer makes of its sums.
#if defined(OPMUX_SIMD_QUANTIZED_LINEAR_EPILOGUE) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_QUANTIZED_LINEAR_EPILOGUE
#undef OPMUX_SIMD_QUANTIZED_LINEAR_EPILOGUE
#else
#define OPMUX_SIMD_QUANTIZED_LINEAR_EPILOGUE
#endif

#include <array>
#include <cstring>

#include "products/fusion-inl.hpp"
#include "quantized/dtypes.hpp"
#include "quantized/panels-inl.hpp"
#include "quantized/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline quantized {

/// The most columns that are finished at once.
inline constexpr int64_t kWidestBlock = 16 * kPanelColumns;

/// out = activation(total * row's scale + bias + residual), in the output's dtype. An int32 output
/// gets the totals' bits.
struct LinearEpilogue {
  Matrix out{};
  Matrix row_scales{};          ///< a float32 row; none if it has no data
  const float* bias = nullptr;  ///< or none
  Fusion fusion{};
  float residual_scale = 1;  ///< these two are for an 8-bit residual
  float residual_zero_point = 0;
  Requantizer requantizer{};  ///< for an 8-bit output

  bool has_8_bit_residual() const {
    return fusion.residual.data != nullptr && kBytes.contains(fusion.residual.dtype);
  }

  /// Finishes a block of at most kWidestBlock columns. It overwrites `totals`, whose rows are
  /// `pitch` apart.
  HWY_NOINLINE void finish(const Call& call, float* totals, int64_t pitch, int64_t first_row,
                           int64_t height, int64_t column, int64_t width) const {
    const Matrix block = out.from(first_row, column);
    const bool in_place = out.dtype == DType::Float32 && out.column_stride == 1;
    const Matrix results = in_place ? block : Matrix{totals, DType::Float32, pitch, 1};
    if (out.dtype != DType::Int32) {
      scale(totals, pitch, results, first_row, height, column, width);
      Fusion rest = fusion.from(first_row, column);
      if (has_8_bit_residual()) {
        for (int64_t row = 0; row < height; ++row)
          add_residual(call, rest.residual.from(row, 0), results.from(row, 0).as<float>(), width);
        rest.residual = {};
      }
      if (!rest.is_none()) apply_fusion(call, rest, results, height, width);
    }
    for (int64_t row = 0; row < height && !in_place; ++row)
      store(call, totals + (row * pitch), block.from(row, 0), width);
  }

 private:
  void scale(const float* totals, int64_t pitch, const Matrix results, int64_t first_row,
             int64_t rows, int64_t column, int64_t width) const {
    const hn::ScalableTag<float> d;
    static constexpr float kOne = 1;
    const Matrix factors = row_scales.from(0, first_row);
    const float* const factor = row_scales.data != nullptr ? factors.as<float>() : &kOne;
    for_each_span(d, width, [&](auto span) HWY_ATTR {
      const auto term = bias != nullptr ? span.load(d, bias + column) : hn::Zero(d);
      for (int64_t row = 0; row < rows; ++row) {
        span.store(
            hn::MulAdd(span.load(d, totals + (row * pitch)),
                       hn::Set(d, factor_for_sums(factor[row * factors.column_stride])), term),
            d, results.as<float>() + (row * results.row_stride));
      }
    });
  }

  void add_residual(const Call& call, const Matrix& residual, float* results, int64_t width) const {
    const hn::ScalableTag<float> d;
    std::array<std::uint8_t, size_t{kWidestBlock}> copy;
    const auto* bytes = residual.as<const std::uint8_t>();
    if (residual.column_stride != 1) {
      call.convert(copy.data(), residual.dtype, 1, bytes, residual.dtype, residual.column_stride,
                   width);
      bytes = copy.data();
    }
    const bool is_signed = residual.dtype == DType::Int8;
    for_each_span(d, width, [&](auto span) HWY_ATTR {
      const auto steps =
          hn::Sub(load_bytes(span, d, bytes, is_signed), hn::Set(d, residual_zero_point));
      span.store(hn::MulAdd(steps, hn::Set(d, residual_scale), span.load(d, results)), d, results);
    });
  }

  void store(const Call& call, const float* results, const Matrix& to, int64_t width) const {
    if (to.dtype == DType::Int32) {
      call.convert(to.data, to.dtype, to.column_stride, results, to.dtype, 1, width);
    } else if (!kBytes.contains(to.dtype)) {
      convert(call, to.data, to.dtype, to.column_stride, results, DType::Float32, 1, width);
    } else if (to.column_stride == 1) {
      requantize_run(requantizer, to.as<std::uint8_t>(), results, width);
    } else {
      std::array<std::uint8_t, size_t{kWidestBlock}> bytes;
      requantize_run(requantizer, bytes.data(), results, width);
      call.convert(to.data, to.dtype, to.column_stride, bytes.data(), to.dtype, 1, width);
    }
  }
};

}  // namespace opmux::simd::HWY_NAMESPACE::inline quantized
HWY_AFTER_NAMESPACE();

#endif
