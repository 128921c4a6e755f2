// A convolution is its weights times a matrix with one column of inputs for each output pixel
// (im2col). That matrix is never stored: each block goes straight from the image into a product's
// panels.
#if defined(OPMUX_SIMD_PRODUCTS_PATCHES) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_PRODUCTS_PATCHES
#undef OPMUX_SIMD_PRODUCTS_PATCHES
#else
#define OPMUX_SIMD_PRODUCTS_PATCHES
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "products/convolution.hpp"
#include "products/gemm-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE::inline products {

/// Coordinates in a padded image are held in lanes of 32 bits.
inline constexpr int64_t kLargestPaddedSize = 1 << 30;

/// One vector's worth of output pixels: where each one's window starts in the image.
template <class T>
struct PatchCorners {
  using Coordinate = hwy::MakeUnsigned<T>;
  static constexpr size_t kLanes = kVectorWidth<T>;

  /// Takes `count` pixels from `place` on, and moves that past them.
  PatchCorners(const Convolution& conv, std::array<int64_t, 3>& place, int64_t count) {
    for (auto& along : coordinates) along.fill(kLargestPaddedSize);
    for (size_t lane = 0; std::cmp_less(lane, count); ++lane) {
      int64_t offset = 0;
      HWY_UNROLL(3)
      for (size_t dim = 0; dim < 3; ++dim) {
        const ConvolutionAxis& axis = conv.axes[dim];
        const int64_t start = (place[dim] * axis.stride) - axis.padding;
        coordinates[dim][lane] = static_cast<Coordinate>(start);
        offset += start * axis.input_stride;
      }
      offsets[lane] = offset;
      if (lane == 1) lane_stride = offset - offsets[0];
      if (offset != offsets[0] + (static_cast<int64_t>(lane) * lane_stride)) lane_stride = 0;
      for (size_t dim = 2; ++place[dim] == conv.axes[dim].out && dim > 0; --dim) place[dim] = 0;
    }
  }

  /// The lanes for which `kernel_pos` along one dim is inside the image. A negative coordinate
  /// wraps around to a large one, so one comparison tests both ends.
  HWY_INLINE auto inside(const Convolution& conv, size_t dim, int64_t kernel_pos) const {
    const hn::ScalableTag<Coordinate> d;
    const ConvolutionAxis& axis = conv.axes[dim];
    const auto at = hn::Add(hn::LoadU(d, coordinates[dim].data()),
                            hn::Set(d, static_cast<Coordinate>(kernel_pos * axis.dilation)));
    return hn::RebindMask(hn::ScalableTag<T>(),
                          hn::Lt(at, hn::Set(d, static_cast<Coordinate>(axis.in))));
  }

  bool meets_no_padding(const Convolution& conv) const {
    auto all = inside(conv, 0, 0);
    for (size_t dim = 0; dim < 3; ++dim) {
      all = hn::And(
          all, hn::And(inside(conv, dim, 0), inside(conv, dim, conv.axes[dim].kernel_size - 1)));
    }
    return hn::AllTrue(hn::ScalableTag<T>(), all);
  }

  std::array<std::array<Coordinate, kLanes>, 3> coordinates;
  std::array<int64_t, kLanes> offsets{};
  int64_t lane_stride = 1;  ///< between the offsets, or 0 if they are uneven
};

template <class D, class S>
HWY_INLINE hn::Vec<D> load_even(D d, const S* from) {
  return hn::ConcatEven(d, load_widening(d, from + hn::Lanes(d)), load_widening(d, from));
}

/// One kernel position in several consecutive channels.
struct ChannelRun {
  int64_t offset;  ///< of the first channel's element, from a window's corner
  int64_t channels;
  int64_t channel_stride;
  int64_t extent;  ///< how many elements the image spans
  int64_t pitch;   ///< between two channels' rows in the panel
};

template <class S, class T, class M>
HWY_INLINE void copy_channels(const S* image, const PatchCorners<T>& corners, M inside,
                              const ChannelRun run, T* to) {
  const hn::ScalableTag<T> d;
  const int64_t lane_stride = corners.lane_stride;
  int64_t at = corners.offsets[0] + run.offset;
  // Whole vectors also read what is masked off, which must still be the image's memory.
  const bool loads_whole = (lane_stride == 1 || lane_stride == 2) && at >= 0 &&
                           at <= run.extent - ((run.channels - 1) * run.channel_stride) -
                                     (lane_stride * kVectorWidth<T>);
  if (loads_whole && lane_stride == 1) {
    for (int64_t c = 0; c < run.channels; ++c, at += run.channel_stride, to += run.pitch)
      hn::Store(hn::IfThenElseZero(inside, load_widening(d, image + at)), d, to);
  } else if (loads_whole) {
    for (int64_t c = 0; c < run.channels; ++c, at += run.channel_stride, to += run.pitch)
      hn::Store(hn::IfThenElseZero(inside, load_even(d, image + at)), d, to);
  } else {
    for (int64_t c = 0; c < run.channels; ++c) hn::Store(hn::Zero(d), d, to + (c * run.pitch));
    for (std::uint64_t lanes = hn::BitsFromMask(d, inside); lanes != 0; lanes &= lanes - 1) {
      const size_t lane = hwy::Num0BitsBelowLS1Bit_Nonzero64(lanes);
      const S* from = image + (corners.offsets[lane] + run.offset);
      for (int64_t c = 0; c < run.channels; ++c)
        (to + lane)[c * run.pitch] = cast<T>(from[c * run.channel_stride]);
    }
  }
}

