// Convolutions, as matrix products or depthwise. Their vectors run along whatever is contiguous in
// the output: its pixels, or its channels.
#include "products/convolution.hpp"

#include <algorithm>
#include <opmux/sdk/fusion_schema.hpp>
#include <opmux/sdk/sub_view.hpp>
#include <optional>

#include "products/channels_last.hpp"
#include "products/flat.hpp"
#include "products/patch_places.hpp"
#include "products/slow_cases.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution.cpp"
#include <hwy/foreach_target.h>  // NOLINT(misc-header-include-cycle): once per instruction set

#include "products/depthwise-inl.hpp"
#include "products/depthwise_3x3-inl.hpp"
#include "products/depthwise_block-inl.hpp"
#include "products/depthwise_channels-inl.hpp"
#include "products/patch_lines-inl.hpp"
#include "products/patch_rows-inl.hpp"
#include "products/patches-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace opmux::simd::HWY_NAMESPACE {
namespace {

/// Whether the image itself is the matrix of patches.
bool is_pointwise(const Convolution& conv) {
  const auto keeps_pixels = [](const ConvolutionAxis& axis) HWY_ATTR {
    return axis.kernel_size == 1 && axis.padding == 0 && axis.out == axis.in;
  };
  return std::ranges::all_of(conv.axes, keeps_pixels) && flat_stride(conv.input, 2);
}

Product::Gather gather_for(DType dtype) {
  if (dtype == DType::BFloat16) return gather_patches<BFloat16>;
  if (dtype == DType::Float16) return gather_patches<Half>;
  return dtype == DType::Float32 ? gather_patches<float> : gather_patches<double>;
}

/// One product for each group of each image: its weights times its patches.
void convolve_by_products(const Call& call, const Convolution& conv) {
  const FlatView weight(call, conv.weight, 1);
  const FlatView output(call, conv.output, 2);
  weight.read();
  Product p{.rows = conv.group_outputs,
            .depth = conv.group_inputs * conv.kernel_numel(),
            .columns = conv.pixels(),
            .a = weight.rows_along(0),
            .b = {conv.input.data(), call.dtype(), conv.input.stride(1)},
            .out = output.rows_along(1)};
  if (conv.bias) p.added = Matrix::of(conv.bias).transposed();
  BatchDim images{conv.input.size(0), 0, conv.input.stride(0), output.view().stride(0)};
  BatchDim groups{conv.groups, p.rows * p.a.row_stride, conv.group_inputs * p.b.row_stride,
                  p.rows * p.out.row_stride, p.rows * p.added.row_stride};
  p.fusion.activation = conv.activation;
  p.expression = for_blocks_of_product(conv.expression, p);
  if (conv.residual) {
    const FlatView residual(call, conv.residual, 2);
    residual.read();
    p.fusion.residual = residual.rows_along(1);
    images.residual = residual.view().stride(0);
    groups.residual = p.rows * p.fusion.residual.row_stride;
  }
  if (is_pointwise(conv)) {
    p.b.column_stride = flat_stride(conv.input, 2).value_or(0);
  } else {
    p.gather = gather_for(call.dtype());
    p.gather_state = &conv;
  }
  multiply_batch(call, p, images, groups);
  output.write_back();
}

/// Adds the terms of one kernel position, for the input's pixels [first, first + count), to one
/// plane of sums.
template <class T>
void scatter_terms(const Convolution& conv, int64_t kernel_pos, const T* terms, int64_t first,
                   int64_t count, T* plane) {
  const auto& [axis_d, axis_h, axis_w] = conv.axes;
  const auto target = [](const ConvolutionAxis& axis, int64_t place, int64_t axis_pos) HWY_ATTR {
    return (place * axis.stride) + (axis_pos * axis.dilation) - axis.padding;
  };
  const int64_t left = target(axis_w, 0, kernel_pos % axis_w.kernel_size);
  const int64_t lowest = ceil_div(std::max<int64_t>(-left, 0), axis_w.stride);
  const int64_t highest = ceil_div(std::max<int64_t>(axis_w.out - left, 0), axis_w.stride);
  for (int64_t line = first / axis_w.in; line * axis_w.in < first + count; ++line) {
    const int64_t z =
        target(axis_d, line / axis_h.in, kernel_pos / axis_w.kernel_size / axis_h.kernel_size);
    const int64_t y =
        target(axis_h, line % axis_h.in, kernel_pos / axis_w.kernel_size % axis_h.kernel_size);
    if (z < 0 || z >= axis_d.out || y < 0 || y >= axis_h.out) continue;
    const int64_t start = (line * axis_w.in) - first;
    const int64_t end = std::min({highest, axis_w.in, count - start});
    T* const sums = plane + (((z * axis_h.out) + y) * axis_w.out);
    for (int64_t x = std::max(lowest, -start); x < end; ++x)
      sums[left + (x * axis_w.stride)] += terms[start + x];
  }
}

/// A matrix product gives the term of every kernel position for every input pixel. Each is then
/// added to its output pixel (col2im).
template <class T>
void convolve_transposed(const Call& call, const Convolution& conv) {
  const FlatView input(call, conv.input, 2);
  const FlatView weight(call, conv.weight, 1);
  const FlatView output(call, conv.output, 2);
  input.read();
  weight.read();
  const int64_t kernel_numel = conv.kernel_numel();
  const int64_t area = conv.pixels();
  const int64_t pixels = product(conv.input.sizes().drop(2));
  const int64_t channel_chunk = even_chunk(conv.group_outputs, ceil_div(96, kernel_numel));
  const int64_t pixel_chunk =
      std::min(pixels, std::clamp<int64_t>((32 << 10) / kernel_numel, 16, 256));
  const int64_t blocks = ceil_div(conv.group_outputs, channel_chunk);
  const auto run_blocks = [&](int64_t begin, int64_t end) HWY_ATTR {
    ThreadScratch own_scratch(call);
    ThreadScratch gemm_scratch(call);
    T* const terms = own_scratch.reserve<T>(channel_chunk * ((kernel_numel * pixel_chunk) + area));
    T* const sums = terms + (channel_chunk * kernel_numel * pixel_chunk);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t image = item / blocks / conv.groups;
      const int64_t group = item / blocks % conv.groups;
      const int64_t first = item % blocks * channel_chunk;
      const int64_t channels = std::min(channel_chunk, conv.group_outputs - first);
      const int64_t first_input = group * conv.group_inputs;
      const int64_t first_output = (group * conv.group_outputs) + first;
      if (conv.bias) {
        stage_block(call, Matrix::of(conv.bias).transposed().from(first_output, 0), channels, area,
                    sums, area);
      } else {
        std::fill_n(sums, channels * area, T{0});
      }
      const Matrix source = input.rows_along(1).moved(image * input.view().stride(0));
      for (int64_t pixel = 0; pixel < pixels; pixel += pixel_chunk) {
        const int64_t count = std::min(pixel_chunk, pixels - pixel);
        multiply(call,
                 {channels * kernel_numel, conv.group_inputs, count,
                  weight.rows_along(0).from(first_input, first * kernel_numel).transposed(),
                  source.from(first_input, pixel), Matrix{terms, kDTypeOf<T>, count, 1}},
                 gemm_scratch);
        for (int64_t row = 0; row < channels * kernel_numel; ++row)
          scatter_terms(conv, row % kernel_numel, terms + (row * count), pixel, count,
                        sums + (row / kernel_numel * area));
      }
      const Matrix out = output.rows_along(1).moved(image * output.view().stride(0));
      for (int64_t c = 0; c < channels; ++c) {
        convert(call, out.from(first_output + c, 0).data, out.dtype, out.column_stride,
                sums + (c * area), kDTypeOf<T>, 1, area);
      }
    }
  };
  call.parallel_for(
      conv.input.size(0) * conv.groups * blocks,
      grain_for(channel_chunk * kernel_numel * pixels * (1 + (conv.group_inputs / 8))), run_blocks);
  output.write_back();
}

