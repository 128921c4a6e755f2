// Ops that move the pixels of images, and are made of other ops: patches, channels and sampling.
#include <vector>

#include "rules/images.hpp"
#include "rules/restride.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

void im2col(Parts& call) {
  const schema::im2col args{call};
  const Term self = checked_input(call, args.kSelf);
  nonempty_images(call, args.kSelf, 2);
  for (const int index : {args.kKernelSize, args.kDilation, args.kPadding, args.kStride})
    checked_ints(call, index, 2, index == args.kPadding ? 0 : 1);
  const IntList padding = args.padding;
  const Term padded =
      self.apply<"aten::constant_pad_nd">(IntList{padding[1], padding[1], padding[0], padding[0]});
  Term patches = padded;
  for (int64_t axis = 0; axis < 2; ++axis) {
    const int64_t dim = self->rank() - 2 + axis;
    const int64_t span =
        checked_add(checked_mul(args.kernel_size[axis] - 1, args.dilation[axis]), 1);
    require(span <= padded->sizes()[dim], "a patch spans ", span,
            " elements, which do not fit in an input of shape ", self->sizes(), " with padding ",
            padding);
    // The dim becomes the place within a patch, and a new last dim counts the patches.
    Dims sizes = patches->sizes();
    Dims strides = patches->strides();
    sizes.push_back(((sizes[dim] - span) / args.stride[axis]) + 1);
    strides.push_back(sizes.back() == 1 ? 1 : strides[dim] * args.stride[axis]);
    sizes[dim] = args.kernel_size[axis];
    strides[dim] = sizes[dim] == 1 ? 1 : strides[dim] * args.dilation[axis];
    patches = {call, view_with(patches, sizes, strides)};
  }
  Dims shape = self->sizes().first(self->rank() - 3);
  shape.append({product(patches->sizes().last(5).first(3)), product(patches->sizes().last(2))});
  call.result(patches.copy(self->dtype()).reshape(shape));
}

void channel_shuffle(Parts& call) {
  const schema::channel_shuffle args{call};
  const Term self = checked_input(call, args.kSelf);
  require(self->rank() > 2, "the input must have more than 2 dims, but has shape ", self->sizes());
  const int64_t channels = self->sizes()[1];
  require(args.groups > 0 && channels % args.groups == 0, "cannot split ", channels,
          " channels into ", args.groups, " groups");
  const Term result(call, call.empty(self->sizes(), self->dtype(),
                                     dense_strides(self->sizes(), suggested_format(args.self))));
  const auto split = [&](const Term& x, int64_t outer, int64_t inner) {
    return x.apply<"aten::unflatten.int">(1, IntList{outer, inner});
  };
  const int64_t per_group = channels / args.groups;
  copy_into(call, split(result, per_group, args.groups),
            split(self, args.groups, per_group).transpose(1, 2));
  call.result(result);
}

constexpr int64_t kNearest = 1;
constexpr int64_t kZeros = 0;
constexpr int64_t kReflection = 2;

/// Turns points in [-1, 1] into coordinates along a dim of `size` pixels, inside it unless the
/// padding is zeros.
Term grid_coordinates(const Parts& call, const Term& points, int64_t size) {
  const schema::grid_sampler_3d args{call};
  const double origin = args.align_corners ? 0 : -0.5;
  const auto extent = static_cast<double>(args.align_corners ? size - 1 : size);
  Term x = ((points + 1) * (extent / 2)) + origin;
  if (args.padding_mode == kZeros) return x;
  if (args.padding_mode == kReflection) {
    const Term phase = (x - origin).abs().apply<"aten::fmod.Scalar">(2 * extent);
    x = phase.minimum((2 * extent) - phase) + origin;
  }
  return x.isnan().select(size - 1, x.clamp(0, size - 1));
}

/// For each point of the grid, one of the voxels around it.
struct Corner {
  Term position;
  Term weight;
  Term is_inside;
};

