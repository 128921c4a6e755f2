// The commonest depthwise convolution, 3 by 3 and keeping the image's size, with no copy of the
// image: the filter stays in registers and slides down one vector's width of columns at a time.
#if defined(OPMUX_SIMD_PRODUCTS_DEPTHWISE_3X3) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_DEPTHWISE_3X3
#undef OPMUX_SIMD_PRODUCTS_DEPTHWISE_3X3
#else
#define OPMUX_SIMD_PRODUCTS_DEPTHWISE_3X3
#endif

#include <algorithm>
#include <array>

#include "products/convolution.hpp"
#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

inline bool suits_depthwise_3x3(const Convolution& conv) {
  const auto& [axis_d, axis_h, axis_w] = conv.axes;
  const auto keeps_size = [](const ConvolutionAxis& axis) HWY_ATTR {
    return axis.kernel_size == 3 && axis.padding == 1 && axis.stride == 1 && axis.dilation == 1 &&
           axis.in == axis.out;
  };
  return conv.input.dtype() == DType::Float32 && conv.input.rank() == 4 && conv.group_inputs == 1 &&
         conv.group_outputs == 1 && keeps_size(axis_h) && keeps_size(axis_w) &&
         axis_w.input_stride == 1 && conv.output.stride(3) == 1;
}

/// Some rows of one channel.
struct SlidingBand {
  std::array<float, 9> weights;
  float bias;
  const float* in;
  float* out;
  int64_t in_pitch;
  int64_t out_pitch;
  int64_t rows;
  int64_t width;
  bool has_row_above;
  bool has_row_below;
};

/// The columns from `x` on. At an edge of the image, the neighbours come by sliding in a zero.
template <bool AtLeft, bool AtRight>
HWY_NOINLINE void slide_3x3(const SlidingBand& band, int64_t x) {
  const hn::ScalableTag<float> d;
  using V = hn::Vec<decltype(d)>;
  std::array<V, 9> weights;
  HWY_UNROLL(9)
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = hn::Set(d, band.weights[i]);
  const V bias = hn::Set(d, band.bias);
  const int64_t width = band.width;
  const int64_t in_pitch = band.in_pitch;
  const int64_t out_pitch = band.out_pitch;
  const auto load = [&](const float* from) HWY_ATTR {
    const V middle = AtLeft && AtRight ? load_widening(d, from, width) : hn::LoadU(d, from);
    return std::array{AtLeft ? hn::Slide1Up(d, middle) : hn::LoadU(d, from - 1), middle,
                      AtRight ? hn::Slide1Down(d, middle) : hn::LoadU(d, from + 1)};
  };
  const auto add = [&](V sum, const std::array<V, 3>& line, size_t row) HWY_ATTR {
    sum = hn::MulAdd(weights[3 * row], line[0], sum);
    sum = hn::MulAdd(weights[(3 * row) + 1], line[1], sum);
    return hn::MulAdd(weights[(3 * row) + 2], line[2], sum);
  };
  const auto store = [&](V sum, float* to) HWY_ATTR {
    if (AtLeft && AtRight && width < kVectorWidth<float>) return store_by_halves(sum, d, to, width);
    hn::StoreU(sum, d, to);
  };

  const float* in = band.in + x;
  float* out = band.out + x;
  // Going down columns defeats the CPU's own prefetching, so this fetches the next band.
  const int64_t in_ahead = band.rows * in_pitch;
  const int64_t out_ahead = band.rows * out_pitch;
  const std::array<V, 3> first = load(in);
  V current = add(band.has_row_above ? add(bias, load(in - in_pitch), 0) : bias, first, 1);
  V next = add(bias, first, 0);
  for (int64_t left = band.rows - 1; left > 0; --left, out += out_pitch) {
    in += in_pitch;
    __builtin_prefetch(in + in_ahead, 0, 2);
    __builtin_prefetch(out + out_ahead, 0, 2);
    const std::array<V, 3> line = load(in);
    store(add(current, line, 2), out);
    current = add(next, line, 1);
    next = add(bias, line, 0);
  }
  store(band.has_row_below ? add(current, load(in + in_pitch), 2) : current, out);
}

inline void slide_3x3_across(const SlidingBand& band) {
  const int64_t last = band.width - kVectorWidth<float>;
  if (last <= 0) return slide_3x3<true, true>(band, 0);
  slide_3x3<true, false>(band, 0);
  for (int64_t x = kVectorWidth<float>; x < last; x += kVectorWidth<float>)
    slide_3x3<false, false>(band, x);
  slide_3x3<false, true>(band, last);
}

inline void convolve_depthwise_3x3(const Call& call, const Convolution& conv) {
  constexpr int64_t kBandSize = 3200;
  const TensorView input = conv.input;
  const TensorView weight = conv.weight;
  const TensorView output = conv.output;
  const int64_t height = input.size(2);
  const int64_t width = input.size(3);
  const int64_t band_height = even_chunk(height, std::max<int64_t>(kBandSize / width, 8));
  const auto run_rows = [&](int64_t begin, int64_t end) HWY_ATTR {
    SlidingBand band{};
    band.in_pitch = input.stride(2);
    band.out_pitch = output.stride(2);
    band.width = width;
    int64_t y = begin % height;
    int64_t channel = begin / height % conv.groups;
    int64_t image = begin / height / conv.groups;
    for (int64_t row = begin; row < end; row += band.rows) {
      const float* filter = weight.data<float>() + (channel * weight.stride(0));
      HWY_UNROLL(9)
      for (int64_t kernel_pos = 0; kernel_pos < 9; ++kernel_pos) {
        band.weights[static_cast<size_t>(kernel_pos)] =
            filter[(kernel_pos / 3 * weight.stride(2)) + (kernel_pos % 3 * weight.stride(3))];
      }
      if (conv.bias) band.bias = conv.bias.data<float>()[channel * conv.bias.stride(0)];
      const auto place = [&](TensorView images) HWY_ATTR {
        return images.data<float>() + (image * images.stride(0)) + (channel * images.stride(1)) +
               (y * images.stride(2));
      };
      band.in = place(input);
      band.out = place(output);
      band.rows = std::min({band_height, height - y, end - row});
      band.has_row_above = y > 0;
      y += band.rows;
      band.has_row_below = y < height;
      slide_3x3_across(band);
      if (y < height) continue;
      y = 0;
      if (++channel < conv.groups) continue;
      channel = 0;
      ++image;
    }
  };
  call.parallel_for(output.numel() / width, grain_for(width + 8), run_rows);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
