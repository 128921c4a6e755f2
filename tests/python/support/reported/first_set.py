"""The faults of the plugins reported1 to reported4."""

from math import inf, nan

import torch
from torch import bfloat16, complex64, float16, float32, float64, int32, int64, uint8

from reported.calls import (
    BATCH_NORM,
    BILINEAR,
    CONV,
    DIV,
    DROPOUT,
    FLOOR,
    MAX_POOL,
    SDPA,
    SUM,
    TANH,
    attention,
    batch_norm,
    channels_last,
    conv,
    drawn,
    faults_of,
    ints,
    masked,
    plain_addmm,
    plain_attention,
    plain_conv,
    plain_draw,
    plain_mm,
    plain_pool,
    plain_rows,
    plain_softmax,
    plain_unary,
)


def scatter_mean(t, count):
    return t.of(0), 0, torch.zeros(count, dtype=int64), t.full(1, count), "mean"


def cast(x, dtype):
    return x, {"dtype": dtype}


def reaches_one(run):
    return run()[0].max() == 1


def mean_wanders(run):
    # A mean of 2^16 uniform numbers has a standard deviation of 0.0011.
    return max(abs(run()[0].mean() - 0.5) for _ in range(8)) > 0.007


def channels_share_masks(run):
    mask = run()[1]
    return torch.equal(mask[0], mask[3])


def plain_topk(t):
    return t(2, 9), 3


def plain_floor(t):
    return t.of(7, -7), t.of(2, 2), FLOOR


def plain_dropout(t):
    return t(4, 6), 0.5, True


def plain_bilinear(t):
    return t(1, 2, 3, 3), None, False, [2.0, 2.0]


