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
#include "products/gemm-packing-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

inline bool suits_depthwise_channels(const Convolution& conv) {
  const ConvolutionAxis& deep = conv.axes[0];
  return conv.group_inputs == 1 && conv.group_outputs == 1 && conv.groups >= kVectorWidth<float> &&
         deep.in == 1 && deep.padding == 0;
}

/// The taps along one dim that fall inside the image.
struct TapRange {
  TapRange(const ConvolutionAxis& axis, int64_t place) {
    int64_t start = (place * axis.stride) - axis.padding;
    int64_t end = axis.taps;
    for (; first < end && start < 0; ++first) start += axis.dilation;
    while (end > first && start + ((end - first - 1) * axis.dilation) >= axis.in) --end;
    count = end - first;
    offset = count == 0 ? 0 : start * axis.input_stride;
  }

  int64_t first = 0;
  int64_t count;
  int64_t offset;  ///< of the first one's pixel
};

/// Neighbouring output pixels that have the same taps inside the image.
template <class S, class T = WideOf<S>>
struct ChannelFilter {
  const S* input = nullptr;    ///< at the first pixel's first tap
  const T* weights = nullptr;  ///< at that tap; a tap has one for each channel
  const T* biases = nullptr;
  T* out = nullptr;
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 0;
  int64_t pixel_step = 0;
  int64_t tap_step = 0;
  int64_t line_step = 0;
  int64_t weights_line_step = 0;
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
    const S* input = filter.input + (y * filter.line_step) + channel;
    const T* weights = filter.weights + (y * filter.weights_line_step) + channel;
    for (int64_t x = 0; x < filter.width;
         ++x, input += filter.tap_step, weights += filter.channels) {
      HWY_UNROLL(16)
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i] = hn::MulAdd(load_widening(d, input + place(i, filter.pixel_step)),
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
  constexpr int64_t kStep = Vectors * kVectorWidth<T>;
  int64_t channel = 0;
  for (; channel + kStep <= filter.channels; channel += kStep)
    filter_tile<Pixels, Vectors>(filter, channel);
  // The last vector overlaps the one before it.
  for (; channel < filter.channels; channel += kVectorWidth<T>)
    filter_tile<Pixels, 1>(filter, std::min(channel, filter.channels - kVectorWidth<T>));
}

/// Fills `filter.out` with the pixels [begin, end) of one line. The filter comes at the line's
/// first pixel and first row of taps.
template <class S, class T>
void filter_line(const ChannelFilter<S, T>& line, const ConvolutionAxis& across, int64_t begin,
                 int64_t end) {
  constexpr int64_t kPixels = 4;
  ChannelFilter<S, T> filter = line;
  for (int64_t x = begin; x < end;) {
    const TapRange taps(across, x);
    filter.input = line.input + taps.offset;
    filter.weights = line.weights + (taps.first * line.channels);
    filter.width = taps.count;
    filter.out = line.out + ((x - begin) * line.channels);
    if (taps.count == across.taps && x + kPixels <= end &&
        TapRange(across, x + kPixels - 1).count == across.taps) {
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
  const ConvolutionAxis& down = conv.axes[1];
  const ConvolutionAxis& across = conv.axes[2];
  const int64_t channels = conv.groups;
  const auto weights = prepared(call, Convolution::kWeight, {}, [&]() HWY_ATTR {
    std::vector<T> by_tap(static_cast<size_t>(conv.taps() * channels));
    const TensorView weight = conv.weight;
    for (int64_t y = 0; y < down.taps; ++y) {
      const Matrix line{weight.address(y * weight.stride(-2)), weight.dtype(), weight.stride(-1),
                        weight.stride(0)};
      stage_block(call, line, across.taps, channels, by_tap.data() + (y * across.taps * channels),
                  channels);
    }
    return by_tap;
  });
  BlockRoom biases_room(call);
  T* const biases = biases_room.room_for<T>(channels);
  if (conv.bias) {
    stage_block(call, Matrix::of(conv.bias), 1, channels, biases, channels);
  } else {
    std::fill_n(biases, channels, T{0});
  }
  const bool in_place = !kIsHalf<S> && out.column_stride == 1 && out.row_stride == channels;
  // So many pixels stay in the first-level cache until their fusion.
  const int64_t piece = std::min(across.out, whole_steps(steps_over(2048, channels), 8));
  const auto run_lines = [&](int64_t begin, int64_t end) HWY_ATTR {
    BlockRoom room(call);
    ChannelFilter<S, T> filter{.biases = biases,
                               .out = room.room_for<T>(in_place ? 0 : piece * channels),
                               .channels = channels,
                               .pixel_step = across.stride * across.input_stride,
                               .tap_step = across.tap_offset(1),
                               .line_step = down.tap_offset(1),
                               .weights_line_step = across.taps * channels};
    for (int64_t line = begin; line < end; ++line) {
      const TapRange taps(down, line % down.out);
      filter.input = conv.input.data<S>() + (line / down.out * conv.input.stride(0)) + taps.offset;
      filter.weights = weights->data() + (taps.first * filter.weights_line_step);
      filter.height = taps.count;
      for (int64_t x = 0; x < across.out; x += piece) {
        const int64_t pixel = (line * across.out) + x;
        const int64_t count = std::min(piece, across.out - x);
        if (in_place) filter.out = out.from(pixel, 0).as<T>();
        filter_line(filter, across, x, x + count);
        if (!fusion.is_none())
          apply_fusion(call, fusion.from(pixel, 0), {filter.out, kDTypeOf<T>, channels, 1}, count,
                       channels);
        for (int64_t i = 0; i < count && !in_place; ++i) {
          convert(call, out.from(pixel + i, 0).data, out.dtype, out.column_stride,
                  filter.out + (i * channels), kDTypeOf<T>, 1, channels);
        }
      }
    }
  };
  call.parallel_for(conv.output.size(0) * down.out,
                    grain_for(across.out * channels * (conv.taps() + 4) / 8), run_lines);
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
