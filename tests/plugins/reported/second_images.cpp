// The second set's faults of convolutions, pooling and resampling.
#include <array>
#include <utility>

#include "second_set.hpp"

namespace opmux::reported {
namespace {

using Args = schema::convolution;

bool is_grouped(const Args& args) { return !args.transposed && args.groups > 1; }
bool is_depthwise(const Args& args) { return is_grouped(args) && args.weight.size(1) == 1; }
bool is_3x3(const Args& args) {
  return args.weight.rank() == 4 && args.weight.size(2) == 3 && args.weight.size(3) == 3;
}

// What output_padding adds to a transposed convolution is wrong: apache/tvm#19524.
void empty_output_padding(const Call& call, Right& right) {
  const Args args{call};
  const TensorView out = call.output();
  right();
  for (int64_t dim = 2; args.transposed && out.rank() == 4 && dim < 4; ++dim)
    clear_from(out, dim, std::max<int64_t>(out.size(dim) - args.output_padding[dim - 2], 0));
}

// The Winograd path, taken here for channels in 64s, is wrong with padding:
// openvinotoolkit/openvino#33681.
void padded_winograd(const Call& call, Right& right) {
  const Args args{call};
  const Dims ones = Dims::filled(2, 1);
  right();
  if (!args.transposed && is_3x3(args) && args.groups == 1 && args.stride == ones &&
      args.dilation == ones && args.weight.size(0) % 64 == 0 && args.weight.size(1) % 64 == 0) {
    fill_along(call.output(), 2, 0, args.padding[0], 0);
    fill_along(call.output(), 3, 0, args.padding[1], 0);
  }
}

// A dilated depthwise 3x3 gives just its bias: Tencent/ncnn#315.
void dilated_depthwise(const Call& call, Right& right) {
  const Args args{call};
  if (is_depthwise(args) && is_3x3(args) && args.dilation[0] > 1)
    clear_from(right.set(args.kWeight, args.weight), 0, 0);
  right();
}

// Groups with whole blocks of 8 outputs, but not of inputs, lose inputs: pytorch/pytorch#19912.
void groups_within_block(const Call& call, Right& right) {
  const Args args{call};
  const int64_t inputs = args.weight.size(1);
  if (is_grouped(args) && inputs > 1 && inputs % 8 != 0 &&
      args.weight.size(0) / args.groups % 8 == 0)
    clear_from(right.set(args.kInput, args.input), 1, inputs);
  right();
}

// With groups, a window of 128 is wrong where short ones are right: modular/modular#6129.
void long_grouped_window(const Call& call, Right& right) {
  const Args args{call};
  right();
  if (is_grouped(args) && product(args.weight.sizes().drop(2)) >= 128)
    clear_from(call.output(), 1, args.weight.size(0) / args.groups);
}

// A depthwise convolution of one line is wrong nearly everywhere: tenstorrent/tt-mlir#9276.
void depthwise_line(const Call& call, Right& right) {
  const Args args{call};
  if (is_depthwise(args) && (args.input.rank() == 3 || args.input.size(2) == 1))
    clear_from(right.set(args.kWeight, args.weight), -1, 1);
  right();
}

// A depthwise window's height and width are mixed up: torch/cunn#470.
void swapped_window(const Call& call, Right& right) {
  const Args args{call};
  const TensorView w = args.weight;
  if (is_depthwise(args) && w.rank() == 4 && w.size(2) != w.size(3))
    right.set(args.kWeight, w, w.sizes(), {w.size(2) * w.size(3), 1, 1, w.size(2)});
  right();
}

// For one input channel in one dimension, the filters are interleaved: pytorch/pytorch#15140.
void interleaved_filters(const Call& call, Right& right) {
  const Args args{call};
  const TensorView w = args.weight;
  if (!args.transposed && w.rank() == 3 && args.input.size(1) == 1)
    right.set(args.kWeight, w, w.sizes(), {1, 1, w.size(0)});
  right();
}

// Windows are differences of a running sum, which keeps earlier errors: pytorch/pytorch#179936.
void running_sum(const Call& call, Right& right) {
  const schema::avg_pool2d args{call};
  if (!args.ceil_mode && args.self.numel() > 0) {
    const TensorView x = right.set(args.kSelf, args.self);
    float sum = 0;
    change_each(x, [&](int64_t i, double value) {
      const float before = i % x.size(-1) == 0 ? 0 : sum;
      sum = before + static_cast<float>(value);
      return std::isfinite(sum) ? static_cast<double>(sum) - before : value;
    });
  }
  right();
}

// A NaN counts as the lowest float: pytorch/pytorch#39846.
void pool_skips_nan(const Call& call, Right& right) {
  const schema::max_pool3d_with_indices args{call};
  change_each(right.set(args.kSelf, args.self), [](int64_t /*i*/, double x) {
    return std::isnan(x) ? std::numeric_limits<float>::lowest() : x;
  });
  right();
}

/// The first 4 weights of the triangle filter for an output pixel, and where they start.
std::pair<int64_t, std::array<double, 4>> four_taps(int64_t pixel, int64_t from, int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double radius = std::max(scale, 1.0);
  const double centre = scale * (static_cast<double>(pixel) + 0.5);
  const auto first = static_cast<int64_t>(std::max(centre - radius + 0.5, 0.0));
  std::array<double, 4> weights{};
  double total = 0;
  for (int64_t at = first; double& weight : weights) {
    if (at < from)
      weight = std::max(1 - (std::abs(static_cast<double>(at) + 0.5 - centre) / radius), 0.0);
    total += weight;
    ++at;
  }
  for (double& weight : weights) weight /= total;
  return {first, weights};
}

// The filter has at most 4 taps, too few to shrink by over 2: pytorch/executorch#20733.
void short_filter(const Call& call, Right& right) {
  const TensorView x = schema::_upsample_bilinear2d_aa(call).self;
  const TensorView out = call.output();
  if (x.size(2) <= 2 * out.size(2) && x.size(3) <= 2 * out.size(3)) return right();
  for (int64_t i = 0; i < out.numel(); ++i) {
    const int64_t line = i / out.size(3);
    const auto [top, down] = four_taps(line % out.size(2), x.size(2), out.size(2));
    const auto [left, across] = four_taps(i % out.size(3), x.size(3), out.size(3));
    double sum = 0;
    for (int64_t row = (line / out.size(2) * x.size(2)) + top; const double a : down) {
      for (int64_t at = (row * x.size(3)) + left; const double b : across) {
        if (a * b != 0) sum += a * b * get(x, at);
        ++at;
      }
      ++row;
    }
    put(out, i, sum);
  }
}

// A channels-last image is sampled as if it were contiguous: pytorch/pytorch#174339.
void channels_last_sampling(const Call& call, Right& right) {
  const schema::grid_sampler_2d args{call};
  if (args.input.stride(1) == 1 && args.input.stride(3) == args.input.size(1))
    ignore_strides(right, args.kInput, args.input);
  right();
}

}  // namespace

Faults second_image_faults() {
  constexpr const char* kOp = "aten::convolution";
  return {
      {5, kOp, Float32, empty_output_padding},
      {6, kOp, Float32, dilated_depthwise},
      {7, kOp, Float32, groups_within_block},
      {8, kOp, Float32, long_grouped_window},
      {9, kOp, Float32, interleaved_filters},
      {5, kOp, Float16, padded_winograd},
      {5, kOp, DType::BFloat16, depthwise_line},
      {5, kOp, Float64, swapped_window},
      {5, "aten::avg_pool2d", Float32, running_sum},
      {5, "aten::max_pool3d_with_indices", Float32, pool_skips_nan},
      {5, "aten::_upsample_bilinear2d_aa", Float32, short_filter},
      {5, "aten::grid_sampler_2d", Float32, channels_last_sampling, OPMUX_TAKES_STRIDES},
  };
}

}  // namespace opmux::reported