/// A tensor of images or filters, with its channels as the last dim.
SubView channels_last(TensorView tensor) {
  Dims sizes = tensor.sizes();
  Dims strides = tensor.strides();
  for (Dims* dims : {&sizes, &strides})
    std::rotate(dims->begin() + 1, dims->begin() + 2, dims->end());
  return {tensor, sizes, strides};
}

Product::GatherRows gather_rows_for(DType dtype) {
  if (dtype == DType::BFloat16) return gather_patch_rows<BFloat16>;
  if (dtype == DType::Float16) return gather_patch_rows<Half>;
  return dtype == DType::Float32 ? gather_patch_rows<float> : gather_patch_rows<double>;
}

auto depthwise_channels_for(DType dtype) {
  if (dtype == DType::BFloat16) return convolve_depthwise_channels<BFloat16>;
  if (dtype == DType::Float16) return convolve_depthwise_channels<Half>;
  return dtype == DType::Float32 ? convolve_depthwise_channels<float>
                                 : convolve_depthwise_channels<double>;
}

/// One product for each group: the patches of all the images times its weights.
void multiply_patch_rows(const Call& call, const Convolution& conv, const Matrix& out,
                         const Fusion& fusion) {
  SubView by_kernel_pos = channels_last(conv.weight);
  FlatView weight(call, by_kernel_pos.at(0), 1);
  Product p{.rows = conv.output.size(0) * conv.pixels(),
            .depth = conv.group_inputs * conv.kernel_numel(),
            .columns = conv.group_outputs,
            .a = {conv.input.data(), call.dtype(), 0, 1},
            .b = weight.rows_along(0).transposed(),
            .out = out,
            .added = conv.bias ? Matrix::of(conv.bias) : Matrix(),
            .fusion = fusion};
  SubView by_pixel = channels_last(conv.input);
  const std::optional<int64_t> pitch = flat_stride(by_pixel.at(0), 0, conv.input.rank() - 1);
  if (pitch && is_pointwise(conv)) {
    p.a.row_stride = *pitch;
  } else {
    p.gather_rows = gather_rows_for(call.dtype());
    p.gather_state = &conv;
  }
  if (conv.groups == 1) {
    p.expression = for_blocks_of_product(conv.expression, p);
    const PackedWeight packed(call, Convolution::kWeight, p, &weight);
    ScatteredRows patches;
    if (!p.reads_a() && p.columns >= kPanelWidth<float> && suits_scattered_rows(conv)) {
      locate_patches(call, conv, patches);
      p.scattered = &patches;
    }
    return multiply_batch(call, p);
  }
  const auto reordered = weight.read_once(Convolution::kWeight);
  p.b.data = weight.view().data();
  multiply_batch(
      call, p,
      {conv.groups, conv.group_inputs, p.columns * p.b.column_stride, p.columns * out.column_stride,
       p.columns * p.added.column_stride, p.columns * fusion.residual.column_stride});
}

