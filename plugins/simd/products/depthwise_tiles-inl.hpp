// The innermost loops of a depthwise convolution whose vectors run along the channels. A tile is
// several neighbouring pixels of one line, so each input that it loads serves several of them.
#if defined(OPMUX_SIMD_PRODUCTS_DEPTHWISE_TILES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_DEPTHWISE_TILES
#undef OPMUX_SIMD_PRODUCTS_DEPTHWISE_TILES
#else
#define OPMUX_SIMD_PRODUCTS_DEPTHWISE_TILES
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "math/basics-inl.hpp"
#include "products/convolution.hpp"
#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

inline constexpr size_t kTallestFilter = 7;

/// One line of the output, in some of its channels: at least a vector of them.
struct FilterLine {
  /// The input's line for each row of the filter, or null for one in the padding.
  std::array<const float*, kTallestFilter> inputs{};
  int64_t height = 0;
  int64_t fresh_rows = 0;   ///< how many of the last of those are not in the cache yet
  int64_t input_pitch = 0;  ///< from pixel to pixel
  int64_t input_width = 0;
  int64_t padding = 0;
  const float* zeros = nullptr;  ///< stands for each pixel of the padding
  /// For each vector of channels, the whole filter. The last vector overlaps the one before it.
  const float* weights = nullptr;
  const float* biases = nullptr;
  int64_t channels = 0;
  float* out = nullptr;
  int64_t out_pitch = 0;
  int64_t out_width = 0;
  float ceiling = 0;  ///< of a clamp whose floor is 0; or 0 for none
};

/// `pixels` has a row of pointers to the input's pixels for each row of the filter. The first
/// `count` pixels of the tile are stored.
template <size_t Pixels, size_t Taps, size_t Stride>
HWY_NOINLINE void filter_through_channels(const FilterLine& line, const float* const* pixels,
                                          float* out, int64_t count) {
  constexpr size_t kReach = ((Pixels - 1) * Stride) + Taps;
  const hn::ScalableTag<float> d;
  using V = hn::Vec<decltype(d)>;
  const float* const* const end = pixels + (static_cast<size_t>(line.height) * kReach);
  const int64_t last = line.channels - kVectorWidth<float>;
  const int64_t out_pitch = line.out_pitch;
  const float* weights = line.weights;
  for (int64_t next = 0; next < last + kVectorWidth<float>; next += kVectorWidth<float>) {
    const int64_t channel = std::min(next, last);
    std::array<V, Pixels> sums;
    const V bias = hn::LoadU(d, line.biases + channel);
    HWY_UNROLL(8)
    for (size_t i = 0; i < Pixels; ++i) sums[i] = bias;
    for (const float* const* row = pixels; row != end; row += kReach) {
      std::array<V, Taps> taps;
      HWY_UNROLL(8)
      for (size_t k = 0; k < Taps; ++k, weights += kVectorWidth<float>)
        taps[k] = hn::Load(d, weights);
      HWY_UNROLL(24)
      for (size_t x = 0; x < kReach; ++x) {
        const V input = hn::LoadU(d, row[x] + channel);
        HWY_UNROLL(8)
        for (size_t k = 0; k < Taps; ++k) {
          if (x < k || (x - k) % Stride != 0 || (x - k) / Stride >= Pixels) continue;
          V& sum = sums[(x - k) / Stride];
          sum = hn::MulAdd(input, taps[k], sum);
        }
      }
    }
    if (line.ceiling != 0) {
      const V ceiling = hn::Set(d, line.ceiling);
      HWY_UNROLL(8)
      for (size_t i = 0; i < Pixels; ++i)
        sums[i] = no_more_than(ceiling, no_less_than(hn::Zero(d), sums[i]));
    }
    float* to = out + channel;
    HWY_UNROLL(8)
    for (size_t i = 0; i < Pixels; ++i) {
      if (std::cmp_greater_equal(i, count)) break;
      hn::StoreU(sums[i], d, to);
      to += out_pitch;
    }
  }
}

/// A tile goes across its pixels once for each vector of channels, which the processor's own
/// prefetching does not foresee. With many channels, each pixel is a stream that it does follow.
inline void prefetch_next_tile(const FilterLine& line, int64_t out_x, int64_t pixels,
                               int64_t input_x, int64_t stride) {
  constexpr int64_t kItem = sizeof(float);
  constexpr int64_t kMostChannels = 64;
  if (line.fresh_rows == 0 || std::max(line.input_pitch, line.out_pitch) > kMostChannels) return;
  const int64_t bytes = pixels * line.channels * kItem;
  for (int64_t row = line.height - line.fresh_rows; row < line.height; ++row) {
    if (const float* const input = line.inputs[static_cast<size_t>(row)])
      prefetch_lines(input + (input_x * line.input_pitch), bytes * stride);
  }
  prefetch_lines(line.out + (out_x * line.out_pitch), bytes);
}

template <size_t Pixels, size_t Taps, size_t Stride>
void filter_in_tiles(const FilterLine& line) {
  constexpr int64_t kReach = ((Pixels - 1) * Stride) + Taps;
  std::array<const float*, kTallestFilter * kReach> pixels;
  for (int64_t x = 0; x < line.out_width; x += int64_t{Pixels}) {
    const int64_t left = (x * int64_t{Stride}) - line.padding;
    const int64_t begin = std::clamp<int64_t>(-left, 0, kReach);
    const int64_t end = std::clamp(line.input_width - left, begin, kReach);
    const int64_t pitch = line.input_pitch;
    const float** row = pixels.data();
    for (size_t y = 0; std::cmp_less(y, line.height); ++y, row += kReach) {
      const float* const input = line.inputs[y];
      if (input == nullptr || end - begin < kReach) std::fill_n(row, kReach, line.zeros);
      if (input == nullptr) continue;
      for (int64_t i = begin; i < end; ++i) row[i] = input + ((left + i) * pitch);
    }
    prefetch_next_tile(line, x + int64_t{Pixels}, Pixels, left + kReach, Stride);
    filter_through_channels<Pixels, Taps, Stride>(
        line, pixels.data(), line.out + (x * line.out_pitch), line.out_width - x);
  }
}

using LineFilter = void (*)(const FilterLine&);

/// Of the widths of tile, this takes the one that wastes least at the end of a line.
template <size_t Taps, size_t Stride>
LineFilter line_filter_of_width(int64_t width) {
  const auto cost = [&](int64_t pixels) HWY_ATTR { return ceil_div(width, pixels) * (pixels + 2); };
  if (cost(5) < std::min(cost(7), cost(8))) return filter_in_tiles<5, Taps, Stride>;
  return cost(7) < cost(8) ? filter_in_tiles<7, Taps, Stride> : filter_in_tiles<8, Taps, Stride>;
}

/// Null if there are no tiles for this axis.
inline LineFilter line_filter_for(const ConvolutionAxis& axis_w) {
  const auto with_taps = [&]<size_t Taps>() HWY_ATTR {
    return axis_w.stride == 1 ? line_filter_of_width<Taps, 1>(axis_w.out)
                              : line_filter_of_width<Taps, 2>(axis_w.out);
  };
  if (axis_w.stride > 2 || axis_w.dilation != 1) return nullptr;
  if (axis_w.kernel_size == 3) return with_taps.template operator()<3>();
  if (axis_w.kernel_size == 5) return with_taps.template operator()<5>();
  return axis_w.kernel_size == 7 ? with_taps.template operator()<7>() : nullptr;
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
