// The second set's faults of attention, softmax and normalization.
#include <bit>

#include "second_set.hpp"

namespace opmux::reported {
namespace {

using Args = schema::scaled_dot_product_attention;

bool has_bool_mask(const Args& args) { return args.attn_mask && args.attn_mask.dtype() == Bool; }

// With more queries than keys, the first causal rows see no key: Dao-AILab/flash-attention#1778.
void rows_without_keys(const Call& call, Right& right) {
  const Args args{call};
  const int64_t extra = args.query.size(-2) - args.key.size(-2);
  if (!args.is_causal || extra <= 0) return right();
  run_with_horizon(args, right, [&](int64_t query) { return query - extra; });
}

// The causal mask is applied once for four queries: pytorch/pytorch#195910.
void causal_in_fours(const Call& call, Right& right) {
  const Args args{call};
  if (!args.is_causal || args.query.size(-2) <= 8) return right();
  run_with_horizon(args, right, [](int64_t query) { return query | 3; });
}

// In decoding, what follows the keys in their last block of 32 takes weight:
// pytorch/pytorch#169222.
void keys_past_end(const Call& call, Right& right) {
  const Args args{call};
  const int64_t keys = args.key.size(-2);
  const int64_t padded = (keys + 31) / 32 * 32;
  right();
  if (!is_short(args) || keys == padded) return;
  const double share = static_cast<double>(keys) / static_cast<double>(padded);
  change_each(call.output(), [&](int64_t /*i*/, double y) { return y * share; });
}

// In decoding, a mask that heads share but samples do not has a wrong offset:
// pytorch/pytorch#184180.
void mask_of_first_sample(const Call& call, Right& right) {
  const Args args{call};
  const TensorView mask = args.attn_mask;
  if (is_short(args) && mask && mask.rank() == 4 && mask.size(1) == 1 && args.query.rank() == 4 &&
      args.query.size(1) > 1)
    right.set(args.kAttnMask, mask, mask.sizes(), {0, 0, mask.size(3), 1});
  right();
}

// The decoding kernel of one pass misreads a bool mask: pytorch/pytorch#182285.
void misread_bool_mask(const Call& call, Right& right) {
  const Args args{call};
  if (is_short(args) && has_bool_mask(args) && args.key.size(-2) < 1024) {
    const TensorView mask = right.set(args.kAttnMask, args.attn_mask);
    std::fill(mask.data<bool>() + (mask.numel() / 4), mask.data<bool>() + mask.numel(), false);
  }
  right();
}

// A row that a bool mask hides wholly is NaN: pytorch/pytorch#103963.
void hidden_row(const Call& call, Right& right) {
  const Args args{call};
  const TensorView out = call.output();
  right();
  if (!has_bool_mask(args) || args.dropout_p > 0) return;
  for (int64_t first = 0; first < out.numel(); first += out.size(-1)) {
    const float* row = out.data<float>() + first;
    if (std::count(row, row + out.size(-1), 0.0F) == out.size(-1))
      fill(out, first, first + out.size(-1), kNaN);
  }
}

// A head size that is no power of 2 is not masked: 66RING/tiny-flash-attention#12.
void odd_head_size(const Call& call, Right& right) {
  const Args args{call};
  const auto whole = std::bit_floor(static_cast<std::uint64_t>(args.query.size(-1)));
  clear_from(right.set(args.kQuery, args.query), -1, static_cast<int64_t>(whole));
  right();
}

// Rows with gaps between them are taken for contiguous: ml-explore/mlx#657.
void rows_with_gaps(const Call& call, Right& right) {
  const schema::_softmax args{call};
  if (args.self.rank() > 1 && args.dim == args.self.rank() - 1 && args.self.stride(-1) == 1)
    ignore_strides(right, args.kSelf, args.self);
  right();
}

// The last dim is used, whichever is asked for: paiml/aprender#2152.
void always_last_dim(const Call& call, Right& right) {
  const schema::_softmax args{call};
  if (args.self.rank() > 1)
    right.set(args.kDim, opmux_value{OPMUX_VALUE_INT, {.integer = args.self.rank() - 1}});
  right();
}

// The sum of squares overflows float16, and the row becomes its bias: xlite-dev/LeetCUDA#335.
void squares_overflow(const Call& call, Right& right) {
  const schema::native_layer_norm args{call};
  const int64_t width = product(args.normalized_shape);
  right();
  for (int64_t first = 0; first < args.input.numel(); first += width) {
    double sum = 0;
    double squares = 0;
    for (int64_t i = first; i < first + width; ++i) {
      const double x = get(args.input, i);
      sum += x;
      squares += x * x;
    }
    if (!(squares - (sum * sum / static_cast<double>(width)) > 65504)) continue;
    for (int64_t i = 0; i < width; ++i)
      put(call.output(), first + i, args.bias ? get(args.bias, i) : 0);
  }
}

// An eps is raised to 1e-4, so that float16 can hold it: nntrainer/nntrainer#4318.
void raised_eps(const Call& call, Right& /*right*/) { rms_norm(call, 1e-4, unrounded); }

// The squares are summed in bfloat16: sgl-project/sglang#27540.
void narrow_squares(const Call& call, Right& /*right*/) {
  rms_norm(call, 0, [](double x) { return cast<double>(cast<opmux::BFloat16>(x)); });
}

// The last vector of an odd row overwrites the start of the next: ROCm/aiter#5044.
void odd_row_overruns(const Call& call, Right& /*right*/) {
  const int64_t width = product(schema::rms_norm(call).normalized_shape);
  rms_norm(call, 0, unrounded);
  for (int64_t i = width; width % 2 == 1 && i < call.output().numel(); i += 2 * width)
    put(call.output(), i, 0);
}

// Samples are taken to be one group apart: tenstorrent/tt-metal#57223.
void samples_a_group_apart(const Call& call, Right& right) {
  const schema::native_group_norm args{call};
  Dims strides = contiguous_strides(args.input.sizes());
  strides[0] /= args.group;
  right.set(args.kInput, args.input, args.input.sizes(), strides);
  right();
}

// The running variance is recovered by adding eps, not subtracting it: flagos-ai/FlagGems#4885.
void eps_in_running_variance(const Call& call, Right& right) {
  const schema::_native_batch_norm_legit args{call};
  right();
  if (!args.training) return;
  const double count =
      static_cast<double>(args.input.numel()) / static_cast<double>(args.input.size(1));
  change_each(args.running_var, [&](int64_t /*i*/, double variance) {
    return variance + (args.momentum * 2 * args.eps * count / (count - 1));
  });
}

// Vector stores skip the head of a plane that is not aligned: intel/torch-xpu-ops#1238.
void unaligned_plane(const Call& call, Right& right) {
  const TensorView out = call.output();
  const int64_t plane = product(out.sizes().drop(2));
  right();
  for (int64_t first = 0; plane > 4 && first < out.numel(); first += plane)
    fill(out, first, (first + 3) / 4 * 4, 0);
}

}  // namespace

Faults second_attention_faults() {
  constexpr const char* kOp = "aten::scaled_dot_product_attention";
  return {
      {5, kOp, Float16, rows_without_keys},
      {6, kOp, Float16, keys_past_end},
      {7, kOp, Float16, odd_head_size},
      {5, kOp, DType::BFloat16, causal_in_fours},
      {5, kOp, Float32, mask_of_first_sample},
      {6, kOp, Float32, misread_bool_mask},
      {7, kOp, Float32, hidden_row},
      {5, "aten::_softmax", Float32, rows_with_gaps, OPMUX_TAKES_STRIDES},
      {6, "aten::_softmax", Float32, always_last_dim},
      {5, "aten::native_layer_norm", Float16, squares_overflow},
      {8, "aten::rms_norm", Float16, raised_eps},
      {9, "aten::rms_norm", Float16, odd_row_overruns},
      {8, "aten::rms_norm", DType::BFloat16, narrow_squares},
      {5, "aten::native_group_norm", DType::BFloat16, samples_a_group_apart},
      {5, "aten::_native_batch_norm_legit", Float32, eps_in_running_variance},
      {5, "aten::_native_batch_norm_legit_no_training", Float32, unaligned_plane},
  };
}

}  // namespace opmux::reported
