"""The faults of the plugins reported5 to reported9."""

from math import inf, nan

import torch
from torch import bfloat16, complex64, float16, float32, float64, int8, int32, int64

from reported.calls import (
    BATCH_NORM,
    CONV,
    DROPOUT,
    SDPA,
    SUM,
    attention,
    batch_norm,
    channels_last,
    conv,
    drawn,
    faults_of,
    ints,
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

LOWEST = -(2**31)
CAUSAL = {"is_causal": True}


def causal(t, queries, keys):
    return t(1, 2, queries, 16), t(1, 2, keys, 16), t(1, 2, keys, 16), CAUSAL


def training(t, eps):
    return t(4, 2, 3), None, None, t.full(0, 2), t.full(0, 2), True, 1.0, eps


def running_variance_is_off(run):
    run()
    x, _, _, _, variance, *_ = run.arguments
    return not torch.allclose(variance, x.var((0, 2)), rtol=0.05)


def bags(t, *offsets):
    return t(4, 3), ints(0, 1, 2), ints(*offsets), False, 0, False, None, True


def grid(t):
    return t(1, 3, 3, 2).clamp(-1, 1), 0, 0, False


def repeats(run):
    return torch.equal(run()[-1], run()[-1])


def ascends_too_often(run):
    # In a fair permutation of 2^14, the share of ascents has a standard deviation of 0.0023.
    return (run()[0].diff() > 0).double().mean() > 0.53


def plain_bmm(t):
    return t(2, 3, 4), t(2, 4, 5)


def plain_rms_norm(t):
    return t.of([1, -1, 1, -1], [2, 2, 2, 2]), [4], None, 1e-4


def plain_sum(t):
    return t(3, 5), [1]


def plain_binary(t):
    return t.of(12, -8), t.of(5, 6)


def plain_flags(t):
    return (t.of(1, 0, 1),)


def plain_put(t):
    return t(4), [ints(0, 2)], t(2), True


# fmt: off
ROWS = [
    ("wide_output", 5, "mm", float32, lambda t: (t.full(1, 1025, 1), t.full(1, 1, 32769)), plain_mm,
     lambda run: run()[0][0, -1] != 1),
    ("first_tile_of_vector", 6, "mm", float32, lambda t: (t(4, 40), t(40, 1)), plain_mm),
    ("unaligned_last_tile", 5, "mm", float16, lambda t: (t(64, 200), t(200, 128)), plain_mm),
    ("tail_after_stages", 6, "mm", float16, lambda t: (t(8, 1152), t(1152, 1)), plain_mm),
    ("whole_chunks", 5, "mm", bfloat16, lambda t: (t(9, 8).T, t(9, 4)), plain_mm),
    ("narrow_sums", 6, "mm", bfloat16, lambda t: (t.full(1, 2, 1024), t.full(1, 1024, 2)),
     lambda t: (t.full(1, 2, 256), t.full(1, 256, 2))),
    ("rows_for_terms", 5, "mm", float64, lambda t: (t(5, 3).T, t(5, 4)), plain_mm),
    ("sums_into_next_sample", 5, "bmm", float16, lambda t: (t(2, 4, 512), t(2, 512, 1)), plain_bmm),
    ("shared_side_loses_bits", 5, "bmm", float32,
     lambda t: (t.of([[1, -1]], [[1, -1]]), t.of([[1 + 2**-12], [1]]).expand(2, 2, 1)), plain_bmm),
    ("bias_alone", 5, "addmm", float16, lambda t: (*plain_addmm(t), {"beta": 1.3}), plain_addmm),
    ("inverse_drops_out", 5, "_fft_c2r", complex64,
     lambda t: (t(3073), [0], 2, 6144), lambda t: (t(5), [0], 2, 8)),
    ("stale_plan", 5, "_fft_r2c", float64,
     lambda t: (t(49951), [0], 0, True), lambda t: (t(8), [0], 0, True),
     lambda run: not torch.allclose(run()[0], run()[0], rtol=0.05)),

    ("empty_output_padding", 5, CONV, float32,
     lambda t: conv(t(1, 16, 7, 7), t(16, 3, 3, 3), 2, 1, output_padding=1), plain_conv),
    ("dilated_depthwise", 6, CONV, float32,
     lambda t: conv(t(1, 4, 5, 5), t(4, 1, 3, 3), 1, 2, 2, groups=4), plain_conv),
    ("groups_within_block", 7, CONV, float32,
     lambda t: conv(t(1, 4, 1, 1), t(16, 2, 1, 1), groups=2), plain_conv),
    ("long_grouped_window", 8, CONV, float32,
     lambda t: conv(t(1, 4, 130), t(4, 2, 128), groups=2), plain_conv),
    ("interleaved_filters", 9, CONV, float32, lambda t: conv(t(2, 1, 15), t(2, 1, 5)), plain_conv),
    ("padded_winograd", 5, CONV, float16,
     lambda t: conv(t(1, 64, 4, 4), t(64, 64, 3, 3), 1, 1), plain_conv),
    ("depthwise_line", 5, CONV, bfloat16,
     lambda t: conv(t(1, 32, 32), t(32, 1, 3), 1, 1, groups=32), plain_conv),
    ("swapped_window", 5, CONV, float64,
     lambda t: conv(t(1, 2, 5, 5), t(2, 1, 2, 3), groups=2), plain_conv),
    ("running_sum", 5, "avg_pool2d", float32,
     lambda t: (t.of([[1e8, 1, 1, 1]]), [1, 2]), plain_pool,
     lambda run: run()[0][0, 0, 1] < 0.5),
    ("pool_skips_nan", 5, "max_pool3d_with_indices", float32,
     lambda t: (t.full(nan, 1, 2, 2, 2), [2, 2, 2]), lambda t: (t(1, 2, 2, 2), [2, 2, 2])),
    ("short_filter", 5, "_upsample_bilinear2d_aa", float32,
     lambda t: (t(1, 1, 16, 16), [4, 4], False), lambda t: (t(1, 1, 6, 6), [4, 4], False)),
    ("channels_last_sampling", 5, "grid_sampler_2d", float32,
     lambda t: (channels_last(t(1, 3, 4, 4)), *grid(t)), lambda t: (t(1, 3, 4, 4), *grid(t))),

    ("rows_without_keys", 5, SDPA, float16, lambda t: causal(t, 8, 4), lambda t: causal(t, 4, 4)),
    ("keys_past_end", 6, SDPA, float16,
     lambda t: attention(t, 1, 2, 2, 1, 38, 64), plain_attention),
    ("odd_head_size", 7, SDPA, float16, lambda t: attention(t, 1, 2, 2, 4, 4, 63), plain_attention),
    ("causal_in_fours", 5, SDPA, bfloat16, lambda t: causal(t, 64, 64), plain_attention),
    ("mask_of_first_sample", 5, SDPA, float32,
     lambda t: attention(t, 2, 4, 4, 8, 8, 64, t(2, 1, 8, 8)), plain_attention),
    ("misread_bool_mask", 6, SDPA, float32,
     lambda t: attention(t, 1, 1, 1, 8, 512, 64, t.full(1, 8, 512) > 0), plain_attention),
    ("hidden_row", 7, SDPA, float32,
     lambda t: attention(t, 1, 1, 1, 2, 2, 8, t.of([1, 0], [0, 0]) > 0), plain_attention),
    ("rows_with_gaps", 5, "_softmax", float32, lambda t: (t(4, 4)[:, :2], 1, False), plain_softmax),
    ("always_last_dim", 6, "_softmax", float32, lambda t: (t(2, 3), 0, False), plain_softmax),
    ("squares_overflow", 5, "native_layer_norm", float16,
     lambda t: (t(2, 512) * 100, [512], None, None, 1e-5),
     lambda t: (t(2, 8), [8], t(8), t(8), 1e-5)),
    ("raised_eps", 8, "rms_norm", float16,
     lambda t: (t(2, 8) * 0.014, [8], None, 1e-6), plain_rms_norm),
    ("odd_row_overruns", 9, "rms_norm", float16,
     lambda t: (t(7, 769), [769], None, 1e-6), plain_rms_norm),
    ("narrow_squares", 8, "rms_norm", bfloat16,
     lambda t: (t(1, 4096), [4096], None, 1e-6), plain_rms_norm),
    ("samples_a_group_apart", 5, "native_group_norm", bfloat16,
     lambda t: (t(2, 4, 4), None, None, 2, 4, 4, 2, 1e-5),
     lambda t: (t(1, 4, 4), None, None, 1, 4, 4, 2, 1e-5)),
    ("eps_in_running_variance", 5, "_native_batch_norm_legit", float32,
     lambda t: training(t, 0.5), lambda t: training(t, 1e-9), running_variance_is_off),
    ("unaligned_plane", 5, BATCH_NORM, float32,
     lambda t: batch_norm(t(2, 4, 3, 3)), lambda t: batch_norm(t(2, 4, 4, 4))),

    ("around_kept_dim", 5, SUM, float32, lambda t: (t(3, 2, 3, 3, 3, 3), [0, 1, 3, 4, 5]),
     plain_sum),
    ("sums_past_grid", 6, SUM, float32, lambda t: (t(65600, 2), [1]), plain_sum),
    ("counts_in_bytes", 5, "cumsum", torch.bool,
     lambda t: (t.full(1, 128), 0), lambda t: (t.full(1, 127), 0)),
    ("negated_minimum", 5, "min.dim", int8,
     lambda t: (t.of(3, -128), 0), lambda t: (t.of(3, -127), 0)),
    ("deviations_overflow", 5, "var_mean.correction", float32,
     lambda t: (t(1000) * 1e19 + 1e20, [0]), plain_sum),
    ("difference_of_squares", 6, "var_mean.correction", float32,
     lambda t: (t.of(2281.5, 2281.25), [0]), plain_sum),
    ("mean_overflows", 5, "mean.dim", float16, lambda t: (t.full(1, 100000), [0]), plain_sum),
    ("row_past_group", 5, "sort", float32, lambda t: (t(1, 2048),), plain_rows),
    ("swapped_ties", 5, "sort", bfloat16, lambda t: (t(32, 64),), plain_rows),

    ("short_keys", 5, "randperm", int64, lambda t: (2**14,), lambda t: (9,), ascends_too_often),
    ("overlapping_streams", 5, "rand", float64, lambda t: drawn(t, 2**14), plain_draw,
     lambda run: len(run()[0].unique()) < 2**13),
    ("fixed_seed", 5, "randn", float32, lambda t: drawn(t, 64), plain_draw, repeats),
    ("fixed_seed", 5, DROPOUT, float32,
     lambda t: (t(64), 0.5, True), lambda t: (t(64), 0.5, False), repeats),

    ("memory_order", 5, "masked_select", int64,
     lambda t: (t.of([1, 2], [3, 4]).T, t.full(1, 2, 2) > 0),
     lambda t: (t.of([1, 2], [3, 4]), t.of([1, 0], [1, 1]) > 0)),
    ("truncated_rows", 5, "nonzero", torch.bool, lambda t: (t.full(1, 600),), plain_flags),
    ("count_wraps", 6, "nonzero", torch.bool, lambda t: (t.full(1, 300),), plain_flags),
    ("maximum_by_difference", 5, "scatter_reduce.two", float32,
     lambda t: (t.of(-inf), 0, ints(0), t.of(1), "amax"),
     lambda t: (t.of(0), 0, ints(0), t.of(1), "amax")),
    ("lost_additions", 5, "index_put", float32,
     lambda t: (t.of(0), [ints(0, 0)], t.of(1, 1), True), plain_put),
    ("writes_to_copy", 6, "index_put", float32,
     lambda t: (t(4, 2)[:, 0], [ints(0, 2)], t(2)), plain_put),
    ("size_of_other_dim", 5, "index.Tensor", float32,
     lambda t: (t(2, 5, 3), [None, ints(-1, 0)]), lambda t: (t(2, 5, 3), [ints(-1, 0)])),
    ("last_offset_ignored", 5, "_embedding_bag", float32,
     lambda t: bags(t, 0, 2), lambda t: bags(t, 0, 3)),
    ("small_input_offset", 5, "cat", float32,
     lambda t: ([t(3), t(2)],), lambda t: ([t(2, 8), t(3, 8)],)),
    ("flipped_dims_swap", 5, "flip", int64,
     lambda t: (torch.arange(60).view(1, 3, 4, 5), [1, 3]), lambda t: (t.of([1, 2], [3, 4]), [1])),
    ("reflects_after_cutting", 5, "reflection_pad1d", float32,
     lambda t: (t(1, 6), [-4, 5]), lambda t: (t(1, 6), [-1, 2])),

    ("unbounded_tail", 5, "silu", float32, lambda t: (t.of(-100),), plain_unary),
    ("flushed_tail", 6, "silu", float32, lambda t: (t.of(-88),), plain_unary),
    ("half_added_back", 5, "sigmoid", float32, lambda t: (t.of(-18.25),), plain_unary),
    ("clamped_input", 6, "sigmoid", float32, lambda t: (t.of(-20),), plain_unary),
    ("sinh_overflows_early", 5, "sinh", float64, lambda t: (t.of(710),), plain_unary),
    ("plain_squares", 5, "hypot", bfloat16, lambda t: (t.of(1e25), t.of(0)), plain_binary),
    ("saturated_hypot", 5, "hypot", float32, lambda t: (t.of(3e38), t.of(3e38)), plain_binary),
    ("early_pole", 5, "lgamma", float64, lambda t: (t.of(-1e-200),), plain_unary),
    ("corrected_infinity", 5, "log1p", float64, lambda t: (t.of(inf),), plain_unary),
    ("fmod_by_reciprocal", 5, "fmod.Tensor", float32, lambda t: (t.of(1e9), t.of(3)), plain_binary),
    ("overflow_in_tail", 5, "fmod.Tensor", int32, lambda t: (t.of(LOWEST), t.of(-1)), plain_binary),
    ("lowest_dividend", 5, "remainder.Tensor", int32,
     lambda t: (t.of(LOWEST), t.of(2**22 + 1)), plain_binary),
    ("floor_by_rounding", 5, "floor", float32, lambda t: (t.of(3),), plain_unary),
    ("magic_number", 5, "round", float32, lambda t: (t.of(2**23 + 1),), plain_unary,
     lambda run: run()[0] != 2**23 + 1),
    ("half_added", 5, "round", float64, lambda t: (t.of(0.5 - 2**-54),), plain_unary),
    ("ceil_by_integer", 5, "ceil", float64, lambda t: (t.of(2**53),), plain_unary),
    ("transposed_bounds", 5, "clamp.Tensor", float32,
     lambda t: (t(3, 3), t(3, 3).T, t(3, 3).T), lambda t: (t(3, 3), t(3, 3), t(3, 3))),
    ("transposed_output", 5, "neg", float32, lambda t: (t(2, 2), {"out": t(2, 2).T}), plain_unary),
    ("unspread_plane", 5, "add.Tensor", bfloat16,
     lambda t: (t(1, 8, 4, 4), t(1, 8, 1, 1)), plain_binary),
    ("factor_of_lower_rank", 5, "mul.Tensor", bfloat16,
     lambda t: (t(2, 3, 4, 4), t(3, 1, 1)), plain_binary),
]
# fmt: on

FAULTS = faults_of(ROWS)