/// Where no lane meets the padding, a row of the panel is one load at its offset from the corners.
template <class S, class T>
HWY_INLINE void copy_inner_patches(const S* corner, int64_t lane_stride, const int64_t* offsets,
                                   int64_t depth, T* to) {
  const hn::ScalableTag<T> d;
  if (lane_stride == 1) {
    for (int64_t k = 0; k < depth; ++k, to += kPanelWidth<T>)
      hn::Store(load_widening(d, corner + offsets[k]), d, to);
    return;
  }
  for (int64_t k = 0; k < depth; ++k, to += kPanelWidth<T>)
    hn::Store(load_even(d, corner + offsets[k]), d, to);
}

/// The offsets from a corner of `depth` rows of patches.
inline void list_patch_rows(const Convolution& conv, int64_t channel_stride, int64_t first_row,
                            int64_t depth, int64_t* offsets) {
  const auto& [axis_d, axis_h, axis_w] = conv.axes;
  const int64_t line = first_row / axis_w.kernel_size;
  int64_t x = first_row % axis_w.kernel_size;
  int64_t y = line % axis_h.kernel_size;
  int64_t z = line / axis_h.kernel_size % axis_d.kernel_size;
  int64_t channel = line / axis_h.kernel_size / axis_d.kernel_size;
  for (int64_t k = 0; k < depth; x = 0) {
    const int64_t start =
        (channel * channel_stride) + axis_d.kernel_offset(z) + axis_h.kernel_offset(y);
    for (; x < axis_w.kernel_size && k < depth; ++x) offsets[k++] = start + axis_w.kernel_offset(x);
    if (++y < axis_h.kernel_size) continue;
    y = 0;
    if (++z < axis_d.kernel_size) continue;
    z = 0;
    ++channel;
  }
}

/// A Product::Gather, whose state is the Convolution and whose `b` is one group of one image, a
/// channel to a row. The rows that it gives go by channel, then by kernel position.
template <class S, class T = WideOf<S>>
void gather_patches(const Product& product, int64_t first_row, int64_t depth, int64_t first_column,
                    int64_t width, void* panels) {
  const Convolution conv = *static_cast<const Convolution*>(product.gather_state);
  const auto& [axis_d, axis_h, axis_w] = conv.axes;
  const int64_t kernel_numel = conv.kernel_numel();
  const int64_t channel_stride = product.b.row_stride;
  int64_t extent = ((conv.group_inputs - 1) * channel_stride) + 1;
  for (const ConvolutionAxis& axis : conv.axes) extent += (axis.in - 1) * axis.input_stride;
  const int64_t first_channel = first_row / kernel_numel;
  const int64_t first_pos = first_row % kernel_numel;
  const int64_t end_channel = (first_row + depth) / kernel_numel;
  const int64_t end_pos = (first_row + depth) % kernel_numel;
  std::array place{first_column / axis_w.out / axis_h.out, first_column / axis_w.out % axis_h.out,
                   first_column % axis_w.out};
  std::array<int64_t, kBlockDepth> offsets;
  list_patch_rows(conv, channel_stride, first_row, depth, offsets.data());
  const int64_t furthest = *std::max_element(offsets.begin(), offsets.begin() + depth);

  for (int64_t column = 0; column < width; column += kVectorWidth<T>) {
    const PatchCorners<T> corners(conv, place, std::min(kVectorWidth<T>, width - column));
    const int64_t within = column % kPanelWidth<T>;
    T* const to = static_cast<T*>(panels) + ((column - within) * depth) + within;
    if ((corners.lane_stride == 1 || corners.lane_stride == 2) && corners.meets_no_padding(conv) &&
        corners.offsets[0] + furthest + (corners.lane_stride * kVectorWidth<T>) <= extent) {
      copy_inner_patches(product.b.as<S>() + corners.offsets[0], corners.lane_stride,
                         offsets.data(), depth, to);
      continue;
    }
    for (int64_t z = 0, kernel_pos = 0; z < axis_d.kernel_size; ++z) {
      for (int64_t y = 0; y < axis_h.kernel_size; ++y) {
        const auto row_inside = hn::And(corners.inside(conv, 0, z), corners.inside(conv, 1, y));
        const int64_t line = axis_d.kernel_offset(z) + axis_h.kernel_offset(y);
        for (int64_t x = 0; x < axis_w.kernel_size; ++x, ++kernel_pos) {
          const int64_t channel = first_channel + (kernel_pos < first_pos ? 1 : 0);
          const int64_t channels = end_channel + (kernel_pos < end_pos ? 1 : 0) - channel;
          if (channels <= 0) continue;
          copy_channels(
              product.b.as<S>(), corners, hn::And(row_inside, corners.inside(conv, 2, x)),
              {line + axis_w.kernel_offset(x) + (channel * channel_stride), channels,
               channel_stride, extent, kernel_numel * kPanelWidth<T>},
              to + (((channel * kernel_numel) + kernel_pos - first_row) * kPanelWidth<T>));
        }
      }
    }
  }
}

}  // namespace opmux::simd::HWY_NAMESPACE::inline products
HWY_AFTER_NAMESPACE();

#endif
