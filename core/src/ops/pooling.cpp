// Average, adaptive and max pooling, and their gradients.
#include "rules/pooling.hpp"

#include "rules/parts.hpp"

namespace opmux {
namespace {

constexpr DTypeSet kAveraged = kFloats | DType::Int64;

void require_pooled_shape(const Check& call, int index, IntList shape) {
  require(call.tensor(index).sizes() == shape, call.name(index), " must have the pooled shape ",
          shape, ", but has ", call.tensor(index).sizes());
}

constexpr Contract kAvgPoolContract{
    .given =
        "self has a channel dim and the spatial dims, and may have a batch dim. An empty stride "
        "has been replaced by kernel_size, and padding is at most half of kernel_size. The "
        "output's sizes allow for ceil_mode. The output has self's dtype. divisor_override is None "
        "or not 0. What ceil_mode lets a window hang over the padding is never counted. An int64 "
        "average is truncated."};

void check_avg_pool2d(Check& call) {
  const schema::avg_pool2d args{call};
  output_in_format_of(call, args.self, pooled_shape(call, args, 2));
}

void check_avg_pool3d(Check& call) {
  const schema::avg_pool3d args{call};
  const Dims shape = pooled_shape(call, args, 3);
  const IntList kernel = call.ints(args.kKernelSize);
  for (int64_t dim = 0; dim < 3; ++dim) {
    require(kernel[dim] <= args.self.size(dim - 3), "kernel_size ", kernel,
            " is larger than the input, of shape ", args.self.sizes());
  }
  call.output(call.route_as(args.self.dtype()), shape);
}

constexpr Contract kAvgPoolBackwardContract{
    .given =
        "The arguments are as for aten::avg_pool2d, and grad_output has the dtype and shape of its "
        "output. self gives only the output's dtype and shape, and need not be read. Elements that "
        "are in no window get 0."};

void check_avg_pool2d_backward(Check& call) {
  const schema::avg_pool2d_backward args{call};
  call.same_dtype({args.kGradOutput, args.kSelf});
  require_pooled_shape(call, args.kGradOutput, pooled_shape(call, args, 2));
  output_in_format_of(call, args.self, args.self.sizes());
}

Dims adaptive_shape(const Check& call, int64_t count) {
  const schema::_adaptive_avg_pool2d args{call};
  const IntList sizes = checked_ints(call, args.kOutputSize, count, 0);
  const TensorView self = checked_images(call, args.kSelf, count);
  require_nonempty(call, args.kSelf, count);
  // Kernels multiply these sizes to find a window's edges, so the product must not overflow.
  for (int64_t dim = 0; dim < count; ++dim) checked_mul(sizes[dim], self.size(dim - count));
  return with_image_size(self, sizes);
}

constexpr Contract kAdaptiveAvgPoolContract{
    .given =
        "self has a channel dim and the spatial dims, which are not empty, and may have a batch "
        "dim. The output has self's dtype. Along a dim of size n that is pooled to m, window i "
        "starts at floor(i * n / m) and ends before ceil((i + 1) * n / m). The product n * m fits "
        "in int64."};

void check_adaptive_avg_pool2d(Check& call) {
  output_in_format_of(call, call.tensor(schema::kSelf), adaptive_shape(call, 2));
}

void check_adaptive_avg_pool3d(Check& call) {
  const schema::_adaptive_avg_pool3d args{call};
  const Dims shape = adaptive_shape(call, 3);
  require_nonempty(call, args.kSelf, args.self.rank() - 1);
  call.output(call.route_as(args.self.dtype()), shape);
}

constexpr Contract kAdaptiveAvgPoolBackwardContract{
    .given =
        "grad_output has self's dtype, and its shape except for the last two sizes, which are not "
        "0 and are the output_size of aten::_adaptive_avg_pool2d. The windows are that op's. self "
        "gives only the output's dtype and shape, and need not be read."};

void check_adaptive_avg_pool2d_backward(Check& call) {
  using Args = schema::_adaptive_avg_pool2d_backward;
  call.same_dtype({Args::kGradOutput, Args::kSelf});
  const TensorView gradient = checked_images(call, Args::kGradOutput, 2);
  const TensorView self = checked_images(call, Args::kSelf, 2);
  require_nonempty(call, Args::kGradOutput, gradient.rank() - 1);
  require_pooled_shape(call, Args::kGradOutput, with_image_size(self, gradient.sizes().last(2)));
  for (const int64_t dim : {-2, -1}) checked_mul(gradient.size(dim), self.size(dim));
  output_in_format_of(call, self, self.sizes());
}

constexpr Contract kMaxPoolContract{
    .given =
        "self has a channel dim and the spatial dims, and may have a batch dim. An empty stride "
        "has been replaced by kernel_size, and padding is at most half of kernel_size. The "
        "output's sizes allow for ceil_mode. The output has self's dtype. A NaN is the maximum of "
        "its window. A dilated window that misses self gives minus infinity, or the lowest "
        "integer."};

void check_max_pool2d(Check& call) {
  const schema::max_pool2d args{call};
  output_in_format_of(call, args.self, pooled_shape(call, args, 2));
}

constexpr Contract kMaxPoolWithIndicesContract{
    .given =
        "self has a channel dim and the spatial dims, and may have a batch dim. An empty stride "
        "has been replaced by kernel_size, and padding is at most half of kernel_size. The "
        "output's sizes allow for ceil_mode. A NaN is the maximum of its window. A dilated window "
        "that misses self gives minus infinity, or the lowest integer. The first output has self's "
        "dtype. The second is int64, and holds the row-major position, within one channel of self, "
        "of each window's last NaN or else its first maximum."};

void check_max_pool2d_with_indices(Check& call) {
  check_max_pool2d(call);
  call.output_again(DType::Int64);
}

/// One volume without a batch dim is channels-last if it would be as a batch of one.
Dims max_pool3d_strides(TensorView self, Dims shape) {
  if (self.rank() == 5) return dense_strides(shape, suggested_format(self));
  int64_t extent = 1;
  for (const int64_t dim : {0, 3, 2, 1}) {
    if (self.size(dim) != 1 && self.stride(dim) != extent) return dense_strides(shape);
    extent *= self.size(dim);
  }
  if (self.is_contiguous()) return dense_strides(shape);
  shape.insert(0, 1);
  Dims strides = dense_strides(shape, MemoryFormat::ChannelsLast3d);
  strides.erase(0);
  return strides;
}

void check_max_pool3d_with_indices(Check& call) {
  const schema::max_pool3d_with_indices args{call};
  const Dims shape = pooled_shape(call, args, 3);
  call.output(call.route_as(args.self.dtype()), shape, max_pool3d_strides(args.self, shape));
  call.output_again(DType::Int64);
}

constexpr Contract kMaxPoolBackwardContract{
    .given =
        "The arguments are as for aten::max_pool2d_with_indices, and grad_output and indices have "
        "the dtypes and the shape of its outputs. self gives only the output's dtype and shape, "
        "and need not be read. Each element of grad_output is added at its index, which may lie "
        "outside its window; the other elements are 0.",
    .must_check =
        "Every index must be in [0, H * W) for self's last two sizes, or be -1, which is skipped."};

void check_max_pool2d_backward(Check& call) {
  const schema::max_pool2d_with_indices_backward args{call};

  call.same_dtype({args.kGradOutput, args.kSelf});
  const Dims shape = pooled_shape(call, args, 2);
  require_pooled_shape(call, args.kGradOutput, shape);
  require_pooled_shape(call, args.kIndices, shape);
  require(args.indices.dtype() == DType::Int64, "indices must be int64, but are ",
          args.indices.dtype());
  output_in_format_of(call, args.self, args.self.sizes());
}

void max_pool2d(Parts& call) {
  const schema::max_pool2d args{call};
  call.result(call.call<"aten::max_pool2d_with_indices">(
      args.self, args.kernel_size, args.stride, args.padding, args.dilation, args.ceil_mode));
}

/// An output_size of [1, 1] is a mean, which also takes the inputs that the pooling kernel does
/// not: any rank, and empty images.
void adaptive_avg_pool2d(Parts& call) {
  const schema::adaptive_avg_pool2d args{call};
  const bool poolable = (args.self.rank() == 3 || args.self.rank() == 4) && args.self.numel() > 0;
  if (!poolable && args.output_size == IntList{1, 1}) {
    return call.forward<"aten::mean.dim">(args.self, IntList{-2, -1}, true);
  }
  call.forward<"aten::_adaptive_avg_pool2d">(args.self, args.output_size);
}

void define_averages(OpTable& ops) {
  ops.kernel(
         "aten::avg_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, "
         "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
         kAveraged, check_avg_pool2d)
      .contract(kAvgPoolContract);
  ops.kernel(
         "aten::avg_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, "
         "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
         kAveraged - kHalves, check_avg_pool3d)
      .contract(kAvgPoolContract);
  ops.kernel(
         "aten::avg_pool2d_backward(Tensor grad_output, Tensor self, int[2] kernel_size, "
         "int[2] stride, int[2] padding, bool ceil_mode, bool count_include_pad, "
         "int? divisor_override) -> Tensor",
         kAveraged, check_avg_pool2d_backward)
      .contract(kAvgPoolBackwardContract)
      .out("grad_input", {"grad_input"});
  ops.kernel("aten::_adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor", kFloats,
             check_adaptive_avg_pool2d)
      .contract(kAdaptiveAvgPoolContract);
  ops.kernel("aten::_adaptive_avg_pool3d(Tensor self, SymInt[3] output_size) -> Tensor", kFloats,
             check_adaptive_avg_pool3d)
      .contract(kAdaptiveAvgPoolContract);
  ops.kernel("aten::_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self) -> Tensor",
             kFloats, check_adaptive_avg_pool2d_backward)
      .contract(kAdaptiveAvgPoolBackwardContract);
  ops.composite("aten::adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor",
                {"aten::_adaptive_avg_pool2d"}, adaptive_avg_pool2d);
}

void define_maxima(OpTable& ops) {
  ops.kernel(
         "aten::max_pool2d_with_indices(Tensor self, int[2] kernel_size, int[2] stride=[], "
         "int[2] padding=0, int[2] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
         kNumbers, check_max_pool2d_with_indices)
      .contract(kMaxPoolWithIndicesContract)
      .out("out", {"out", "indices"});
  ops.kernel(
         "aten::max_pool3d_with_indices(Tensor self, int[3] kernel_size, int[3] stride=[], "
         "int[3] padding=0, int[3] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
         kNumbers, check_max_pool3d_with_indices)
      .contract(kMaxPoolWithIndicesContract)
      .out("out", {"out", "indices"});
  ops.kernel(
         "aten::max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, "
         "int[2] kernel_size, int[2] stride, int[2] padding, int[2] dilation, bool ceil_mode, "
         "Tensor indices) -> Tensor",
         kFloats, check_max_pool2d_backward)
      .contract(kMaxPoolBackwardContract)
      .out("grad_input", {"grad_input"});
  ops.composite(
         "aten::max_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, "
         "int[2] dilation=1, bool ceil_mode=False) -> Tensor",
         {"aten::max_pool2d_with_indices"}, max_pool2d)
      .checked_by(check_max_pool2d, kNumbers)
      .contract(kMaxPoolContract)
      .unnamed_out();
}

}  // namespace

void define_pooling(OpTable& ops) {
  define_averages(ops);
  define_maxima(ops);
}

}  // namespace opmux
