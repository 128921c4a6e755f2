// Convolutions in which each channel is filtered by itself, with vectors along the channels.
#if defined(OPMUX_SIMD_PRODUCTS_DEPTHWISE_CHANNELS) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_DEPTHWISE_CHANNELS
#undef OPMUX_SIMD_PRODUCTS_DEPTHWISE_CHANNELS
#else
#define OPMUX_SIMD_PRODUCTS_DEPTHWISE_CHANNELS
#endif

#include <algorithm>
#include <array>
#include <vector>

#include "products/convolution.hpp"
#include "products/fusion-inl.hpp"
#include "products/gemm_packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

inline bool suits_depthwise_channels(const Convolution& conv) {
  const ConvolutionAxis& axis_d = conv.axes[0];
  return conv.group_inputs == 1 && conv.group_outputs == 1 && conv.groups >= kVectorWidth<float> &&
         axis_d.in == 1 && axis_d.padding == 0;
}

/// The kernel positions along one dim that fall inside the image.
struct KernelRange {
  KernelRange(const ConvolutionAxis& axis, int64_t place) {
    int64_t start = (place * axis.stride) - axis.padding;
    int64_t end = axis.kernel_size;
    for (; first < end && start < 0; ++first) start += axis.dilation;
    while (end > first && start + ((end - first - 1) * axis.dilation) >= axis.in) --end;
    count = end - first;
    offset = count == 0 ? 0 : start * axis.input_stride;
  }

  int64_t first = 0;
  int64_t count;
  int64_t offset;  ///< of the first one's pixel
};

/// Neighbouring output pixels that have the same kernel positions inside the image.
template <class S, class T = WideOf<S>>
struct ChannelFilter {
  const S* input = nullptr;    ///< at the first pixel's first kernel position
  const T* weights = nullptr;  ///< at that position, one for each channel
  const T* biases = nullptr;
  T* out = nullptr;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t pixel_stride = 0;
  int64_t kernel_x_stride = 0;
  int64_t kernel_y_stride = 0;
  int64_t weights_y_stride = 0;
};

template <size_t Pixels, size_t Vectors, class S, class T>
HWY_INLINE void filter_tile(const ChannelFilter<S, T>& filter, int64_t channel) {
  const hn::ScalableTag<T> d;
  std::array<hn::Vec<decltype(d)>, Pixels * Vectors> sums;
  const auto place = [](size_t i, int64_t pitch) HWY_ATTR {
    return (static_cast<int64_t>(i / Vectors) * pitch) +
           (static_cast<int64_t>(i % Vectors) * kVectorWidth<T>);
  };
  HWY_UNROLL(16)
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = hn::LoadU(d, filter.biases + channel + place(i, 0));
  for (int64_t y = 0; y < filter.height; ++y) {
    const S* input = filter.input + (y * filter.kernel_y_stride) + channel;
    const T* weights = filter.weights + (y * filter.weights_y_stride) + channel;
    for (int64_t x = 0; x < filter.width;
         ++x, input += filter.kernel_x_stride, weights += filter.channels) {
      HWY_UNROLL(16)
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i] = hn::MulAdd(load_widening(d, input + place(i, filter.pixel_stride)),
                             hn::LoadU(d, weights + place(i, 0)), sums[i]);
      }
    }
  }
  HWY_UNROLL(16)
  for (size_t i = 0; i < sums.size(); ++i)
    hn::StoreU(sums[i], d, filter.out + channel + place(i, filter.channels));
}

template <size_t Pixels, size_t Vectors, class S, class T>
HWY_NOINLINE void filter_pixels(const ChannelFilter<S, T>& shared) {
  const ChannelFilter<S, T> filter = shared;
  constexpr int64_t kChunk = Vectors * kVectorWidth<T>;
  int64_t channel = 0;
  for (; channel + kChunk <= filter.channels; channel += kChunk)
    filter_tile<Pixels, Vectors>(filter, channel);
  // The last vector overlaps the one before it.
  for (; channel < filter.channels; channel += kVectorWidth<T>)
    filter_tile<Pixels, 1>(filter, std::min(channel, filter.channels - kVectorWidth<T>));
}

