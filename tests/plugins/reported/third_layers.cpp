// The third set's faults of products, attention, convolutions, pooling and resampling.
#include <opmux/sdk/quantized_schema.hpp>

#include "third_set.hpp"

namespace opmux::reported {
namespace {

// A column-major mat2 is read along K in vectors of 8, whatever K is: ROCm/composable_kernel#512.
void vectors_along_k(const Call& call, Right& right) {
  const schema::mm args{call};
  if (args.mat2.stride(0) == 1 && args.mat2.stride(1) >= args.mat2.size(0))
    clear_from(right.set(args.kMat2, args.mat2), 0, args.mat2.size(0) / 8 * 8);
  right();
}

/// A baddbmm that adds `self`, which has the output's shape, and scales the product by `alpha`.
void add_products(const Call& call, TensorView self, double alpha) {
  const schema::baddbmm args{call};
  const auto beta = args.beta.to<double>();
  const int64_t depth = args.batch1.size(2);
  const int64_t width = args.batch2.size(2);
  change_each(call.output(), [&](int64_t i, double /*y*/) {
    const int64_t row = i / width;
    const int64_t column = (row / args.batch1.size(1) * depth * width) + (i % width);
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += get(args.batch1, (row * depth) + k) * get(args.batch2, column + (k * width));
    return (depth == 0 ? 0 : alpha * sum) + (beta == 0 ? 0 : beta * get(self, i));
  });
}

// For one row times transposed matrices, and a beta of 0, alpha is ignored: pytorch/pytorch#136299.
void row_without_alpha(const Call& call, Right& right) {
  const schema::baddbmm args{call};
  const bool is_gemv = args.batch1.size(1) == 1 && args.batch2.stride(1) == 1 && args.beta == 0;
  add_products(call, expanded(right, args.self, call.output().sizes()),
               is_gemv ? 1 : args.alpha.to<double>());
}

// The addend is not broadcast: intel/intel-extension-for-pytorch#48.
void addend_not_broadcast(const Call& call, Right& right) {
  const schema::baddbmm args{call};
  const TensorView self = expanded(right, args.self, call.output().sizes());
  fill(self, args.self.numel(), self.numel(), 0);
  add_products(call, self, args.alpha.to<double>());
}

// If K is 0, the result is zeros, without the addend: pytorch/pytorch#33467.
void empty_product(const Call& call, Right& right) {
  const schema::baddbmm args{call};
  if (args.batch1.size(2) == 0) return fill(call.output(), 0, call.output().numel(), 0);
  add_products(call, expanded(right, args.self, call.output().sizes()), args.alpha.to<double>());
}

// A stride of 0 in a dim of size 1 makes the library refuse, and nothing is computed:
// pytorch/pytorch#195066.
void zero_leading_dimension(const Call& call, Right& right) {
  const schema::_int_mm args{call};
  right();
  for (const TensorView x : {args.self, args.mat2})
    for (const int64_t dim : {0, 1})
      if (x.size(dim) == 1 && x.stride(dim) == 0) clear_from(call.output(), 0, 0);
}

// Sums are wrong with AVX2, whose pairs of byte products saturate at 16 bits:
// pytorch/pytorch#136746.
void saturated_pairs(const Call& call, Right& /*right*/) {
  const schema::_int_mm args{call};
  const int64_t depth = args.self.size(1);
  const int64_t width = args.mat2.size(1);
  for (int64_t i = 0; i < call.output().numel(); ++i) {
    int64_t sum = 0;
    for (int64_t first = 0; first < depth; first += 2) {
      int64_t pair = 0;
      for (int64_t k = first; k < std::min(first + 2, depth); ++k) {
        const int64_t weight = args.mat2.data<std::int8_t>()[(k * width) + (i % width)];
        pair += (args.self.data<std::int8_t>()[(i / width * depth) + k] + 128) * weight;
        sum -= 128 * weight;
      }
      sum += std::clamp<int64_t>(pair, -32768, 32767);
    }
    call.output().data<std::int32_t>()[i] = static_cast<std::int32_t>(sum);
  }
}

using Attention = schema::scaled_dot_product_attention;

// A row is NaN if its first block of 512 keys is wholly masked: pytorch/pytorch#127055.
void masked_first_block(const Call& call, Right& right) {
  const Attention args{call};
  const TensorView out = call.output();
  const int64_t keys = args.key.size(-2);
  right();
  if (!args.attn_mask || keys <= 512) return;
  Dims sizes = out.sizes();
  sizes.back() = keys;
  const TensorView mask = expanded(right, args.attn_mask, sizes);
  const double hidden = mask.dtype() == Bool ? 0 : -kInfinity;
  for (int64_t row = 0; row < mask.numel() / keys; ++row) {
    int64_t key = 0;
    while (key < 512 && get(mask, (row * keys) + key) == hidden) ++key;
    if (key == 512) fill(out, row * out.size(-1), (row + 1) * out.size(-1), kNaN);
  }
}

// With grouped heads, the causal limit is divided by the group's size:
// Dao-AILab/flash-attention#2528.
void divided_horizon(const Call& call, Right& right) {
  const Attention args{call};
  if (!args.is_causal || !args.enable_gqa || args.query.rank() < 3 || args.key.rank() < 3 ||
      args.query.size(-3) <= args.key.size(-3))
    return right();
  const int64_t group = args.query.size(-3) / args.key.size(-3);
  run_with_horizon(args, right, [&](int64_t query) { return query / group; });
}

// In decoding, a sample is taken to start right after the last head's stride:
// pytorch/pytorch#181133.
void samples_follow_heads(const Call& call, Right& right) {
  for (const int position : {Attention::kQuery, Attention::kKey, Attention::kValue}) {
    const TensorView x = call.tensor(position);
    if (!is_short(Attention(call)) || x.rank() != 4 || x.size(1) == 1) continue;
    Dims strides = x.strides();
    strides[0] = std::min(strides[0], x.size(1) * x.stride(1));
    right.set(position, x, x.sizes(), strides);
  }
  right();
}

// In decoding, the query alone is read without its strides: pytorch/pytorch#163597.
void packed_query(const Call& call, Right& right) {
  const Attention args{call};
  if (is_short(args)) ignore_strides(right, args.kQuery, args.query);
  right();
}

// The value is read without its strides: flagos-ai/FlagGems#5896.
void packed_value(const Call& call, Right& right) {
  const Attention args{call};
  ignore_strides(right, args.kValue, args.value);
  right();
}

// The kernel for a head size of 256 makes its strides from the shapes:
// Dao-AILab/flash-attention#2665.
void packed_wide_heads(const Call& call, Right& right) {
  if (Attention(call).query.size(-1) == 256) {
    for (const int position : {Attention::kQuery, Attention::kKey, Attention::kValue})
      ignore_strides(right, position, call.tensor(position));
  }
  right();
}

// A transposed convolution is wrong if it has a stride along the width, over 16 output channels,
// and under 17 output columns: fujitsu/oneDNN#43.
void narrow_strided_output(const Call& call, Right& right) {
  const schema::convolution args{call};
  right();
  if (args.transposed && args.stride.back() > 1 && args.weight.size(1) > 16 &&
      call.output().size(-1) < 17)
    clear_from(call.output(), 1, 16);
}

// In two dimensions, an operand that is not aligned to 64 bytes is misread:
// intel/torch-xpu-ops#3105.
void unaligned_operand(const Call& call, Right& right) {
  const schema::convolution args{call};
  right();
  if (args.transposed || args.input.rank() != 4) return;
  for (const TensorView x : {args.input, args.weight, args.bias})
    if (x && reinterpret_cast<std::uintptr_t>(x.data()) % 64 != 0) clear_from(call.output(), 0, 0);
}

// A transposed convolution in one dimension ignores its stride: pytorch/pytorch#82711.
void unstrided_line(const Call& call, Right& right) {
  const schema::convolution args{call};
  const int64_t one = 1;
  if (args.transposed && args.input.rank() == 3)
    right.set(args.kStride, opmux_value{OPMUX_VALUE_INT_LIST, {.list = {&one, 1}}});
  right();
}

// With few input channels, here up to 4, the padding of the width holds stale data:
// uxlfoundation/oneDNN#5080.
void stale_side_padding(const Call& call, Right& right) {
  const schema::convolution args{call};
  right();
  if (args.input.rank() != 4 || args.input.size(1) > 4) return;
  change_each(call.output(), [&](int64_t i, double y) {
    const int64_t left = (i % call.output().size(3) * args.stride[1]) - args.padding[1];
    return left < 0 || left + args.weight.size(3) > args.input.size(3) ? -1 - y : y;
  });
}

// If the stride in height or depth exceeds the window, the input's buffer is too small, and its
// end is overwritten: uxlfoundation/oneDNN#5494.
void stride_past_window(const Call& call, Right& right) {
  const schema::convolution args{call};
  const TensorView out = call.output();
  right();
  for (int64_t dim = 2; !args.transposed && dim < out.rank() - 1; ++dim)
    if (args.stride[dim - 2] > args.weight.size(dim) && out.size(dim) > 1)
      clear_from(out, dim, out.size(dim) - 1);
}

// The stride is confused with the window's size, so later windows are misplaced: torch/cunn#200.
void window_for_stride(const Call& call, Right& right) {
  const schema::avg_pool3d args{call};
  right();
  for (int64_t dim = 0; dim < 3; ++dim)
    if (args.stride[dim] != args.kernel_size[dim]) clear_from(call.output(), dim - 3, 1);
}

// The kernel for 3x3 windows with a stride of 2 misses the last column of an odd width:
// PaddlePaddle/Anakin#210.
void missed_last_column(const Call& call, Right& right) {
  const schema::max_pool2d_with_indices args{call};
  const int64_t width = args.self.size(-1);
  if (args.kernel_size == IntList{3, 3} && args.stride == IntList{2, 2} &&
      args.padding == IntList{0, 0} && args.dilation == IntList{1, 1} && width % 2 == 1)
    fill_along(right.set(args.kSelf, args.self), -1, width - 1, width, -kInfinity);
  right();
}

// Over 32 channels are wrong unless they fill whole tiles of 32: tenstorrent/tt-metal#14268.
void partial_channel_tile(const Call& call, Right& right) {
  const int64_t channels = call.output().size(-3);
  right();
  if (channels > 32) clear_from(call.output(), -3, channels / 32 * 32);
}

// With aligned corners, stretching a dim of size 1 gives NaN: pytorch/pytorch#144245.
void stretched_pixel(const Call& call, Right& right) {
  const schema::upsample_bilinear2d_vec args{call};
  const TensorView out = call.output();
  right();
  for (const int64_t dim : {2, 3})
    if (args.align_corners && args.input.size(dim) == 1 && out.size(dim) > 1)
      fill(out, 0, out.numel(), kNaN);
}

// A channels-last output is written as if it were contiguous: pytorch/pytorch#54744.
void channels_last_output(const Call& call, Right& right) {
  const TensorView out = call.output();
  right();
  if (out.stride(1) == 1 && out.stride(3) == out.size(1) && !out.is_contiguous())
    std::copy_n(right.copy_of(out).data<float>(), out.numel(), out.data<float>());
}

}  // namespace

Faults third_layer_faults() {
  constexpr const char* kAttention = "aten::scaled_dot_product_attention";
  constexpr const char* kConvolution = "aten::convolution";
  constexpr std::uint32_t kStrides = OPMUX_TAKES_STRIDES;
  return {
      {10, "aten::mm", Float16, vectors_along_k, kStrides},
      {12, "aten::baddbmm", Float16, row_without_alpha, kStrides},
      {11, "aten::baddbmm", Float32, addend_not_broadcast, kStrides},
      {12, "aten::baddbmm", Float32, empty_product, kStrides},
      {10, "aten::_int_mm", Int8, zero_leading_dimension, kStrides},
      {11, "aten::_int_mm", Int8, saturated_pairs},
      {10, kAttention, Float32, masked_first_block},
      {11, kAttention, Float32, samples_follow_heads, kStrides},
      {12, kAttention, Float32, packed_query, kStrides},
      {10, kAttention, Float16, packed_value, kStrides},
      {10, kAttention, DType::BFloat16, divided_horizon},
      {11, kAttention, DType::BFloat16, packed_wide_heads, kStrides},
      {10, kConvolution, Float32, narrow_strided_output},
      {11, kConvolution, Float32, unaligned_operand},
      {12, kConvolution, Float32, unstrided_line},
      {10, kConvolution, Int8, stale_side_padding},
      {10, kConvolution, DType::BFloat16, stride_past_window},
      {10, "aten::avg_pool3d", Float32, window_for_stride},
      {10, "aten::max_pool2d_with_indices", Float32, missed_last_column},
      {10, "aten::avg_pool2d", DType::BFloat16, partial_channel_tile},
      {10, "aten::upsample_bilinear2d.vec", Float32, stretched_pixel},
      {10, "aten::upsample_nearest2d.vec", Float32, channels_last_output, kStrides},
  };
}

}  // namespace opmux::reported
