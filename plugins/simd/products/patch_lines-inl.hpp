// The first layer of an image model has few channels, so a patch is too short to gather by itself.
// Here the input's lines under one line of the output are interleaved, pixel by pixel. Each patch
// is then one run of memory, and a product reads the overlapping runs where they lie.
#if defined(OPMUX_SIMD_PRODUCTS_PATCH_LINES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_PATCH_LINES
#undef OPMUX_SIMD_PRODUCTS_PATCH_LINES
#else
#define OPMUX_SIMD_PRODUCTS_PATCH_LINES
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include "products/convolution.hpp"
#include "products/expression_epilogue.hpp"
#include "products/gemm-inl.hpp"
#include "products/packed_memory.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

template <size_t Channels>
void spread_pixels(const float* from, int64_t from_pitch, float* to, int64_t to_pitch,
                   int64_t count) {
  HWY_UNROLL(4)
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + (i * to_pitch), from + (i * from_pitch), Channels * sizeof(float));
}

inline constexpr std::array kSpreadPixels{spread_pixels<1>, spread_pixels<2>, spread_pixels<3>,
                                          spread_pixels<4>};

/// Each line's product packs the weights again, which is cheap only if they are few and the line is
/// long.
inline bool suits_patch_lines(const Convolution& conv) {
  constexpr int64_t kMostWeights = 16 << 10;
  constexpr int64_t kShortestLine = 16;
  const ConvolutionAxis& axis_w = conv.axes[2];
  return conv.input.dtype() == DType::Float32 && conv.input.rank() == 4 && conv.groups == 1 &&
         !conv.transposed && conv.group_inputs <= std::ssize(kSpreadPixels) &&
         conv.weight.numel() <= kMostWeights && axis_w.dilation == 1 &&
         axis_w.stride < axis_w.kernel_size && axis_w.out >= kShortestLine;
}

/// A row for each element of a patch: by the filter's column, then its row, then the channel.
inline auto transposed_filters(TensorView weight) {
  auto transposed = allocate_packed<float>(weight.numel());
  float* to = transposed.get();
  for (int64_t x = 0; x < weight.size(3); ++x) {
    for (int64_t y = 0; y < weight.size(2); ++y) {
      for (int64_t c = 0; c < weight.size(1); ++c) {
        const float* const from = weight.data<float>() + (x * weight.stride(3)) +
                                  (y * weight.stride(2)) + (c * weight.stride(1));
        for (int64_t i = 0; i < weight.size(0); ++i) *to++ = from[i * weight.stride(0)];
      }
    }
  }
  return transposed;
}

/// The input's channels are contiguous. `out` and the residual have a row for each pixel.
inline void multiply_patch_lines(const Call& call, const Convolution& conv, const Matrix& out,
                                 const Fusion& fusion) {
  const ConvolutionAxis& axis_h = conv.axes[1];
  const ConvolutionAxis& axis_w = conv.axes[2];
  const int64_t channels = conv.group_inputs;
  const int64_t pitch = axis_h.kernel_size * channels;
  const int64_t reach = axis_w.reach(axis_w.out);
  const int64_t left = std::min(axis_w.padding, reach);
  const int64_t count = std::min(axis_w.in, reach - left);
  const auto weights = prepared(call, Convolution::kWeight, {pitch, conv.group_outputs},
                                [&]() HWY_ATTR { return transposed_filters(conv.weight); });
  const Product whole{.rows = conv.output.size(0) * conv.pixels(),
                      .depth = axis_w.kernel_size * pitch,
                      .columns = conv.group_outputs,
                      .b = {weights->get(), DType::Float32, conv.group_outputs, 1},
                      .out = out,
                      .added = conv.bias ? Matrix::of(conv.bias) : Matrix(),
                      .fusion = fusion};
  const auto* const expression = for_blocks_of(conv.expression, out, whole.rows, whole.columns);
  const auto spread = kSpreadPixels[static_cast<size_t>(channels - 1)];
  const auto run_lines = [&](int64_t begin, int64_t end) HWY_ATTR {
    static constexpr std::array<float, kSpreadPixels.size()> kZeros{};
    ThreadScratch scratch(call);
    ThreadScratch gemm_scratch(call);
    auto* const patches = scratch.reserve<float>(reach * pitch);
    std::fill_n(patches, reach * pitch, 0.0F);
    FinishedRows finished(expression, out.from(begin * axis_w.out, 0), whole.columns);
    for (int64_t line = begin; line < end; ++line) {
      const float* const image =
          conv.input.data<float>() + (line / axis_h.out * conv.input.stride(0));
      const int64_t top = (line % axis_h.out * axis_h.stride) - axis_h.padding;
      for (int64_t row = 0; row < axis_h.kernel_size; ++row) {
        const int64_t y = top + (row * axis_h.dilation);
        const bool is_inside = y >= 0 && y < axis_h.in;
        spread(is_inside ? image + (y * axis_h.input_stride) : kZeros.data(),
               is_inside ? axis_w.input_stride : 0, patches + (left * pitch) + (row * channels),
               pitch, count);
      }
      Product part = whole.part(line * axis_w.out, axis_w.out, 0, whole.columns);
      part.a = {patches, DType::Float32, axis_w.stride * pitch, 1};
      multiply(call, part, gemm_scratch);
      finished.add(axis_w.out);
    }
    finished.flush();
  };
  call.parallel_for(conv.output.size(0) * axis_h.out,
                    grain_for(axis_w.out * conv.weight.numel() / 8), run_lines);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