/// Fills `filter.out` with the pixels [begin, end) of one line. The filter comes at the line's
/// first pixel and first row of the kernel.
template <class S, class T>
void filter_line(const ChannelFilter<S, T>& line, const ConvolutionAxis& axis_w, int64_t begin,
                 int64_t end) {
  constexpr int64_t kPixels = 4;
  ChannelFilter<S, T> filter = line;
  for (int64_t x = begin; x < end;) {
    const KernelRange inside(axis_w, x);
    filter.input = line.input + inside.offset;
    filter.weights = line.weights + (inside.first * line.channels);
    filter.width = inside.count;
    filter.out = line.out + ((x - begin) * line.channels);
    if (inside.count == axis_w.kernel_size && x + kPixels <= end &&
        KernelRange(axis_w, x + kPixels - 1).count == axis_w.kernel_size) {
      filter_pixels<kPixels, 2>(filter);
      x += kPixels;
    } else {
      filter_pixels<1, 4>(filter);
      ++x;
    }
  }
}

/// The input's channels are contiguous. `out` and the residual have a row for each pixel.
template <class S, class T = WideOf<S>>
void convolve_depthwise_channels(const Call& call, const Convolution& conv, const Matrix& out,
                                 const Fusion& fusion) {
  const ConvolutionAxis& axis_h = conv.axes[1];
  const ConvolutionAxis& axis_w = conv.axes[2];
  const int64_t channels = conv.groups;
  // One constant may also be the weight of a convolution with other groups. Each way of packing it
  // has keys of its own length: 0 in FlatView, 1 for tiles, 2 for patch lines, 4 in PackedWeight.
  const std::array key{axis_h.kernel_size, axis_w.kernel_size, channels};
  const auto weights = prepared(call, Convolution::kWeight, key, [&]() HWY_ATTR {
    std::vector<T> by_kernel_pos(static_cast<size_t>(conv.kernel_numel() * channels));
    const TensorView weight = conv.weight;
    for (int64_t y = 0; y < axis_h.kernel_size; ++y) {
      const Matrix line{weight.address(y * weight.stride(-2)), weight.dtype(), weight.stride(-1),
                        weight.stride(0)};
      stage_block(call, line, axis_w.kernel_size, channels,
                  by_kernel_pos.data() + (y * axis_w.kernel_size * channels), channels);
    }
    return by_kernel_pos;
  });
  ThreadScratch bias_scratch(call);
  T* const biases = bias_scratch.reserve<T>(channels);
  if (conv.bias) {
    stage_block(call, Matrix::of(conv.bias), 1, channels, biases, channels);
  } else {
    std::fill_n(biases, channels, T{0});
  }
  const bool in_place = !kIsHalf<S> && out.column_stride == 1 && out.row_stride == channels;
  // This many pixels stay in the first-level cache until the residual and the activation are
  // applied.
  const int64_t piece = std::min(axis_w.out, round_up(ceil_div(2048, channels), 8));
  const auto* const expression =
      for_blocks_of(conv.expression, out, conv.output.size(0) * conv.pixels(), channels);
  const auto run_lines = [&](int64_t begin, int64_t end) HWY_ATTR {
    ThreadScratch scratch(call);
    ChannelFilter<S, T> filter{.biases = biases,
                               .out = scratch.reserve<T>(in_place ? 0 : piece * channels),
                               .channels = channels,
                               .pixel_stride = axis_w.stride * axis_w.input_stride,
                               .kernel_x_stride = axis_w.kernel_offset(1),
                               .kernel_y_stride = axis_h.kernel_offset(1),
                               .weights_y_stride = axis_w.kernel_size * channels};
    FinishedRows finished(expression, out.from(begin * axis_w.out, 0), channels);
    for (int64_t line = begin; line < end; ++line) {
      const KernelRange inside(axis_h, line % axis_h.out);
      filter.input =
          conv.input.data<S>() + (line / axis_h.out * conv.input.stride(0)) + inside.offset;
      filter.weights = weights->data() + (inside.first * filter.weights_y_stride);
      filter.height = inside.count;
      for (int64_t x = 0; x < axis_w.out; x += piece) {
        const int64_t pixel = (line * axis_w.out) + x;
        const int64_t count = std::min(piece, axis_w.out - x);
        if (in_place) filter.out = out.from(pixel, 0).as<T>();
        filter_line(filter, axis_w, x, x + count);
        if (!fusion.is_none())
          apply_fusion(call, fusion.from(pixel, 0), {filter.out, kDTypeOf<T>, channels, 1}, count,
                       channels);
        for (int64_t i = 0; i < count && !in_place; ++i) {
          convert(call, out.from(pixel + i, 0).data, out.dtype, out.column_stride,
                  filter.out + (i * channels), kDTypeOf<T>, 1, channels);
        }
        finished.add(count);
      }
    }
    finished.flush();
  };
  call.parallel_for(conv.output.size(0) * axis_h.out,
                    grain_for(axis_w.out * channels * (conv.kernel_numel() + 4) / 8), run_lines);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
