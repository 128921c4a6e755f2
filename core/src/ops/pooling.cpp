// Average, adaptive and max pooling, and their gradients.
#include <algorithm>
#include <limits>

#include "rules/images.hpp"
#include "rules/parts.hpp"

namespace opmux {
namespace {

constexpr DTypeSet kAveraged = kFloats | DType::Int64;

/// The places of the window's arguments, counted from `self`.
enum DeviceContext : std::uint8_t { KernelSize = 1, Stride, Padding, Dilation };
constexpr int kAverageCeilMode = 4;
constexpr int kAverageDivisor = 6;
constexpr int kMaxCeilMode = 5;

enum class Pooling : std::uint8_t { Average, Max };

/// PyTorch holds these in 32 bits, which also keeps their products from overflowing.
IntList normalize_window(Check& call, int index, int64_t count, int64_t lowest) {
  constexpr int64_t kHighest = std::numeric_limits<std::int32_t>::max();
  const Dims values = per_dim(call.ints(index), count, call.name(index).c_str());
  require(std::ranges::min(values) >= lowest && std::ranges::max(values) <= kHighest,
          call.name(index), " must be from ", lowest, " to ", kHighest, ", but is ", values);
  call.set_ints(index, values);
  return call.ints(index);
}

/// Checks the input at `self` and the window that follows it, and returns the pooled shape.
/// Kernels get `count` values in each of kernel_size, stride, padding and dilation.
Dims pooled_shape(Check& call, int self, int64_t count, Pooling pooling) {
  const TensorView input = filled_images(call, self, count);
  const bool is_max = pooling == Pooling::Max;
  const IntList kernel = normalize_window(call, self + KernelSize, count, 1);
  if (call.ints(self + Stride).empty()) call.set_ints(self + Stride, kernel);
  const IntList stride = normalize_window(call, self + Stride, count, 1);
  const IntList padding = normalize_window(call, self + Padding, count, 0);
  const Dims dilation =
      is_max ? Dims(normalize_window(call, self + Dilation, count, 1)) : Dims::filled(count, 1);
  const bool ceil_mode = call.flag(self + (is_max ? kMaxCeilMode : kAverageCeilMode));
  if (!is_max && call.has(self + kAverageDivisor)) {
    require(call.integer(self + kAverageDivisor) != 0, "divisor_override must not be 0");
  }

  Dims sizes;
  for (int64_t dim = 0; dim < count; ++dim) {
    require(padding[dim] <= kernel[dim] / 2, "padding ", padding,
            " must be at most half of kernel_size ", kernel);
    const int64_t size = input.size(dim - count);
    const int64_t span = ((kernel[dim] - 1) * dilation[dim]) + 1;
    const int64_t overhang = ceil_mode ? stride[dim] - 1 : 0;
    const int64_t room = checked_add(size, (2 * padding[dim]) + overhang) - span;
    require(room >= 0, "the window spans ", span,
            " elements, which do not fit in an input of shape ", input.sizes(), " with padding ",
            padding);
    // No window starts in the padding at the end.
    const int64_t last_start = std::min(room, size + padding[dim] - 1);
    sizes.push_back((last_start / stride[dim]) + 1);
  }
  return with_image_size(input, sizes);
}

void require_shape(const Check& call, int index, IntList shape) {
  require(call.tensor(index).sizes() == shape, call.name(index), " must have the pooled shape ",
          shape, ", but has ", call.tensor(index).sizes());
}

void check_avg_pool2d(Check& call) {
  output_in_format_of(call, call.tensor(0), pooled_shape(call, 0, 2, Pooling::Average));
}

void check_avg_pool3d(Check& call) {
  const TensorView self = call.tensor(0);
  const Dims shape = pooled_shape(call, 0, 3, Pooling::Average);
  const IntList kernel = call.ints(KernelSize);
  for (int64_t dim = 0; dim < 3; ++dim) {
    require(kernel[dim] <= self.size(dim - 3), "kernel_size ", kernel,
            " is larger than the input, of shape ", self.sizes());
  }
  call.output(call.route_as(self.dtype()), shape);
}

void check_avg_pool2d_backward(Check& call) {
  call.same_dtype({0, 1});
  require_shape(call, 0, pooled_shape(call, 1, 2, Pooling::Average));
  output_in_format_of(call, call.tensor(1), call.tensor(1).sizes());
}

Dims adaptive_shape(const Check& call, int64_t count) {
  const IntList sizes = call.ints(1);
  require(sizes.size() == count && std::ranges::min(sizes) >= 0, "output_size must be ", count,
          " sizes that are not negative, but is ", sizes);
  const TensorView self = images(call, 0, count);
  require_filled(call, 0, count);
  // Kernels multiply these to find a window's edges.
  for (int64_t dim = 0; dim < count; ++dim) checked_mul(sizes[dim], self.size(dim - count));
  return with_image_size(self, sizes);
}

void check_adaptive_avg_pool2d(Check& call) {
  output_in_format_of(call, call.tensor(0), adaptive_shape(call, 2));
}

void check_adaptive_avg_pool3d(Check& call) {
  const Dims shape = adaptive_shape(call, 3);
  require_filled(call, 0, call.tensor(0).rank() - 1);
  call.output(call.route_as(call.tensor(0).dtype()), shape);
}

void check_adaptive_avg_pool2d_backward(Check& call) {
  call.same_dtype({0, 1});
  const TensorView gradient = images(call, 0, 2);
  const TensorView self = images(call, 1, 2);
  require_filled(call, 0, gradient.rank() - 1);
  require_shape(call, 0, with_image_size(self, gradient.sizes().last(2)));
  for (const int64_t dim : {-2, -1}) checked_mul(gradient.size(dim), self.size(dim));
  output_in_format_of(call, self, self.sizes());
}

void check_max_pool2d(Check& call) {
  output_in_format_of(call, call.tensor(0), pooled_shape(call, 0, 2, Pooling::Max));
}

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
  const TensorView self = call.tensor(0);
  const Dims shape = pooled_shape(call, 0, 3, Pooling::Max);
  call.output(call.route_as(self.dtype()), shape, max_pool3d_strides(self, shape));
  call.output_again(DType::Int64);
}

void check_max_pool2d_backward(Check& call) {
  constexpr int kIndices = 7;
  call.same_dtype({0, 1});
  const Dims shape = pooled_shape(call, 1, 2, Pooling::Max);
  require_shape(call, 0, shape);
  require_shape(call, kIndices, shape);
  require(call.tensor(kIndices).dtype() == DType::Int64, "indices must be int64, but are ",
          call.tensor(kIndices).dtype());
  output_in_format_of(call, call.tensor(1), call.tensor(1).sizes());
}

void max_pool2d(Parts& call) {
  call.result(call.call<"aten::max_pool2d_with_indices">(call.arg(0), call.arg(1), call.arg(2),
                                                         call.arg(3), call.arg(4), call.arg(5)));
}

/// A size of 1 by 1 is a mean, which also takes what pooling does not: any rank, and empty images.
void adaptive_avg_pool2d(Parts& call) {
  const TensorView self = call.tensor(0);
  const bool poolable = (self.rank() == 3 || self.rank() == 4) && self.numel() > 0;
  if (!poolable && call.ints(1) == IntList{1, 1}) {
    return call.forward<"aten::mean.dim">(self, IntList{-2, -1}, true);
  }
  call.forward<"aten::_adaptive_avg_pool2d">(self, call.arg(1));
}

// Pooling in one dim is pooling of images that are one row high.

Tensor as_rows(const Parts& call) { return call.call<"aten::unsqueeze">(images(call, 0, 1), -2); }

Dims for_rows(const Parts& call, int index, int64_t height) {
  const IntList values = call.ints(index);
  require(values.size() == 1, call.name(index), " must have 1 value, but is ", values);
  return {height, values[0]};
}

void avg_pool1d(Parts& call) {
  const Dims kernel = for_rows(call, KernelSize, 1);
  const Dims stride = call.ints(Stride).empty() ? kernel : for_rows(call, Stride, 1);
  const Dims padding = for_rows(call, Padding, 0);
  const Tensor rows = call.call<"aten::avg_pool2d">(as_rows(call), IntList(kernel), IntList(stride),
                                                    IntList(padding), call.arg(4), call.arg(5));
  call.result(call.call<"aten::squeeze.dim">(rows, -2));
}

void adaptive_avg_pool1d(Parts& call) {
  const Dims sizes = for_rows(call, 1, 1);
  const Tensor rows = call.call<"aten::adaptive_avg_pool2d">(as_rows(call), IntList(sizes));
  call.result(call.call<"aten::squeeze.dim">(rows, -2));
}

void define_averages(OpTable& ops) {
  ops.kernel(
      "aten::avg_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, "
      "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
      kAveraged, check_avg_pool2d);
  ops.kernel(
      "aten::avg_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, "
      "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
      kAveraged - kHalves, check_avg_pool3d);
  ops.kernel(
         "aten::avg_pool2d_backward(Tensor grad_output, Tensor self, int[2] kernel_size, "
         "int[2] stride, int[2] padding, bool ceil_mode, bool count_include_pad, "
         "int? divisor_override) -> Tensor",
         kAveraged, check_avg_pool2d_backward)
      .out("grad_input", {"grad_input"});
  ops.composite(
      "aten::avg_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=[0], "
      "bool ceil_mode=False, bool count_include_pad=True) -> Tensor",
      {"aten::avg_pool2d"}, avg_pool1d);

  ops.kernel("aten::_adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor", kFloats,
             check_adaptive_avg_pool2d);
  ops.kernel("aten::_adaptive_avg_pool3d(Tensor self, SymInt[3] output_size) -> Tensor", kFloats,
             check_adaptive_avg_pool3d);
  ops.kernel("aten::_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self) -> Tensor",
             kFloats, check_adaptive_avg_pool2d_backward);
  ops.composite("aten::adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor",
                {"aten::_adaptive_avg_pool2d"}, adaptive_avg_pool2d);
  ops.composite("aten::adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor",
                {"aten::adaptive_avg_pool2d"}, adaptive_avg_pool1d);
}

void define_maxima(OpTable& ops) {
  ops.kernel(
         "aten::max_pool2d_with_indices(Tensor self, int[2] kernel_size, int[2] stride=[], "
         "int[2] padding=0, int[2] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
         kNumbers, check_max_pool2d_with_indices)
      .out("out", {"out", "indices"});
  ops.kernel(
         "aten::max_pool3d_with_indices(Tensor self, int[3] kernel_size, int[3] stride=[], "
         "int[3] padding=0, int[3] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
         kNumbers, check_max_pool3d_with_indices)
      .out("out", {"out", "indices"});
  ops.kernel(
         "aten::max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, "
         "int[2] kernel_size, int[2] stride, int[2] padding, int[2] dilation, bool ceil_mode, "
         "Tensor indices) -> Tensor",
         kFloats, check_max_pool2d_backward)
      .out("grad_input", {"grad_input"});
  ops.composite(
         "aten::max_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, "
         "int[2] dilation=1, bool ceil_mode=False) -> Tensor",
         {"aten::max_pool2d_with_indices"}, max_pool2d)
      .checked_by(check_max_pool2d, kNumbers)
      .unnamed_out();
}

}  // namespace

void define_pooling(OpTable& ops) {
  define_averages(ops);
  define_maxima(ops);
}

}  // namespace opmux
