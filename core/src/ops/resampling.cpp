// Images on another grid of pixels: resizing, sampling at given points, and folding patches.
#include <algorithm>

#include "rules/images.hpp"

namespace opmux {
namespace {

constexpr DTypeSet kResized = kFloats | DType::UInt8;

IntList pair_of(const Check& call, int index, int64_t lowest) {
  const IntList values = call.ints(index);
  require(values.size() == 2 && std::ranges::min(values) >= lowest, call.name(index),
          " must be 2 values of at least ", lowest, ", but is ", values);
  return values;
}

void output_resized(Check& call) {
  call.require_rank(0, 4);
  const TensorView input = filled_images(call, 0, 2);
  output_in_format_of(call, input, with_image_size(input, pair_of(call, 1, 1)));
}

/// Kernels always get output_size. Where there are scale_factors too, those place the pixels, and
/// the ratio of the sizes does not.
template <int ScaleFactors>
void check_upsample(Check& call) {
  require(call.has(1) != call.has(ScaleFactors),
          "give exactly one of output_size and scale_factors");
  if (call.has(ScaleFactors)) {
    call.require_rank(0, 4);
    const FloatList scales = call.reals(ScaleFactors);
    require(scales.size() == 2, "scale_factors must have 2 values, but has ", scales.size());
    Dims sizes;
    for (int64_t dim = 0; dim < 2; ++dim) {
      const double size = static_cast<double>(call.tensor(0).size(dim + 2)) * scales[dim];
      require(size >= 1 && size < 0x1p63, "a scale factor of ", scales[dim], " turns dim ", dim + 2,
              " of shape ", call.tensor(0).sizes(), " into ", size, " pixels");
      sizes.push_back(static_cast<int64_t>(size));
    }
    call.set_ints(1, sizes);
  }
  output_resized(call);
}

/// A scale that is not positive is as good as none, and kernels get None for it.
void check_upsample_antialiased(Check& call) {
  for (const int scale : {3, 4}) {
    if (call.has(scale) && !(call.real(scale) > 0)) call.set_none(scale);
  }
  output_resized(call);
}

void check_grid_sampler(Check& call) {
  call.require_rank(0, 4);
  call.require_rank(1, 4);
  require_filled(call, 0, 2);
  const TensorView input = call.tensor(0);
  const TensorView grid = call.tensor(1);
  require(grid.size(0) == input.size(0) && grid.size(3) == 2, "the grid must have shape [",
          input.size(0), ", height, width, 2], but has ", grid.sizes());
  require(call.integer(2) >= 0 && call.integer(2) <= 2,
          "interpolation_mode must be 0 (bilinear), 1 (nearest) or 2 (bicubic), but is ",
          call.integer(2));
  require(call.integer(3) >= 0 && call.integer(3) <= 2,
          "padding_mode must be 0 (zeros), 1 (border) or 2 (reflection), but is ", call.integer(3));
  call.output(call.route_as(call.same_dtype({0, 1})),
              with_image_size(input, {grid.size(1), grid.size(2)}));
}

void check_col2im(Check& call) {
  const TensorView self = filled_images(call, 0, 1);
  const IntList sizes = pair_of(call, 1, 1);
  const IntList kernel = pair_of(call, 2, 1);
  const IntList dilation = pair_of(call, 3, 1);
  const IntList padding = pair_of(call, 4, 0);
  const IntList stride = pair_of(call, 5, 1);
  const int64_t area = checked_mul(kernel[0], kernel[1]);
  require(self.size(-2) % area == 0, "cannot split ", self.size(-2),
          " rows into patches of kernel_size ", kernel);
  int64_t patches = 1;
  for (int64_t dim = 0; dim < 2; ++dim) {
    const int64_t span = checked_add(checked_mul(kernel[dim] - 1, dilation[dim]), 1);
    const int64_t padded = checked_add(sizes[dim], checked_mul(padding[dim], 2));
    require(padded >= span, "a patch spans ", span, " elements, which do not fit in output_size ",
            sizes, " with padding ", padding);
    patches = checked_mul(patches, ((padded - span) / stride[dim]) + 1);
  }
  require(self.size(-1) == patches, "output_size ", sizes, " holds ", patches,
          " patches, but the input has ", self.size(-1), " columns");
  Dims shape = with_image_size(self, {self.size(-2) / area, sizes[0]});
  shape.push_back(sizes[1]);
  call.output(call.route_as(self.dtype()), shape);
}

}  // namespace

void define_resampling(OpTable& ops) {
  ops.kernel(
      "aten::upsample_nearest2d.vec(Tensor input, SymInt[]? output_size, float[]? scale_factors) "
      "-> Tensor",
      kResized, check_upsample<2>);
  ops.kernel(
      "aten::upsample_bilinear2d.vec(Tensor input, SymInt[]? output_size, bool align_corners, "
      "float[]? scale_factors) -> Tensor",
      kResized, check_upsample<3>);
  ops.kernel(
      "aten::_upsample_bilinear2d_aa(Tensor self, SymInt[2] output_size, bool align_corners, "
      "float? scales_h=None, float? scales_w=None) -> Tensor",
      kResized - kHalves, check_upsample_antialiased);
  ops.kernel(
      "aten::grid_sampler_2d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
      "bool align_corners) -> Tensor",
      kFloats, check_grid_sampler);
  ops.kernel(
      "aten::col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, "
      "int[2] padding, int[2] stride) -> Tensor",
      kFloats | kBool, check_col2im);
}

}  // namespace opmux