/// Splits each corner into the two that surround `coordinates` along a further dim, or moves it to
/// the nearer one.
std::vector<Corner> with_dim(const Parts& call, const std::vector<Corner>& corners,
                             const Term& coordinates, int64_t size) {
  const bool is_nearest = schema::grid_sampler_3d{call}.interpolation_mode == kNearest;
  const Term left = is_nearest ? coordinates.apply<"aten::round">() : coordinates.floor();
  std::vector<Corner> split;
  for (int offset = 0; offset < (is_nearest ? 1 : 2); ++offset) {
    const Term pixel = left + offset;
    const Term is_inside = (0 <= pixel).logical_and(pixel.lt(size));
    const Term index = is_inside.select(pixel, 0).to(DType::Int64);
    const Term weight = 1 - (coordinates - pixel).abs();
    for (const Corner& corner : corners) {
      split.push_back({(corner.position * size) + index,
                       is_nearest ? corner.weight : corner.weight * weight,
                       corner.is_inside.logical_and(is_inside)});
    }
  }
  return split;
}

void grid_sampler_3d(Parts& call) {
  const schema::grid_sampler_3d args{call};
  call.require_rank(args.kInput, 5);
  call.require_rank(args.kGrid, 5);
  require_nonempty(call, args.kInput, 3);
  const DType dtype = call.same_dtype({args.kInput, args.kGrid});
  const int64_t batch = args.input.size(0);
  require(args.grid.size(0) == batch && args.grid.size(4) == 3, "the grid must have shape [", batch,
          ", depth, height, width, 3], but has ", args.grid.sizes());
  require(args.interpolation_mode >= 0 && args.interpolation_mode <= kNearest,
          "interpolation_mode must be 0 (trilinear) or 1 (nearest), but is ",
          args.interpolation_mode);
  require(args.padding_mode >= kZeros && args.padding_mode <= kReflection,
          "padding_mode must be 0 (zeros), 1 (border) or 2 (reflection), but is ",
          args.padding_mode);
  const IntList grid_sizes = args.grid.sizes().drop(1).first(3);
  const Term points =
      checked_input(call, args.kGrid).widened().reshape({batch, 1, product(grid_sizes), 3});
  std::vector<Corner> corners{{full(call, {}, 0, DType::Int64), full(call, {}, 1, points->dtype()),
                               full(call, {}, true, DType::Bool)}};
  for (int64_t dim = 2; dim < 5; ++dim) {
    const int64_t size = args.input.size(dim);
    corners =
        with_dim(call, corners, grid_coordinates(call, points.slice_at(3, 4 - dim), size), size);
  }
  const Term voxels =
      checked_input(call, args.kInput)
          .widened()
          .reshape({batch, args.input.size(1), product(args.input.sizes().last(3))});
  const Term total =
      full(call, {batch, args.input.size(1), product(grid_sizes)}, 0, points->dtype());
  for (const Corner& corner : corners) {
    const Term values = voxels.gather(2, corner.position.expand(total->sizes()));
    call.call_all<"aten::add_.Tensor">(total, corner.is_inside.select(values * corner.weight, 0));
  }
  call.result(total.reshape(with_image_size(args.input, grid_sizes)).to(dtype));
}

void grid_sampler(Parts& call) {
  const schema::grid_sampler args{call};
  if (args.input.rank() == 5) {
    return call.forward<"aten::grid_sampler_3d">(args.input, args.grid, args.interpolation_mode,
                                                 args.padding_mode, args.align_corners);
  }
  call.forward<"aten::grid_sampler_2d">(args.input, args.grid, args.interpolation_mode,
                                        args.padding_mode, args.align_corners);
}

}  // namespace

void define_image_forms(OpTable& ops) {
  ops.composite(
         "aten::im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, "
         "int[2] stride) -> Tensor",
         {"aten::_to_copy"}, im2col)
      .dtypes = kAllTypes - kIntegers;
  ops.composite("aten::channel_shuffle(Tensor self, SymInt groups) -> Tensor", {"aten::_to_copy"},
                channel_shuffle);
  constexpr std::string_view kGridArguments =
      "(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners) "
      "-> Tensor";
  ops.composite(text("aten::grid_sampler_3d", kGridArguments), {"aten::gather"}, grid_sampler_3d)
      .dtypes = kFloats;
  ops.composite(text("aten::grid_sampler", kGridArguments), {"aten::grid_sampler_2d"}, grid_sampler)
      .unnamed_out()
      .dtypes = kFloats;
}

}  // namespace opmux