bool suits_depthwise_tiles(const Convolution& conv) {
  const auto& [axis_d, axis_h, axis_w] = conv.axes;
  // Pixels that are a multiple of 2 KiB apart evict one another from the first-level cache. A wide
  // tile has more of them, which only a wide filter repays.
  const bool pixels_collide = axis_w.input_stride % 512 == 0 && axis_w.kernel_size < 5;
  return conv.input.dtype() == DType::Float32 && suits_depthwise_channels(conv) &&
         !pixels_collide && suits_depthwise_block(conv.groups, axis_h, axis_w);
}

/// The input's channels are contiguous.
void convolve_channels_last(const Call& call, const Convolution& conv) {
  const int64_t last = conv.output.rank() - 1;
  SubView by_pixel = channels_last(conv.output);
  const FlatView output(call, by_pixel.at(0), last, FlatView::Front::OneRun);
  Fusion fusion{conv.activation};
  if (conv.residual) {
    SubView terms = channels_last(conv.residual);
    const FlatView residual(call, terms.at(0), last, FlatView::Front::OneRun);
    residual.read();
    fusion.residual = residual.matrix();
  }
  if (suits_depthwise_tiles(conv)) {
    const auto* const expression = for_blocks_of(conv.expression, output.matrix(),
                                                 conv.output.size(0) * conv.pixels(), conv.groups);
    convolve_depthwise_block(call, {.input = conv.input,
                                    .weight_index = Convolution::kWeight,
                                    .bias = conv.bias,
                                    .axis_h = conv.axes[1],
                                    .axis_w = conv.axes[2],
                                    .out = output.matrix(),
                                    .fusion = fusion,
                                    .expression = expression});
  } else if (suits_depthwise_channels(conv)) {
    depthwise_channels_for(call.dtype())(call, conv, output.matrix(), fusion);
  } else if (suits_patch_lines(conv)) {
    multiply_patch_lines(call, conv, output.matrix(), fusion);
  } else {
    multiply_patch_rows(call, conv, output.matrix(), fusion);
  }
  output.write_back();
}

