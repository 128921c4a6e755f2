// What the int8 products and convolutions share. oneDNN gives their integer sums, and the plugin
// does the rest: oneDNN's own post-ops lose NaN, and add the zero point before they round.
#pragma once

#include <bit>
#include <cmath>
#include <opmux/sdk/quantized_schema.hpp>
#include <optional>
#include <utility>

#include "epilogue.hpp"
#include "onednn.hpp"

namespace opmux::onednn {

inline constexpr DTypeSet kBytes = DType::Int8 | DType::UInt8;

/// Whether `number` fits `dtype`, which is int8 or uint8.
inline bool is_value_of(DType dtype, int64_t number) {
  return dtype == DType::Int8 ? std::in_range<std::int8_t>(number)
                              : std::in_range<std::uint8_t>(number);
}

/// Without VNNI, oneDNN's sums of bytes saturate, so the plugin registers no op on bytes.
bool has_vnni();

/// Why oneDNN's sums of `depth` products of bytes would not be exact, or null.
const char* why_sums_are_inexact(int64_t depth);

/// Rounds floats to int8 or uint8, as quantize_per_tensor does.
struct Quantizer {
  float inverse_scale;
  int64_t zero_point;
  int64_t lowest;
  int64_t highest;

  [[gnu::always_inline]] void run(std::uint8_t* to, const float* from, int64_t count) const {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const float factor = inverse_scale;
    const auto zero = static_cast<std::int32_t>(zero_point);
    const auto low = static_cast<float>(lowest - zero);
    const auto high = static_cast<float>(highest - zero);
    const auto for_nan = static_cast<float>(-zero);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float scaled = from[i] * factor;
      const float raised = scaled < low ? low : scaled;
      const float clamped = raised > high ? high : raised;
      const float number = std::isnan(clamped) ? for_nan : clamped;
      to[i] = static_cast<std::uint8_t>(std::bit_cast<std::int32_t>(number + kRounder) + zero);
    }
  }
};

/// Describes int32 sums, one for each element of the call's output. `sizes` and `strides` must
/// outlive the result.
inline opmux_tensor integer_sums(const Call& call, void* data, IntList sizes, IntList strides) {
  opmux_tensor sums = *call.output().raw();
  sums.data = data;
  sums.sizes = sizes.data();
  sums.strides = strides.data();
  sums.rank = static_cast<std::int32_t>(sizes.size());
  sums.dtype = OPMUX_INT32;
  sums.flags = 0;
  return sums;
}

/// The arguments that opmux::quantized_linear and opmux::quantized_convolution have in common.
struct QuantizedLayer {
  template <class Args>
  explicit QuantizedLayer(const Args& args)
      : input_scale(args.input_scale),
        input_zero_point(args.input_zero_point),
        weight(args.weight),
        weight_scale(args.weight_scale),
        weight_zero_point(args.weight_zero_point),
        bias(args.bias),
        epilogue(Epilogue::of(args.residual, args.activation)),
        residual_scale(static_cast<float>(args.residual_scale)),
        residual_zero_point(static_cast<float>(args.residual_zero_point)),
        inverse_scale(static_cast<float>(1 / args.output_scale)),
        output_zero_point(args.output_zero_point),
        output_range(args.output_range) {}

  /// Null if the plugin can take the call.
  const char* why_unsupported(const Call& call) const;

  /// Writes the call's output from `sums`, which has a row of channels for each position. The
  /// channels are the output's dim `channel_dim`. If `weight_sums` is given, the input's zero
  /// points have yet to be taken out of the sums.
  void finish(const Call& call, const std::int32_t* sums, int64_t channel_dim,
              const std::int32_t* weight_sums = nullptr) const;

  TensorView input_scale;
  TensorView input_zero_point;
  TensorView weight;
  TensorView weight_scale;
  TensorView weight_zero_point;
  TensorView bias;
  std::optional<Epilogue> epilogue;  ///< empty if the plugin lacks the activation
  float residual_scale;
  float residual_zero_point;
  float inverse_scale;
  int64_t output_zero_point;
  IntList output_range;
};

}  // namespace opmux::onednn
