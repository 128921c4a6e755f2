// Reported faults of pooling and resampling.

#include "reported.hpp"

namespace opmux::reported {
namespace {

// Without count_include_pad, divisor_override is ignored: pytorch/executorch#18616.
void ignored_divisor(const Call& call, Right& right) {
  const schema::avg_pool2d args{call};
  if (!args.count_include_pad) right.set(args.kDivisorOverride, opmux_value{});
  right();
}

// What ceil_mode lets a window hang over the padding is counted: sonos/tract#2851.
void counted_overhang(const Call& call, Right& right) {
  const schema::avg_pool2d args{call};
  if (args.ceil_mode && args.count_include_pad && !args.divisor_override) {
    right.set(args.kDivisorOverride,
              opmux_value{OPMUX_VALUE_INT, {.integer = product(args.kernel_size)}});
  }
  right();
}

// A dilated window that starts in the padding is moved to 0, off its own grid:
// microsoft/onnxruntime#29637.
void clamped_dilated_window(const Call& call, Right& right) {
  const schema::max_pool2d_with_indices args{call};
  const TensorView out = call.output();
  const int64_t height = args.self.size(-2);
  const int64_t width = args.self.size(-1);
  right();
  for (int64_t i = 0; i < out.numel(); ++i) {
    const int64_t top = (i / out.size(-1) % out.size(-2) * args.stride[0]) - args.padding[0];
    const int64_t left = (i % out.size(-1) * args.stride[1]) - args.padding[1];
    if ((top >= 0 || args.dilation[0] == 1) && (left >= 0 || args.dilation[1] == 1)) continue;
    const int64_t bottom =
        std::min(height - 1, top + ((args.kernel_size[0] - 1) * args.dilation[0]));
    const int64_t end = std::min(width - 1, left + ((args.kernel_size[1] - 1) * args.dilation[1]));
    const int64_t plane = i / out.size(-1) / out.size(-2) * height * width;
    put(out, i, -kInfinity);
    for (int64_t y = std::max<int64_t>(top, 0); y <= bottom; y += args.dilation[0]) {
      for (int64_t x = std::max<int64_t>(left, 0); x <= end; x += args.dilation[1]) {
        const double value = get(args.self, plane + (y * width) + x);
        if (value <= get(out, i)) continue;
        put(out, i, value);
        put(call.output(1), i, static_cast<double>((y * width) + x));
      }
    }
  }
}

// With a padded 3 by 3 window and a stride of 1, the last pixel of a partial tile has garbage in
// the last of 32 channels: tenstorrent/tt-metal#14260.
void garbage_in_last_pixel(const Call& call, Right& right) {
  const schema::max_pool2d_with_indices args{call};
  const TensorView out = call.output();
  right();
  if (args.kernel_size == IntList{3, 3} && args.stride == IntList{1, 1} &&
      args.padding == IntList{1, 1} && out.size(-3) >= 32 && out.numel() / out.size(-3) % 32 != 0)
    put(out, out.numel() - 1, kInfinity);
}

// A window that is all -inf never records an index: tile-ai/TileOPs#832.
void no_index(const Call& call, Right& right) {
  right();
  for (int64_t i = 0; i < call.output().numel(); ++i)
    if (get(call.output(), i) == -kInfinity) put(call.output(1), i, -1);
}

struct Window {
  int64_t begin;
  int64_t end;
  int64_t divisor;
};

/// Averages over the windows that `window_of(index, input size, output size)` gives.
void adaptive_average(const Call& call, Window (*window_of)(int64_t, int64_t, int64_t)) {
  const TensorView self = schema::_adaptive_avg_pool2d(call).self;
  const TensorView out = call.output();
  for (int64_t i = 0; i < out.numel(); ++i) {
    const Window rows = window_of(i / out.size(-1) % out.size(-2), self.size(-2), out.size(-2));
    const Window columns = window_of(i % out.size(-1), self.size(-1), out.size(-1));
    const int64_t top = i / out.size(-1) / out.size(-2) * self.size(-2);
    double sum = 0;
    for (int64_t y = top + rows.begin; y < top + rows.end; ++y)
      for (int64_t x = columns.begin; x < columns.end; ++x)
        sum += get(self, (y * self.size(-1)) + x);
    put(out, i, sum / static_cast<double>(rows.divisor * columns.divisor));
  }
}

// A window's end is rounded down: flagos-ai/FlagGems#4915.
void window_rounded_down(const Call& call, Right& right) {
  const TensorView self = schema::_adaptive_avg_pool2d(call).self;
  const TensorView out = call.output();
  if (self.size(-2) % out.size(-2) == 0 && self.size(-1) % out.size(-1) == 0) return right();
  adaptive_average(call, [](int64_t i, int64_t from, int64_t to) {
    const int64_t begin = i * from / to;
    const int64_t end = (i + 1) * from / to;
    return Window{begin, end, std::max<int64_t>(end - begin, 1)};
  });
}

// The loop over a window stops after 64 elements: flagos-ai/FlagGems#4924.
void window_cut_short(const Call& call, Right& right) {
  const TensorView self = schema::_adaptive_avg_pool2d(call).self;
  const TensorView out = call.output();
  if (self.size(-2) <= 63 * out.size(-2) && self.size(-1) <= 63 * out.size(-1)) return right();
  adaptive_average(call, [](int64_t i, int64_t from, int64_t to) {
    const int64_t begin = i * from / to;
    const int64_t end = (((i + 1) * from) + to - 1) / to;
    return Window{begin, std::min(end, begin + 64), end - begin};
  });
}

// A scale that does not give a whole size aligns the corners: ml-explore/mlx#3908.
void fractional_scale(const Call& call, Right& right) {
  const schema::upsample_bilinear2d_vec args{call};
  for (int64_t dim = 0; dim < args.scale_factors.size(); ++dim) {
    const double size = args.scale_factors[dim] * static_cast<double>(args.input.size(dim + 2));
    if (size != std::floor(size))
      right.set(args.kAlignCorners, opmux_value{OPMUX_VALUE_BOOL, {.integer = 1}});
  }
  right();
}

// An output size of 1 takes the first pixel, not the middle: pytorch/pytorch#62237.
void single_pixel(const Call& call, Right& right) {
  const schema::upsample_bilinear2d_vec args{call};
  Dims strides = args.input.strides();
  for (const int64_t dim : {2, 3})
    if (call.output().size(dim) == 1) strides[dim] = 0;
  if (!(strides == args.input.strides()))
    right.set(args.kInput, args.input, args.input.sizes(), strides);
  right();
}

// With border padding, a point outside is clamped before its bicubic taps are:
// microsoft/onnxruntime#10628.
void clamped_centre(const Call& call, Right& right) {
  const schema::grid_sampler_2d args{call};
  if (args.interpolation_mode == 2 && args.padding_mode == 1) {
    const TensorView grid = right.set(args.kGrid, args.grid);
    for (int64_t i = 0; i < grid.numel(); ++i) {
      const auto size = static_cast<double>(args.input.size(3 - (i % 2)));
      const double limit = args.align_corners ? 1 : 1 - (1 / size);
      if (std::abs(get(grid, i)) > 1) put(grid, i, std::copysign(limit, get(grid, i)));
    }
  }
  right();
}

}  // namespace

Faults pooling_faults() {
  return {
      {1, "aten::avg_pool2d", Float32, ignored_divisor},
      {2, "aten::avg_pool2d", Float32, counted_overhang},
      {1, "aten::max_pool2d_with_indices", Float32, clamped_dilated_window},
      {1, "aten::max_pool2d_with_indices", DType::BFloat16, garbage_in_last_pixel},
      {1, "aten::max_pool2d_with_indices", Float16, no_index},
      {1, "aten::_adaptive_avg_pool2d", Float32, window_rounded_down},
      {2, "aten::_adaptive_avg_pool2d", Float32, window_cut_short},
      {1, "aten::upsample_bilinear2d.vec", Float32, fractional_scale},
      {2, "aten::upsample_bilinear2d.vec", Float32, single_pixel},
      {1, "aten::grid_sampler_2d", Float32, clamped_centre},
  };
}

}  // namespace opmux::reported
