// The forms of pooling that are made of other ops: max pooling over uneven windows, and its
// inverse.
#include <algorithm>
#include <limits>

#include "rules/images.hpp"
#include "rules/terms.hpp"

namespace opmux {
namespace {

/// The maxima of windows, and their row-major positions within one channel.
struct Maxima {
  Term values;
  Term positions;
};

/// Each element of `images` as a window of its own.
Maxima single_pixels(const Term& images, int64_t count) {
  const IntList sizes = images->sizes().last(count);
  return {images, arange(images.call(), product(sizes)).reshape(sizes).expand(images->sizes())};
}

/// Pools along one dim. `windows` is [..., window, element] and holds indices along that dim; its
/// leading dims broadcast to the others. As in max_pool2d, the last NaN or the first maximum wins.
Maxima pool_along(const Maxima& from, int64_t dim, const Term& windows) {
  Dims split = from.values.transpose(dim, -1)->sizes();
  split.pop_back();
  Dims joined = split;
  split.append(windows->sizes().last(2));
  joined.push_back(product(windows->sizes().last(2)));
  Dims own = windows->sizes().first(windows->rank() - 2);
  own.push_back(joined.back());
  const Term index = windows.reshape(own).expand(joined);
  const auto in_windows = [&](const Term& x) {
    return x.transpose(dim, -1).gather(-1, index).reshape(split);
  };
  const Term values = in_windows(from.values);
  const Term positions = in_windows(from.positions);
  const Term largest = values.amax({-1}, true);
  const Term first =
      values.eq(largest).select(positions, std::numeric_limits<int64_t>::max()).amin({-1});
  const Term last_nan = values.isnan().select(positions, -1).amax({-1});
  return {largest.squeeze(-1).transpose(dim, -1),
          last_nan.lt(0).select(first, last_nan).transpose(dim, -1)};
}

void add_results(Parts& call, const Maxima& maxima, MemoryFormat format) {
  const Dims strides = dense_strides(maxima.values->sizes(), format);
  call.result(maxima.values.laid_out(maxima.values->dtype(), strides));
  call.result(maxima.positions.laid_out(DType::Int64, strides));
}

/// A window that is shorter than the longest repeats its last index.
Term adaptive_windows(const Parts& call, int64_t from, int64_t to) {
  checked_mul(from, checked_add(to, 1));
  const int64_t divisor = std::max<int64_t>(to, 1);
  const Term edges = (arange(call, to) * from).unsqueeze(1);
  const Term first = edges.floor_divide(divisor);
  const Term last = (edges + (from - 1)).floor_divide(divisor);
  return (first + arange(call, (from / divisor) + 2)).minimum(last);
}

template <int64_t Count>
void adaptive_max_pool(Parts& call) {
  using Args = schema::adaptive_max_pool2d;
  const Term self = checked_input(call, Args::kSelf);
  const TensorView images = checked_images(call, Args::kSelf, Count);
  require_nonempty(call, Args::kSelf, self->rank() - 1);
  const IntList sizes = checked_ints(call, Args::kOutputSize, Count, 0);
  if (Count == 2 && !sizes.contains(0) && images.numel() > 0 && images.size(-2) % sizes[0] == 0 &&
      images.size(-1) % sizes[1] == 0) {
    const Dims window{images.size(-2) / sizes[0], images.size(-1) / sizes[1]};
    return call.forward<"aten::max_pool2d_with_indices">(self, IntList(window));
  }
  Maxima maxima = single_pixels(self, Count);
  for (int64_t dim = -1; dim >= -Count; --dim) {
    maxima = pool_along(maxima, dim, adaptive_windows(call, images.size(dim), sizes[Count + dim]));
  }
  add_results(call, maxima, Count == 2 ? suggested_format(images) : MemoryFormat::Contiguous);
}

/// `shifts` is a number in [0, 1) for each channel, and decides where the longer steps fall.
Term fractional_windows(const Parts& call, const Term& shifts, int64_t from, int64_t to,
                        int64_t width) {
  const DType dtype = shifts->dtype();
  const Term step =
      full(call, {}, from - width, dtype) / full(call, {}, std::max<int64_t>(to - 1, 1), dtype);
  const Term places = arange(call, to);
  const Term starts =
      ((places.to(dtype) + shifts) * step).to(DType::Int64) - (shifts * step).to(DType::Int64);
  return places.eq(to - 1).select(from - width, starts).unsqueeze(-1) + arange(call, width);
}

template <int64_t Count>
void fractional_max_pool(Parts& call) {
  const schema::fractional_max_pool2d args{call};
  const Term self = checked_input(call, args.kSelf);
  nonempty_images(call, args.kSelf, Count);
  const IntList kernel = checked_ints(call, args.kKernelSize, Count, 1);
  const IntList sizes = checked_ints(call, args.kOutputSize, Count, 0);
  call.same_dtype({args.kSelf, args.kRandomSamples});
  const int64_t batch = self->rank() == Count + 2 ? args.self.size(0) : 1;
  const TensorView samples = args.random_samples;
  require(samples.rank() == 3 && samples.size(0) >= batch &&
              samples.size(1) == args.self.size(-Count - 1) && samples.size(2) == Count,
          "random_samples must have shape ", IntList{batch, args.self.size(-Count - 1), Count},
          ", but has ", samples.sizes());
  const Dims per_channel = with_image_size(args.self, Dims::filled(Count, 1));
  Maxima maxima = single_pixels(self, Count);
  for (int64_t axis = Count; axis-- > 0;) {
    const int64_t from = args.self.size(axis - Count);
    // In 3 dims, PyTorch wants one element to spare.
    require(checked_add(sizes[axis], kernel[axis]) - (Count == 2 ? 1 : 0) <= from,
            "an output_size of ", sizes, " and a kernel_size of ", kernel,
            " are too large for an input of shape ", self->sizes());
    // The samples go by (width, height) in 2 dims, but by (depth, height, width) in 3.
    const Term shifts = narrowed(Term(call, args.kRandomSamples), 0, 0, batch)
                            .slice_at(2, Count == 2 ? 1 - axis : axis);
    maxima = pool_along(
        maxima, axis - Count,
        fractional_windows(call, shifts.reshape(per_channel), from, sizes[axis], kernel[axis]));
  }
  add_results(call, maxima, MemoryFormat::Contiguous);
}

template <int64_t Count>
void max_unpool(Parts& call) {
  const schema::max_unpool2d args{call};
  const Term self = checked_input(call, args.kSelf);
  checked_images(call, args.kSelf, Count);
  require_nonempty(call, args.kSelf, self->rank() - 1);
  require(args.indices.dtype() == DType::Int64 && args.indices.sizes() == self->sizes(),
          "indices must be int64 and have self's shape ", self->sizes(), ", but are ",
          args.indices.dtype(), " of shape ", args.indices.sizes());
  const IntList sizes = checked_ints(call, args.kOutputSize, Count, 0);
  if (Count == 3) {
    checked_ints(call, schema::max_unpool3d::kStride, Count, 1);
    checked_ints(call, schema::max_unpool3d::kPadding, Count, std::numeric_limits<int64_t>::min());
  }
  const int64_t planes = product(self->sizes().first(self->rank() - Count));
  const Dims rows{planes, product(self->sizes().last(Count))};
  const Term result = full(call, {planes, checked_numel(sizes)}, 0, self->dtype());
  if (result->numel() > 0) {
    call.call_all<"aten::scatter_.src">(result, 1, Term(call, args.kIndices).reshape(rows),
                                        self.reshape(rows));
  }
  const Dims shape = with_image_size(args.self, sizes);
  const MemoryFormat format = Count == 2 ? suggested_format(args.self) : MemoryFormat::Contiguous;
  call.result(result.reshape(shape).laid_out(self->dtype(), dense_strides(shape, format)));
}

void max_pool3d(Parts& call) {
  const schema::max_pool3d args{call};
  call.result(call.call<"aten::max_pool3d_with_indices">(
      args.self, args.kernel_size, args.stride, args.padding, args.dilation, args.ceil_mode));
}

/// An output_size of [1, 1, 1] is a mean, which also takes any rank, and empty volumes.
void adaptive_avg_pool3d(Parts& call) {
  const schema::adaptive_avg_pool3d args{call};
  if (args.output_size != IntList{1, 1, 1})
    return call.forward<"aten::_adaptive_avg_pool3d">(args.self, args.output_size);
  call.forward<"aten::mean.dim">(args.self, IntList{-3, -2, -1}, true);
}

}  // namespace

void define_pooling_forms(OpTable& ops) {
  ops.composite(
         "aten::max_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, "
         "int[3] dilation=1, bool ceil_mode=False) -> Tensor",
         {"aten::max_pool3d_with_indices"}, max_pool3d)
      .unnamed_out()
      .dtypes = kNumbers;
  ops.composite("aten::adaptive_avg_pool3d(Tensor self, SymInt[3] output_size) -> Tensor",
                {"aten::_adaptive_avg_pool3d"}, adaptive_avg_pool3d)
      .dtypes = kFloats;
  for (const int count : {2, 3}) {
    const std::string list = text("int[", count, "] ");
    ops.composite(text("aten::adaptive_max_pool", count, "d(Tensor self, ", list,
                       "output_size) -> (Tensor, Tensor)"),
                  {"aten::gather"}, count == 2 ? adaptive_max_pool<2> : adaptive_max_pool<3>)
        .out("out", {"out", "indices"})
        .dtypes = kFloats;
    ops.composite(text("aten::fractional_max_pool", count, "d(Tensor self, ", list, "kernel_size, ",
                       list, "output_size, Tensor random_samples) -> (Tensor, Tensor)"),
                  {"aten::gather"}, count == 2 ? fractional_max_pool<2> : fractional_max_pool<3>)
        .out("output", {"output", "indices"})
        .dtypes = kFloats;
  }
  ops.composite("aten::max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size) -> Tensor",
                {"aten::scatter.src"}, max_unpool<2>)
      .dtypes = kFloats;
  ops.composite(
         "aten::max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, "
         "int[3] padding) -> Tensor",
         {"aten::scatter.src"}, max_unpool<3>)
      .dtypes = kFloats;
}

}  // namespace opmux
