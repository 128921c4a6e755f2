// Centres, scales and shifts each channel of a batch of images: the last pass of a norm.
#if defined(OPMUX_SIMD_REDUCTIONS_CHANNEL_AFFINE) == defined(HWY_TARGET_TOGGLE)
#ifdef OPMUX_SIMD_REDUCTIONS_CHANNEL_AFFINE
#undef OPMUX_SIMD_REDUCTIONS_CHANNEL_AFFINE
#else
#define OPMUX_SIMD_REDUCTIONS_CHANNEL_AFFINE
#endif

#include <algorithm>
#include <utility>

#include "common/layouts.hpp"
#include "common/widening-inl.hpp"
#include "reductions/row_tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {

/// An input that lies in memory as the output does: densely, with the channels first or last.
struct ChannelLayout {
  TensorView input;
  int64_t batch;
  int64_t channels;
  int64_t pixels;
  bool channels_last = false;
};

inline bool has_channels_last(TensorView tensor, const ChannelLayout& images) {
  return tensor.rank() >= 3 && tensor.size(0) == images.batch &&
         tensor.size(1) == images.channels && is_channels_last(tensor);
}

/// False, with nothing written, if an output has gaps. An input in another layout is copied to the
/// output, to be normalised in place.
inline bool arrange_channels(const Call& call, ChannelLayout& images) {
  const TensorView out = call.output();
  images.channels_last = !out.is_contiguous();
  if (images.channels_last && !has_channels_last(out, images)) return false;
  for (const TensorView statistic : call.outputs().drop(1)) {
    if (!statistic.is_contiguous()) return false;
  }
  const TensorView input = std::exchange(images.input, out);
  if (images.channels_last ? has_channels_last(input, images) : input.is_contiguous()) {
    images.input = input;
    return true;
  }
  const StridedWalk<2> iter = walk_in_memory_order<2>({out, input});
  call.parallel_for(iter.count(), grain_for(1), [&](int64_t begin, int64_t end) HWY_ATTR {
    iter.for_each_row(begin, end, [&](const auto& at, int64_t length) HWY_ATTR {
      call.convert(out.address(at[0]), out.dtype(), iter.row_strides()[0], input.address(at[1]),
                   input.dtype(), iter.row_strides()[1], length);
    });
  });
  return true;
}

/// (x - mean) * scale + bias, for each channel, or each channel of each image.
template <class T>
struct ChannelAffine {
  const T* means;
  const T* scales;
  const T* biases;
  int64_t count;
};

template <class Stored, class T>
HWY_INLINE void apply_to_plane(const Stored* x, Stored* y, int64_t length, T mean, T scale,
                               T bias) {
  write_run(y, length, [=](auto d, int64_t i) HWY_ATTR {
    const auto centred = hn::Sub(load_widened(d, x + i), hn::Set(d, mean));
    return hn::MulAdd(centred, hn::Set(d, scale), hn::Set(d, bias));
  });
}

/// Each of the tile's rows is a single element, so a tile may start and end anywhere in an image.
template <class Stored, class T>
HWY_FLATTEN void apply_to_elements(const ChannelLayout& images, ChannelAffine<T> affine,
                                   const RowTile& tile) {
  const bool by_pixel = images.channels_last || images.pixels == 1;
  const int64_t run = by_pixel ? images.channels : images.pixels;
  // The parameters move on by `advance` after every `period` runs.
  const int64_t period = by_pixel ? images.pixels : 1;
  const int64_t advance = by_pixel ? images.channels : 1;
  int64_t skipped = tile.first % run;
  int64_t phase = tile.first / run % period;
  int64_t at = tile.first / run / period * advance % affine.count;
  const auto* x = static_cast<const Stored*>(tile.x);
  auto* y = static_cast<Stored*>(tile.y);
  for (int64_t left = tile.count; left > 0; skipped = 0) {
    const int64_t length = std::min(run - skipped, left);
    if (by_pixel) {
      write_run(y, length, [=, first = at + skipped](auto d, int64_t i) HWY_ATTR {
        const auto centred =
            hn::Sub(load_widened(d, x + i), hn::LoadU(d, affine.means + first + i));
        return hn::MulAdd(centred, hn::LoadU(d, affine.scales + first + i),
                          hn::LoadU(d, affine.biases + first + i));
      });
    } else {
      apply_to_plane(x, y, length, affine.means[at], affine.scales[at], affine.biases[at]);
    }
    x += length;
    y += length;
    left -= length;
    if (++phase < period) continue;
    phase = 0;
    at = at + advance == affine.count ? 0 : at + advance;
  }
}

template <class T>
void apply_affine(const Call& call, const ChannelLayout& images, const ChannelAffine<T>& affine) {
  DType stored = kDTypeOf<T>;
  auto* apply = &apply_to_elements<T, T>;
  if constexpr (sizeof(T) == 4) {
    if (call.dtype() == DType::BFloat16) {
      stored = DType::BFloat16;
      apply = &apply_to_elements<hwy::bfloat16_t, T>;
    } else if constexpr (kHasFloat16Casts) {
      stored = call.dtype();
      if (stored == DType::Float16) apply = &apply_to_elements<hwy::float16_t, T>;
    }
  }
  for_contiguous_rows(call, {images.input, images.input.numel(), 1, 1, stored, 2, convert},
                      [&](const RowTile& tile) { apply(images, affine, tile); });
}

}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