bool suits_channels_last(const Convolution& conv) {
  // With one pixel, a channels-first image looks the same, and its weights would have to be
  // transposed.
  const bool is_last = conv.output.stride(1) == 1 && conv.output.size(1) > 1 &&
                       (conv.pixels() > 1 || conv.weight.stride(1) == 1 || conv.group_inputs == 1);
  return is_last &&
         (conv.group_inputs > 1 || conv.group_outputs > 4 || suits_depthwise_channels(conv));
}

template <class Args>
Status convolve(const Call& call, ExpressionEpilogue* epilogue) {
  static_assert(Args::kWeight == Convolution::kWeight);
  const Args args{call};
  const Convolution conv(call, args, args.input, epilogue);
  for (const ConvolutionAxis& axis : conv.axes) {
    if (std::max(axis.in, axis.padding) >= kLargestPaddedSize / 4)
      return call.unsupported("the padded image is too large");
  }
  if (const char* reason = call.may_decline_slower() ? why_convolution_is_slow(conv) : nullptr)
    return call.slower(reason);
  const bool is_double = call.dtype() == DType::Float64;
  if (conv.transposed) {
    (is_double ? convolve_transposed<double> : convolve_transposed<float>)(call, conv);
  } else if (suits_channels_last(conv)) {
    if (conv.input.stride(1) == 1 || conv.input.size(1) == 1) {
      convolve_channels_last(call, conv);
    } else {
      const ChannelsLast reordered(call, conv.input);
      reordered.read();
      convolve_channels_last(call, Convolution(call, args, reordered.view(), epilogue));
    }
  } else if (suits_depthwise(conv) || suits_depthwise_3x3(conv)) {
    if (suits_depthwise_3x3(conv)) {
      convolve_depthwise_3x3(call, conv);
    } else {
      (is_double ? convolve_depthwise<double> : convolve_depthwise<float>)(call, conv);
    }
    apply_fusion_to_output(call, conv.residual, conv.activation);
  } else {
    convolve_by_products(call, conv);
  }
  return Status::Ok;
}

template <class Args>
Status convolution(const Call& call) {
  return convolve<Args>(call, nullptr);
}

Status convolution_elementwise(const Call& call) {
  using Args = schema::opmux_convolution_elementwise;
  const Args args{call};
  return run_with_expression(call, convolve<Args>, args.others, args.expression);
}

void register_convolution(Registry& registry) {
  registry.add("aten::convolution", kFloats, kTakesStrides, convolution<schema::convolution>);
  registry.add("opmux::fused_convolution", kFloats, kTakesStrides,
               convolution<schema::opmux_fused_convolution>);
  registry.add("opmux::convolution_elementwise", kFloats, kTakesStrides, convolution_elementwise);
}

}  // namespace
}  // namespace opmux::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OPMUX_SIMD_FAMILY(convolution)
#endif
