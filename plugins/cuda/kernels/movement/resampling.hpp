// Nearest and bilinear upsampling.
#pragma once

#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "copy.hpp"

namespace opmux::cuda::loops {

/// One dim of a resize.
struct ResizedAxis {
  int64_t from;
  int64_t to;
  int64_t stride;  ///< the input's, in bytes
  bool align_corners;
  Number scale;  ///< how many of the input's pixels lie between two of the output's

  /// `factor` is 0 if the caller gave none.
  ResizedAxis(TensorView input, TensorView output, int64_t dim, double factor, bool aligns_corners)
      : from(input.size(dim)),
        to(output.size(dim)),
        stride(byte_stride(input, dim)),
        align_corners(aligns_corners) {
    const auto ratio = [](int64_t a, int64_t b) {
      return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0;
    };
    if (align_corners) {
      scale = Number(ratio(from - 1, to - 1));
    } else {
      // The limit is beyond any size, and keeps coordinates finite.
      scale = Number(factor > 0 ? std::min(1 / factor, 0x1p63) : ratio(from, to));
    }
  }

  ResizedAxis(TensorView input, TensorView output, int64_t dim, FloatList factors,
              bool aligns_corners)
      : ResizedAxis(input, output, dim, factors.empty() ? 0 : factors[dim - 2], aligns_corners) {}

  /// The pixel of the input that holds `coordinate`, or the nearest one.
  OPMUX_DEVICE int64_t pixel_at(float coordinate) const {
    const int64_t pixel = coordinate > 0 ? static_cast<int64_t>(coordinate) : 0;
    return pixel < from ? pixel : from - 1;
  }

  /// The coordinate is a float32 product in every dtype, and a size that stays or doubles overrides
  /// the scale factor.
  OPMUX_DEVICE int64_t nearest_offset(int64_t index) const {
    if (to == from) return index * stride;
    if (to - from == from) return (index / 2) * stride;
    return pixel_at(static_cast<float>(index) * scale.as<float>()) * stride;
  }

  /// The two pixels around a point, and how far past the first the point lies.
  template <class W>
  struct Taps {
    int64_t before;
    int64_t after;
    W fraction;
  };

  template <class W>
  OPMUX_DEVICE Taps<W> linear_taps(int64_t index) const {
    if (to == from) return {index, index, 0};
    const W shift = align_corners ? W{0} : W{0.5};
    const W coordinate = std::fma(scale.as<W>(), static_cast<W>(index) + shift, -shift);
    // In every dtype, as in PyTorch: a coordinate just short of a pixel counts as on it.
    const int64_t before = pixel_at(static_cast<float>(coordinate));
    const int64_t after = before + 1 < from ? before + 1 : before;
    const W fraction = std::fmin(std::fmax(coordinate - static_cast<W>(before), W{0}), W{1});
    return {before, after, fraction};
  }
};

/// Each position has the byte offsets of the output's element and of the input's plane, and then
/// the output's row and column.
inline StridedIterator pixel_iterator(TensorView out, TensorView self) {
  StridedIterator iter;
  iter.add_dim(out.size(0), {byte_stride(out, 0), byte_stride(self, 0)});
  iter.add_dim(out.size(1), {byte_stride(out, 1), byte_stride(self, 1)});
  iter.add_dim(out.size(2), {byte_stride(out, 2), 0, 1, 0});
  iter.add_dim(out.size(3), {byte_stride(out, 3), 0, 0, 1});
  return iter;
}

struct Nearest {
  WordCopier copy_word;
  ResizedAxis rows;
  ResizedAxis columns;

  OPMUX_DEVICE void operator()(const OffsetsAt<4>& at) const {
    copy_word({at[0], at[1] + rows.nearest_offset(at[2]) + columns.nearest_offset(at[3])});
  }
};

template <class W>
struct Bilinear {
  std::byte* to;
  std::byte* from;
  DType dtype;
  ResizedAxis rows;
  ResizedAxis columns;

  static OPMUX_DEVICE W blend(W before, W after, W fraction) {
    return ((1 - fraction) * before) + (fraction * after);
  }

  OPMUX_DEVICE W along_row(std::byte* row, const ResizedAxis::Taps<W>& x) const {
    return blend(load<W>(row + (x.before * columns.stride), dtype),
                 load<W>(row + (x.after * columns.stride), dtype), x.fraction);
  }

  OPMUX_DEVICE void operator()(const OffsetsAt<4>& at) const {
    const auto y = rows.linear_taps<W>(at[2]);
    const auto x = columns.linear_taps<W>(at[3]);
    std::byte* const plane = from + at[1];
    store(to + at[0], dtype,
          blend(along_row(plane + (y.before * rows.stride), x),
                along_row(plane + (y.after * rows.stride), x), y.fraction));
  }
};

inline void upsample_nearest(const Call& call, const Queue& queue) {
  const schema::upsample_nearest2d_vec args{call};
  const TensorView out = call.output();
  const ResizedAxis rows(args.input, out, 2, args.scale_factors, false);
  const ResizedAxis columns(args.input, out, 3, args.scale_factors, false);
  StridedIterator iter = pixel_iterator(out, args.input);
  const WordCopier copy_word(iter, out, args.input, rows.stride | columns.stride);
  for_each_position<4>(queue, iter, Nearest{copy_word, rows, columns});
}

inline void upsample_bilinear(const Call& call, const Queue& queue) {
  const schema::upsample_bilinear2d_vec args{call};
  const TensorView out = call.output();
  const ResizedAxis rows(args.input, out, 2, args.scale_factors, args.align_corners);
  const ResizedAxis columns(args.input, out, 3, args.scale_factors, args.align_corners);
  dispatch_compute_type<kFloats>(call.dtype(), [&]<class W>() {
    for_each_position<4>(queue, pixel_iterator(out, args.input),
                         Bilinear<W>{out.data<std::byte>(), args.input.data<std::byte>(),
                                     call.dtype(), rows, columns});
  });
}

inline void register_resampling(Kernels& kernels) {
  kernels.add("aten::upsample_nearest2d.vec", kFloats | DType::UInt8, kTakesStrides,
              upsample_nearest);
  kernels.add("aten::upsample_bilinear2d.vec", kFloats, kTakesStrides, upsample_bilinear);
}

}  // namespace opmux::cuda::loops