# fmt: off
ROWS = [
    ("channel_wraps", 1, CONV, float32, lambda t: conv(t(1, 1, 3), t(65537, 1, 3)), plain_conv),
    ("long_window", 2, CONV, float32,
     lambda t: conv(t(2, 2, 256, 3), t(4, 1, 256, 1), groups=2), plain_conv),
    ("channel_slice", 3, CONV, float32,
     lambda t: conv(channels_last(t(1, 4, 3, 3))[:, :2], t(1, 2, 1, 1)), plain_conv),
    ("output_padding_past_stride", 4, CONV, float32,
     lambda t: conv(t(1, 1, 6, 6), t(1, 3, 2, 2), 1, 3, 2, output_padding=1), plain_conv),
    ("folded_patches", 1, CONV, bfloat16,
     lambda t: conv(t(1, 3, 32, 32), t(4, 3, 16, 16), 16), plain_conv),
    ("whole_image_window", 2, CONV, bfloat16,
     lambda t: conv(t.full(1, 1, 1, 2, 2), t.full(1, 1, 1, 2, 2)), plain_conv),
    ("batch_of_1d", 1, CONV, float16, lambda t: conv(t(2, 2, 9), t(3, 2, 3)), plain_conv),

    ("vector_for_broadcast", 1, "mm", float32, lambda t: (t(3, 4), t(4, 16)), plain_mm),
    ("two_rows", 1, "mm", float64, lambda t: (t(2, 2), t(2, 8)), plain_mm),
    ("packed_tail", 1, "mm", bfloat16, lambda t: (t(8, 2664), t(2664, 32)), plain_mm),
    ("large_split_k", 2, "mm", bfloat16,
     lambda t: (t.full(1, 2048, 10240), t.full(1, 10240, 2048)), plain_mm,
     lambda run: run()[0].min() > 2 * 10240),
    ("unclipped_tile", 1, "bmm", float32,
     lambda t: (t(1, 16, 32769) * (torch.arange(32769) < 64), t(1, 32769, 16)),
     lambda t: (t(2, 3, 4), t(2, 4, 5))),
    ("bias_times_zero", 1, "addmm", float32,
     lambda t: (t.full(nan, 5), t(3, 4), t(4, 5), {"beta": 0}), plain_addmm),
    ("epilogue_without_alpha", 1, "addmm", float16,
     lambda t: (*plain_addmm(t), {"alpha": 2}), plain_addmm),
    ("first_row_of_bias", 1, "addmm", bfloat16, lambda t: (t(3, 5), *plain_mm(t)), plain_addmm),
    ("four_step", 1, "_fft_c2c", complex64,
     lambda t: (t.full(1, 2**23), [0], 0, True), lambda t: (t(8), [0], 0, True),
     lambda run: abs(run()[0][0]) < 2**22),

    ("decode_without_batch", 1, SDPA, bfloat16,
     lambda t: attention(t, 2, 8, 1, 1, 8192, 64), plain_attention),
    ("short_mask_column", 2, SDPA, bfloat16,
     lambda t: attention(t, 1, 1, 1, 9, 33000, 8, masked(t(1, 33000), 1000)), plain_attention),
    ("decode_without_mask", 1, SDPA, float32,
     lambda t: attention(t, 1, 2, 2, 1, 9, 64, masked(t(1, 9), 4)), plain_attention),
    ("grouped_mask", 2, SDPA, float32,
     lambda t: attention(t, 2, 4, 2, 3, 5, 16, t(2, 1, 3, 5)), plain_attention),
    ("finite_sentinel", 1, SDPA, float16,
     lambda t: (t.full(32, 1, 1, 2, 64), t.full(-32, 1, 1, 3, 64), t(1, 1, 3, 64)),
     plain_attention),
    ("transposed_heads", 2, SDPA, float16,
     lambda t: [t(1, 5, 2, 16).transpose(1, 2) for _ in range(3)], plain_attention),
    ("log_of_softmax", 1, "_log_softmax", float32,
     lambda t: (t.of(-17, 75), 0, False), plain_softmax),
    ("extra_logarithm", 2, "_log_softmax", float32, lambda t: (t(100001), 0, False), plain_softmax),
    ("masked_lane", 1, "_softmax", float32,
     lambda t: (masked(t(32769), 1), 0, False), plain_softmax),
    ("masked_block", 2, "_softmax", float32,
     lambda t: (masked(t(2000), 1024), 0, False), plain_softmax),

    ("cancelling_variance", 1, "native_layer_norm", float32,
     lambda t: (t(5, 4) + 2000, [4], None, None, 1e-5), lambda t: (t(2, 9), [9], t(9), t(9), 1e-5)),
    ("padding_in_variance", 2, "native_layer_norm", float32,
     lambda t: (t(2, 17) + 2, [17], None, None, 1e-5), lambda t: (t(2, 8), [8], t(8), t(8), 1e-5)),
    ("group_overlaps", 1, "native_group_norm", float32,
     lambda t: (t(1, 6, 4), None, None, 1, 6, 4, 2, 1e-5),
     lambda t: (t(1, 6, 4), None, None, 1, 6, 4, 3, 1e-5)),
    ("channels_last_statistics", 1, BATCH_NORM, float16,
     lambda t: batch_norm(channels_last(t(2, 4, 3, 3))), lambda t: batch_norm(t(2, 4, 3, 3))),

    ("shared_carries", 1, "cumsum", float32,
     lambda t: (t.of([1], [0]).expand(2, 2**20 + 9), 1), plain_rows),
    ("lost_carry", 2, "cumsum", float32, lambda t: (t.full(1, 4097), 0), plain_rows),
    ("scan_past_grid", 1, "cumsum", float64, lambda t: (t(2, 65536), 0), plain_rows),
    ("sentinel_index", 1, "max.dim", float32, lambda t: (t.full(-inf, 4), 0), plain_rows),
    ("maximum_skips_nan", 1, "max.dim", float16, lambda t: (t.of(1, nan, 2), 0), plain_rows),
    ("ordered_zeros", 1, "max.dim", bfloat16, lambda t: (t.of(-0.0, 0.0), 0), plain_rows),
    ("thread_offset_in_index", 1, "min.dim", float32, lambda t: (t(32768, 1), 1), plain_rows),
    ("transposed_singleton", 1, SUM, float32,
     lambda t: (t(5, 5, 1, 5).transpose(1, 2), [0, 1]), lambda t: (t(5, 1, 5), [0, 1])),
    ("five_dims", 1, SUM, float16,
     lambda t: (t.full(1, 2, 2, 2, 2, 2), None), lambda t: (t(2, 2, 2, 2), None)),
    ("undivided_mean", 1, "mean.dim", float32, lambda t: (t(3, 5), None), lambda t: (t(3, 5), [1])),
    ("pair_from_root", 1, "_pdist_forward", float32, lambda t: (t(4200, 1),), lambda t: (t(9, 3),)),

    ("k_past_block", 1, "topk", float32, lambda t: (t(400), 257), plain_topk),
    ("full_bucket", 2, "topk", float32, lambda t: (t(5000) / 100 + 1.1, 64), plain_topk),
    ("lowest_float", 3, "topk", float32,
     lambda t: (t.of(1, torch.finfo().min), 2), plain_topk),
    ("negative_nan", 1, "sort", float32, lambda t: (t.of(1, -nan),), plain_rows),
    ("sort_past_grid", 2, "sort", float32, lambda t: (t(65600, 2),), plain_rows),

    ("column_of_indices", 1, "gather", float32,
     lambda t: (t(3, 3), 0, ints([1], [2])), lambda t: (t(3, 3), 0, ints([1, 2]))),
    ("strided_output", 1, "index_select", float32,
     lambda t: (t(3, 4), 1, ints(1, 3), {"out": t(3, 4)[:, :2]}),
     lambda t: (t(3, 4), 1, ints(1, 3))),
    ("rounded_indices", 2, "index_select", float32,
     lambda t: (t(300), 0, ints(257, 259)), lambda t: (t(9), 0, ints(1, 3))),
    ("empty_index", 1, "scatter.src", float32,
     lambda t: (t(3), 0, ints(), t(0)), lambda t: (t(3), 0, ints(1), t(1))),
    ("count_stops", 1, "scatter_reduce.two", bfloat16,
     lambda t: scatter_mean(t, 512), lambda t: scatter_mean(t, 7)),
    ("empty_bag", 1, "_embedding_bag", float32,
     lambda t: (t(5, 3), ints(0, 1, 2), ints(0, 1, 1), False, 1),
     lambda t: (t(5, 3), ints(0, 1, 2), ints(0, 1), False, 1)),
    ("triangle_by_product", 1, "tril", float32,
     lambda t: (t.full(-inf, 3, 3),), lambda t: (t(3, 3),)),
    ("strided_first_tensor", 1, "cat", float32,
     lambda t: ([t(3, 3).T, t(2, 3)],), lambda t: ([t(2, 3), t(3, 3).T],)),
    ("constant_over_data", 1, "constant_pad_nd", float32,
     lambda t: (t(1, 1, 2, 256, 256), [0, 0, 0, 0, 1, 0]), lambda t: (t(2, 3), [1, 1])),
    ("zeros_over_data", 1, "reflection_pad3d", float32,
     lambda t: (t(1, 1, 2, 256, 256), [0, 0, 0, 0, 1, 0]), lambda t: (t(1, 1, 2, 3, 3), [1] * 6)),

    ("ignored_divisor", 1, "avg_pool2d", float32,
     lambda t: (*plain_pool(t), [2, 2], [0, 0], False, False, 1), plain_pool),
    ("counted_overhang", 2, "avg_pool2d", float32,
     lambda t: (t(1, 5, 5), [2, 2], [2, 2], [0, 0], True), plain_pool),
    ("clamped_dilated_window", 1, MAX_POOL, float32,
     lambda t: (*plain_pool(t), [1, 1], [1, 1], [2, 2]), plain_pool),
    ("garbage_in_last_pixel", 1, MAX_POOL, bfloat16,
     lambda t: (t(1, 32, 9, 9), [3, 3], [1, 1], [1, 1]), plain_pool),
    ("no_index", 1, MAX_POOL, float16, lambda t: (t.full(-inf, 1, 2, 2), [2, 2]), plain_pool),
    ("window_rounded_down", 1, "_adaptive_avg_pool2d", float32,
     lambda t: (t(1, 10, 10), [3, 3]), plain_pool),
    ("window_cut_short", 2, "_adaptive_avg_pool2d", float32,
     lambda t: (t.full(1, 1, 1, 128), [1, 1]), plain_pool),
    ("fractional_scale", 1, BILINEAR, float32,
     lambda t: (t(1, 1, 5, 5), None, False, [1.5, 1.5]), plain_bilinear),
    ("single_pixel", 2, BILINEAR, float32,
     lambda t: (t(1, 1, 4, 4), [3, 1], False, None), plain_bilinear),
    ("clamped_centre", 1, "grid_sampler_2d", float32,
     lambda t: (t.of([[[0, 9, 9, 9]]]), t.of([[[-1.1, 0]]]), 2, 1, True),
     lambda t: (t(1, 1, 4, 4), t(1, 3, 3, 2), 0, 1, True)),

    ("rounds_to_one", 1, "rand", float32, lambda t: drawn(t, 2**18), plain_draw, reaches_one),
    ("rounds_to_one", 1, "rand", bfloat16, lambda t: drawn(t, 2**13), plain_draw, reaches_one),
    ("wandering_mean", 2, "rand", float32, lambda t: drawn(t, 2**16), plain_draw, mean_wanders),
    ("logarithm_of_zero", 1, "randn", float16, lambda t: drawn(t, 2**18), plain_draw,
     lambda run: run()[0].isinf().any()),
    ("long_permutation", 1, "randperm", int64, lambda t: (100000,), lambda t: (9,)),
    ("shared_draws", 1, DROPOUT, float32, lambda t: (t(64, 4).T, 0.5, True), plain_dropout,
     channels_share_masks),
    ("permuted_elements", 2, DROPOUT, float32,
     lambda t: (channels_last(t(2, 3, 3, 6))[..., ::2], 0.5, True), plain_dropout),
    ("address_for_seed", 1, DROPOUT, float16,
     lambda t: (t(64), 0.5, True), lambda t: (t(64), 0.5, False),
     lambda run: torch.equal(run()[1], run()[1])),

    ("tanh_overflows", 1, "tanh", float32, lambda t: (t.of(45),), plain_unary),
    ("gelu_overflows", 1, "gelu", float32, lambda t: (t.of(-13.24), TANH), plain_unary),
    ("gelu_overflows_above", 1, "gelu", bfloat16, lambda t: (t.of(10.5), TANH), plain_unary),
    ("asinh_cancels", 1, "asinh", float32, lambda t: (t.of(-1e4),), plain_unary),
    ("atanh_cancels", 1, "atanh", float32, lambda t: (t.of(1e-8),), plain_unary),
    ("short_range_reduction", 1, "sin", float32, lambda t: (t.of(1e7),), plain_unary),
    ("vector_sign", 1, "sign", uint8, lambda t: (t.full(3, 64),), lambda t: (t.of(0, 3),)),
    ("unsigned_power", 1, "pow.Tensor_Tensor", float32,
     lambda t: (t.of(-1), t.of(1)), lambda t: (t.of(2), t.of(3))),
    ("remainder_by_quotient", 1, "remainder.Tensor", float32,
     lambda t: (t.of(2749682432), t.of(36)), lambda t: (t.of(-7), t.of(3))),
    ("narrow_quotient", 1, DIV, float16,
     lambda t: (t.of(86.5625), t.of(28.859375), FLOOR), plain_floor),
    ("quotient_by_reciprocal", 1, DIV, int32,
     lambda t: (t.of(-616), t.of(28), FLOOR), plain_floor),
    ("quotient_in_double", 1, DIV, int64,
     lambda t: (t.of(2**53 + 1), t.of(1), FLOOR), plain_floor),
    ("quotient_without_remainder", 1, "opmux::divmod", float64,
     lambda t: (t.of(1), t.of(0.1)), lambda t: (t.of(-7), t.of(2))),
    ("truncating_cast", 3, "_to_copy", float32,
     lambda t: cast(t.of(0.26914, 3.4e38), bfloat16), lambda t: cast(t.of(0.5), bfloat16)),
    ("flushing_cast", 4, "_to_copy", float32,
     lambda t: cast(t.of(3e-5), float16), lambda t: cast(t(4), float16)),
    ("widened_subnormal", 4, "_to_copy", float16,
     lambda t: cast(t.of(6e-8), float32), lambda t: cast(t(4), float32)),
]
# fmt: on

FAULTS = faults_of(ROWS)
