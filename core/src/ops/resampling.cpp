// Images on another grid of pixels: resizing, sampling at given points, and folding patches.
#include "rules/images.hpp"

namespace opmux {
namespace {

constexpr DTypeSet kResized = kFloats | DType::UInt8;

/// Adds the output of any of the upsampling ops, whose first two arguments agree.
void output_resized(Check& call) {
  using Args = schema::upsample_nearest2d_vec;
  call.require_rank(Args::kInput, 4);
  const TensorView input = nonempty_images(call, Args::kInput, 2);
  output_in_format_of(call, input,
                      with_image_size(input, checked_ints(call, Args::kOutputSize, 2, 1)));
}

constexpr Contract kUpsampleContract{
    .given =
        "input is [N, C, H, W], and the output has its dtype. output_size is never None. "
        "scale_factors is None or has 2 values. If it is given, neighbouring output pixels are 1 / "
        "scale apart in input, and not the ratio of the sizes; align_corners overrides that. So "
        "does a size that stays the same, or in nearest mode doubles."};

template <class Args>
void check_upsample(Check& call) {
  const Args args{call};
  require(call.has(args.kOutputSize) != call.has(args.kScaleFactors),
          "give exactly one of output_size and scale_factors");
  if (call.has(args.kScaleFactors)) {
    call.require_rank(args.kInput, 4);
    call.set_ints(args.kOutputSize, scaled_sizes(args.input, args.scale_factors));
  }
  output_resized(call);
}

constexpr Contract kUpsampleAntialiasedContract{
    .given =
        "self is [N, C, H, W], and the output has its dtype. scales_h and scales_w are each None "
        "or positive. If one is given, neighbouring output pixels are 1 / scale apart in self, and "
        "not the ratio of the sizes; align_corners overrides that. A dim whose size stays the same "
        "is copied."};

void check_upsample_antialiased(Check& call) {
  using Args = schema::_upsample_bilinear2d_aa;
  for (const int scale : {Args::kScalesH, Args::kScalesW}) {
    if (call.has(scale) && !(call.real(scale) > 0)) call.set_none(scale);
  }
  output_resized(call);
}

constexpr Contract kGridSamplerContract{
    .given =
        "input [N, C, H, W], grid [N, OH, OW, 2] and the output [N, C, OH, OW] have one dtype, and "
        "H and W are not 0. interpolation_mode is 0 (bilinear), 1 (nearest) or 2 (bicubic). "
        "padding_mode is 0 (zeros), 1 (border) or 2 (reflection).",
    .must_check =
        "grid may hold NaNs, infinities and huge numbers. They are no error, but must not lead to "
        "a read outside input."};

void check_grid_sampler(Check& call) {
  const schema::grid_sampler_2d args{call};
  call.require_rank(args.kInput, 4);
  call.require_rank(args.kGrid, 4);
  require_nonempty(call, args.kInput, 2);
  require(args.grid.size(0) == args.input.size(0) && args.grid.size(3) == 2,
          "the grid must have shape [", args.input.size(0), ", height, width, 2], but has ",
          args.grid.sizes());
  require(args.interpolation_mode >= 0 && args.interpolation_mode <= 2,
          "interpolation_mode must be 0 (bilinear), 1 (nearest) or 2 (bicubic), but is ",
          args.interpolation_mode);
  require(args.padding_mode >= 0 && args.padding_mode <= 2,
          "padding_mode must be 0 (zeros), 1 (border) or 2 (reflection), but is ",
          args.padding_mode);
  call.output(call.route_as(call.same_dtype({args.kInput, args.kGrid})),
              with_image_size(args.input, {args.grid.size(1), args.grid.size(2)}));
}

constexpr Contract kCol2imContract{
    .given =
        "self is [C * KH * KW, L], where kernel_size is [KH, KW], and may have a batch dim. L is "
        "the number of patches that fit in output_size. The output has self's dtype. Overlapping "
        "patches add up, as a logical or for bool, and pixels in no patch are 0."};

void check_col2im(Check& call) {
  using Args = schema::col2im;
  const TensorView self = nonempty_images(call, Args::kSelf, 1);
  const IntList sizes = checked_ints(call, Args::kOutputSize, 2, 1);
  const IntList kernel = checked_ints(call, Args::kKernelSize, 2, 1);
  const IntList dilation = checked_ints(call, Args::kDilation, 2, 1);
  const IntList padding = checked_ints(call, Args::kPadding, 2, 0);
  const IntList stride = checked_ints(call, Args::kStride, 2, 1);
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
         "aten::upsample_nearest2d.vec(Tensor input, SymInt[]? output_size, "
         "float[]? scale_factors) -> Tensor",
         kResized, check_upsample<schema::upsample_nearest2d_vec>)
      .contract(kUpsampleContract);
  ops.kernel(
         "aten::upsample_bilinear2d.vec(Tensor input, SymInt[]? output_size, bool align_corners, "
         "float[]? scale_factors) -> Tensor",
         kResized, check_upsample<schema::upsample_bilinear2d_vec>)
      .contract(kUpsampleContract);
  ops.kernel(
         "aten::_upsample_bilinear2d_aa(Tensor self, SymInt[2] output_size, bool align_corners, "
         "float? scales_h=None, float? scales_w=None) -> Tensor",
         kResized - kHalves, check_upsample_antialiased)
      .contract(kUpsampleAntialiasedContract);
  ops.kernel(
         "aten::grid_sampler_2d(Tensor input, Tensor grid, int interpolation_mode, "
         "int padding_mode, bool align_corners) -> Tensor",
         kFloats, check_grid_sampler)
      .contract(kGridSamplerContract);
  ops.kernel(
         "aten::col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, "
         "int[2] padding, int[2] stride) -> Tensor",
         kFloats | kBool, check_col2im)
      .contract(kCol2imContract);
}

}  // namespace opmux
