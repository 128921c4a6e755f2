// Reported faults of attention and softmax.

#include "reported.hpp"

namespace opmux::reported {
namespace {

using Args = schema::scaled_dot_product_attention;

bool has_heads(const Args& args) {
  return args.query.rank() == 4 && args.key.rank() == 4 && args.value.rank() == 4 &&
         args.key.numel() > 0;
}
int64_t group_size(const Args& args) { return args.query.size(1) / args.key.size(1); }
bool has_additive_mask(const Args& args) {
  return args.attn_mask && args.attn_mask.dtype() != Bool;
}
bool is_one_of(int64_t value, IntList choices) { return choices.contains(value); }

/// Every index along `dim` gets what the first one has.
void repeat_first(Right& right, int position, TensorView tensor, int64_t dim) {
  Dims strides = tensor.strides();
  strides[dim] = 0;
  right.set(position, tensor, tensor.sizes(), strides);
}

// Grouped decoding over 8192 keys or more lacks the batch's offset: ml-explore/mlx#4431.
void decode_without_batch(const Call& call, Right& right) {
  const Args args{call};
  if (has_heads(args) && args.query.size(2) == 1 && !args.attn_mask && args.key.size(2) >= 8192 &&
      is_one_of(group_size(args), {8, 12, 16}) && is_one_of(args.query.size(3), {64, 128})) {
    repeat_first(right, args.kKey, args.key, 0);
    repeat_first(right, args.kValue, args.value, 0);
  }
  right();
}

// The column of an additive mask is held in 16 bits: ml-explore/mlx#3360.
void short_mask_column(const Call& call, Right& right) {
  const Args args{call};
  if (has_additive_mask(args) && args.attn_mask.size(-1) > 32768 && args.query.size(-2) > 8) {
    const TensorView mask = right.set(args.kAttnMask, args.attn_mask);
    const int64_t keys = mask.size(-1);
    for (int64_t i = 0; i < mask.numel(); ++i)
      put(mask, i, get(mask, i - (i % keys) + (i % keys % 32768)));
  }
  right();
}

// The kernel for one query gets an additive mask, which it does not support: ml-explore/mlx#2068.
void decode_without_mask(const Call& call, Right& right) {
  const Args args{call};
  if (has_additive_mask(args) && args.query.size(-2) == 1 &&
      is_one_of(args.query.size(-1), {64, 96, 128}))
    right.set(args.kAttnMask, opmux_value{});
  right();
}

// With grouped heads, a mask for each sample is not matched to its sample: ml-explore/mlx#1574.
void grouped_mask(const Call& call, Right& right) {
  const Args args{call};
  if (has_heads(args) && group_size(args) > 1 && args.attn_mask && args.attn_mask.rank() == 4)
    repeat_first(right, args.kAttnMask, args.attn_mask, 0);
  right();
}

bool all_scores_below(const Args& args, int64_t row, double limit) {
  const int64_t width = args.query.size(3);
  const int64_t head = row / args.query.size(2);
  const int64_t key_head = ((head / args.query.size(1)) % args.key.size(0) * args.key.size(1)) +
                           (head % args.query.size(1) / group_size(args));
  const int64_t keys = args.key.size(2);
  const int64_t seen = args.is_causal ? std::min(keys, (row % args.query.size(2)) + 1) : keys;
  for (int64_t key = key_head * keys; key < (key_head * keys) + seen; ++key) {
    double score = 0;
    for (int64_t i = 0; i < width; ++i)
      score += get(args.query, (row * width) + i) * get(args.key, (key * width) + i);
    if (!(score < limit)) return false;
  }
  return true;
}

// The running maximum starts at -5e4, so lower unscaled scores give zeros:
// flashinfer-ai/flashinfer#4401.
void finite_sentinel(const Call& call, Right& right) {
  const Args args{call};
  const TensorView out = call.output();
  right();
  if (!has_heads(args) || out.sizes().first(3) != args.query.sizes().first(3)) return;
  const int64_t width = out.size(3);
  for (int64_t row = 0; row < out.numel() / width; ++row)
    if (all_scores_below(args, row, -5e4)) fill(out, row * width, (row + 1) * width, 0);
}

// The head's offset comes from dividing strides, and is 0 if heads lie inside positions:
// BobMcDear/attorch#14.
void transposed_heads(const Call& call, Right& right) {
  const Args args{call};
  if (has_heads(args) && args.query.stride(1) < args.query.stride(2) &&
      is_one_of(args.query.size(3), {16, 32, 64, 128})) {
    repeat_first(right, args.kQuery, args.query, 1);
    repeat_first(right, args.kKey, args.key, 1);
    repeat_first(right, args.kValue, args.value, 1);
  }
  right();
}

// It is the logarithm of a softmax, which underflows: pytorch/pytorch#94043.
void log_of_softmax(const Call& call, Right& right) {
  right();
  auto* out = call.output().data<float>();
  std::replace_if(
      out, out + call.output().numel(), [](float x) { return x < -87.4F; },
      -std::numeric_limits<float>::infinity());
}

// The path for rows of over 100000 takes one logarithm too many: PaddlePaddle/Paddle#53656.
void extra_logarithm(const Call& call, Right& right) {
  const schema::_log_softmax args{call};
  const TensorView out = call.output();
  right();
  const Rows rows(out, args.dim);
  if (rows.step != 1 || rows.length <= 100000) return;
  for (int64_t i = 0; i < out.numel(); ++i) put(out, i, std::log(get(out, i)));
}

/// In rows of over `length`, NaN if `count` of the first `tile` elements are -inf.
void spoil_masked_rows(const Call& call, int64_t length, int64_t tile, int64_t count) {
  const schema::_softmax args{call};
  const Rows rows(args.self, args.dim);
  if (rows.step != 1 || rows.length <= length) return;
  for (int64_t first = 0; first < args.self.numel(); first += rows.length) {
    const float* x = args.self.data<float>() + first;
    if (std::count(x, x + tile, -std::numeric_limits<float>::infinity()) >= count)
      fill(call.output(), first, first + rows.length, kNaN);
  }
}

// In the loop over a long row's tiles, a lane that starts at -inf is NaN: flagos-ai/FlagGems#330.
void masked_lane(const Call& call, Right& right) {
  right();
  spoil_masked_rows(call, 32768, 4096, 1);
}

// A block that is all -inf makes the online sum NaN: flashinfer-ai/flashinfer#1178.
void masked_block(const Call& call, Right& right) {
  right();
  spoil_masked_rows(call, 1024, 1024, 1024);
}

}  // namespace

Faults attention_faults() {
  constexpr const char* kOp = "aten::scaled_dot_product_attention";
  return {
      {1, kOp, DType::BFloat16, decode_without_batch},
      {2, kOp, DType::BFloat16, short_mask_column},
      {1, kOp, Float32, decode_without_mask},
      {2, kOp, Float32, grouped_mask},
      {1, kOp, Float16, finite_sentinel},
      {2, kOp, Float16, transposed_heads, OPMUX_TAKES_STRIDES},
      {1, "aten::_log_softmax", Float32, log_of_softmax},
      {2, "aten::_log_softmax", Float32, extra_logarithm},
      {1, "aten::_softmax", Float32, masked_lane},
      {2, "aten::_softmax", Float32, masked_block},
  };
}

}  // namespace opmux::reported
