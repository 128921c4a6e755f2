// Samples images at the points of a grid, with a thread for each element of the result.
#pragma once

#include <cmath>
#include <opmux/sdk/schema.hpp>

#include "loops/access.hpp"
#include "loops/strided_loop.hpp"

namespace opmux::cuda::loops {

enum class GridInterpolation : std::uint8_t { Bilinear, Nearest, Bicubic };
enum class GridPadding : std::uint8_t { Zeros, Border, Reflection };

/// One dim of the image.
template <class W>
struct GridAxis {
  int64_t size;
  int64_t stride;  ///< in bytes
  GridPadding padding;
  bool aligns_corners;

  /// -1 and 1 are the centres of the outer pixels if the corners are aligned, and else their edges.
  OPMUX_DEVICE W start() const { return aligns_corners ? W{0} : W{-0.5}; }
  OPMUX_DEVICE W span() const { return static_cast<W>(aligns_corners ? size - 1 : size); }
  OPMUX_DEVICE W coordinate_of(W point) const { return std::fma(point + 1, span() / 2, start()); }

  /// Moves a coordinate into the image, unless the padding is zeros. A NaN goes to 0.
  OPMUX_DEVICE W padded(W coordinate) const {
    if (padding == GridPadding::Zeros) return coordinate;
    if (padding == GridPadding::Reflection) {
      const W period = 2 * span();
      const W distance = std::fabs(coordinate - start());
      const W phase = std::fma(-std::trunc(distance / period), period, distance);
      coordinate = (period - phase < phase ? period - phase : phase) + start();
    }
    return std::fmin(std::fmax(coordinate, W{0}), static_cast<W>(size - 1));
  }

  /// The byte offset of the pixel at a whole coordinate, or -1 outside the image.
  OPMUX_DEVICE int64_t offset_of(W whole) const {
    if (!(whole >= 0 && whole < W{0x1p62})) return -1;
    const auto pixel = static_cast<int64_t>(whole);
    return pixel < size ? pixel * stride : -1;
  }
};

/// `at` holds the byte offsets of a result, of its plane of the input, and of its point.
template <class W>
struct SampleGrid {
  struct Tap {
    int64_t offset;
    W weight;
  };

  std::byte* to;
  std::byte* from;
  std::byte* grid;
  int64_t to_y;  ///< the bytes from a point's x to its y
  GridAxis<W> down;
  GridAxis<W> across;
  GridInterpolation interpolation;
  DType dtype;

  OPMUX_DEVICE void operator()(const OffsetsAt<3>& at) const {
    const W x = across.coordinate_of(load<W>(grid + at[2], dtype));
    const W y = down.coordinate_of(load<W>(grid + at[2] + to_y, dtype));
    int taps = interpolation == GridInterpolation::Nearest ? 1 : 2;
    if (interpolation == GridInterpolation::Bicubic) taps = 4;
    W total = 0;
#pragma unroll 1
    for (int i = 0; i < taps; ++i) {
      const Tap row = tap(down, y, i);
      W along_row = 0;
#pragma unroll 1
      for (int j = 0; j < taps; ++j) {
        const Tap column = tap(across, x, j);
        const bool is_inside = row.offset >= 0 && column.offset >= 0;
        along_row += column.weight *
                     (is_inside ? load<W>(from + at[1] + row.offset + column.offset, dtype) : 0);
      }
      total += row.weight * along_row;
    }
    store(to + at[0], dtype, total);
  }

  OPMUX_DEVICE Tap tap(const GridAxis<W>& axis, W coordinate, int index) const {
    if (interpolation == GridInterpolation::Bicubic) {
      const W left = std::floor(coordinate);
      const auto shift = static_cast<W>(index - 1);
      return {axis.offset_of(axis.padded(left + shift)),
              cubic_weight(std::fabs((coordinate - left) - shift))};
    }
    coordinate = axis.padded(coordinate);
    if (interpolation == GridInterpolation::Nearest)
      return {axis.offset_of(std::nearbyint(coordinate)), 1};
    const W left = std::floor(coordinate);
    const W fraction = coordinate - left;
    return {axis.offset_of(left + static_cast<W>(index)), index == 0 ? 1 - fraction : fraction};
  }

  /// Keys' kernel with a = -3/4, in factors, so that nothing cancels near its roots.
  static OPMUX_DEVICE W cubic_weight(W d) {
    if (d <= 1) return (d - 1) * ((((W{1.25} * d) - 1) * d) - 1);
    return W{-0.75} * (d - 1) * (d - 2) * (d - 2);
  }
};

inline void grid_sampler(const Call& call, const Queue& queue) {
  const schema::grid_sampler_2d args{call};
  const TensorView input = args.input;
  const TensorView grid = args.grid;
  const TensorView out = call.output();
  StridedIterator iter;
  iter.add_dim(out.size(0), {byte_stride(out, 0), byte_stride(input, 0), byte_stride(grid, 0)});
  iter.add_dim(out.size(1), {byte_stride(out, 1), byte_stride(input, 1), 0});
  for (const int64_t dim : {2, 3})
    iter.add_dim(out.size(dim), {byte_stride(out, dim), 0, byte_stride(grid, dim - 1)});
  dispatch_compute_type<kFloats>(call.dtype(), [&]<class W>() {
    const auto axis = [&](int64_t dim) {
      return GridAxis<W>{input.size(dim), byte_stride(input, dim),
                         static_cast<GridPadding>(args.padding_mode), args.align_corners};
    };
    for_each_position<3>(
        queue, iter,
        SampleGrid<W>{out.data<std::byte>(), input.data<std::byte>(), grid.data<std::byte>(),
                      byte_stride(grid, 3), axis(2), axis(3),
                      static_cast<GridInterpolation>(args.interpolation_mode), call.dtype()});
  });
}

inline void register_grid_sampler(Kernels& kernels) {
  kernels.add("aten::grid_sampler_2d", kFloats, kTakesStrides, grid_sampler);
}

}  // namespace opmux::cuda::loops
