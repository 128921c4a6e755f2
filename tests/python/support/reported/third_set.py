"""The faults of the plugins reported10 to reported12."""

from math import inf, nan

import torch
from torch import bfloat16, float16, float32, int8, int32, int64

from reported.calls import (
    BILINEAR,
    CONV,
    DIV,
    DROPOUT,
    FLOOR,
    MAX_POOL,
    SDPA,
    attention,
    channels_last,
    conv,
    drawn,
    faults_of,
    ints,
    plain_attention,
    plain_conv,
    plain_draw,
    plain_mm,
    plain_pool,
    plain_rows,
    plain_softmax,
    plain_unary,
)

LOG_SOFTMAX, NEAREST = "_log_softmax", "upsample_nearest2d.vec"


def with_element(x, index, value):
    x[index] = value
    return x


def heads_inside(t, batch, width):
    """Query, key and value of 3 heads, each a view of [batch, length, heads, width]."""
    return tuple(t(batch, 4, 3, width).transpose(1, 2) for _ in range(3))


def group_norm(t, plane):
    return t(1, 4, plane) + 2, None, None, 1, 4, plane, 2, 1e-5


def remembers_maximum(run):
    run()
    run.arguments[0].fill_(7)
    return run()[0] != 7


def plain_pair(t):
    return t(2, 3), t(2, 3)


def plain_quotient(t):
    return t.of(12, 7), t.of(4, 2), FLOOR


def plain_baddbmm(t):
    return t.full(1, 2, 3, 5), t.full(2, 2, 3, 4), t.full(3, 2, 4, 5), {"alpha": 0.5}


def plain_int_mm(t):
    return t.full(3, 2, 8), t.full(-5, 8, 4)


# fmt: off
ROWS = [
    ("middle_broadcast", 10, "add.Tensor", float16, lambda t: (t(2, 3, 4), t(2, 1, 4)), plain_pair),
    ("equal_counts", 10, "mul.Tensor", float32, lambda t: (t(3, 1), t(1, 3)), plain_pair),
    ("strides_of_self", 10, "gelu", float32, lambda t: (t(2, 3, 4).mT,), plain_unary),
    ("early_zero", 10, "gelu", bfloat16, lambda t: (t.of(-2.75),), plain_unary),
    ("one_subtracted", 10, "expm1", float32, lambda t: (t.of(1e-8),), plain_unary),
    ("unread_number", 12, "copysign.Tensor", float32,
     lambda t: (t.of(1, 2, 3), t.full(-2)), plain_pair),
    ("unconverted_operand", 12, "fmax", float32,
     lambda t: (t.of(0.5, 0.5), t.of(1, 2).half()), plain_pair),
    ("truncated_quotient", 10, DIV, int32, lambda t: (t.of(1, -1), t.of(2, 2), FLOOR),
     plain_quotient),
    ("number_times_reciprocal", 10, DIV, int64, lambda t: (t.full(2401), t.of(49), FLOOR),
     plain_quotient),
    ("floor_of_product", 10, DIV, bfloat16, lambda t: (t.of(-5), t.of(5), FLOOR), plain_quotient),
    ("signs_by_product", 10, "remainder.Tensor", int64,
     lambda t: (t.of(23500), t.of(392486996410368)), lambda t: (t.of(12, -8), t.of(5, 6))),
    ("smaller_than_mask", 10, "where.self", float32,
     lambda t: (t(4, 4) > 0, t(1, 4), t(4, 4)), lambda t: (t(2, 3) > 0, *plain_pair(t))),
    ("promoted_transpose", 10, "eq.Tensor", int64,
     lambda t: (t.full(1, 3, 3).triu().bool().T, t.full(0)), lambda t: (t.of(1, 2), t.of(1, 3))),
    ("shuffled_cast", 11, "_to_copy", float32,
     lambda t: (t(128), {"dtype": bfloat16}), lambda t: (t(128), {"dtype": torch.float64})),
    ("lone_tensor", 10, "cat", int64,
     lambda t: ([t.of([1, 2], [3, 4]).T], 0), lambda t: ([t.of(1, 2), t.of(3)], 0)),
    ("column_for_row", 10, "tril", int64,
     lambda t: (t.full(1, 8, 1), 2), lambda t: (t.full(1, 4, 4), 1)),
    ("left_reflection", 10, "reflection_pad1d", float32,
     lambda t: (t.of([1, 2, 3, 4, 5]), [1, 1]), lambda t: (t(1, 5), [0, 2])),
    ("packed_interior", 10, "constant_pad_nd", float32,
     lambda t: (t.full(1, 2, 1), [1, 1, 1, 1]), lambda t: (t(2, 3), [0, 0, 1, 2], 0.5)),
    ("strides_of_self", 10, "index_select", float32,
     lambda t: (t(3, 4).T, 0, ints(2, 0)), lambda t: (t(3, 4), 0, ints(2, 0))),
    ("float_coordinates", 10, "nonzero", torch.bool,
     lambda t: (with_element(t.full(0, 2**24 + 2), -1, 1),), lambda t: (t.of([1, 0], [1, 1]),)),
    ("larger_source", 10, "scatter_reduce.two", float32,
     lambda t: (t(2, 2), 0, ints([0, 1], [1, 0]), t(2, 3), "sum"),
     lambda t: (t(2, 2), 0, ints([0, 1], [1, 0]), t(2, 2), "sum")),
    ("permuted_target", 10, "scatter.src", float32,
     lambda t: (t(3, 2).T, 1, ints([0], [2]), t(2, 1)),
     lambda t: (t(2, 3), 1, ints([0], [2]), t(2, 1))),
    ("undrawn_mask", 10, DROPOUT, float32,
     lambda t: (t(4, 6), 0.3, True), lambda t: (t(4, 6), 0.3, False)),
    ("rare_nan", 10, "randn", float32, lambda t: drawn(t, 2**18), plain_draw,
     lambda run: run()[0].isnan().any()),

    ("one_accumulator", 10, "mean.dim", float32,
     lambda t: (with_element(t.full(1, 2**21, 2), 0, 2**24), [0]), lambda t: (t(3, 5), [0])),
    ("stale_maximum", 10, "amax", int32,
     lambda t: (t.of(1, 999999, 3),), lambda t: (t.of(1, 5, 3, 2),), remembers_maximum),
    ("first_element", 10, "amax", int64,
     lambda t: (t.of(0, 1, 2, 3, 4),), lambda t: (t.of([1, 2], [4, 3]), [1])),
    ("minimum_skips_nan", 10, "amin", float32, lambda t: (t.of(nan, 1),), plain_unary),
    ("later_tie", 10, "min.dim", int32,
     lambda t: (with_element(t.full(-1, 16), slice(4), 0), 0), lambda t: (t.of(0, -1, -1), 0)),
    ("zero_factor", 10, "prod.dim_int", float32, lambda t: (t.of(0), 0), plain_rows),
    ("ignored_pitch", 10, "cumsum", float32, lambda t: (t(4, 8)[:, :5], 1), plain_rows),
    ("sequential_scan", 11, "cumsum", float32,
     lambda t: (with_element(t.full(1, 2**21 + 2**19), 0, 2**24), 0), plain_rows),
    ("scan_in_bytes", 10, "cumsum", torch.bool,
     lambda t: (t.full(1, 200, 2), 0), lambda t: (t.full(1, 100, 2), 0)),
    ("unscanned", 11, "cumsum", int64, lambda t: (t.full(1, 4), 0), lambda t: (t.of(0, 0, 3), 0)),
    ("maxima_of_other_lanes", 10, LOG_SOFTMAX, bfloat16,
     lambda t: (with_element(t(3, 16), (0, 8), 100), 0, False), plain_softmax),
    ("absorbed_logarithm", 10, LOG_SOFTMAX, float32,
     lambda t: (t.full(-1e7, 4, 4), 1, False), plain_softmax),
    ("no_maximum", 11, LOG_SOFTMAX, float32, lambda t: (t.of(88.72284), 0, False), plain_softmax),
    ("unwritten_end", 12, LOG_SOFTMAX, float32, lambda t: (t(2, 1025), 1, False), plain_softmax),
    ("padded_planes", 10, "native_group_norm", bfloat16,
     lambda t: group_norm(t, 40), lambda t: group_norm(t, 32)),
    ("eps_outside_root", 10, "native_layer_norm", float32,
     lambda t: (t(2, 8) / 1000, [8], None, None, 1e-5), lambda t: (t(2, 8), [8], t(8), t(8), 0.0)),
    ("uneven_tree", 12, "rms_norm", float32,
     lambda t: (t(2, 768), [768], t(768), 1e-6), lambda t: (t(2, 512), [512], t(512), 1e-6)),
    ("repeated_indices", 10, "sort", bfloat16, lambda t: (t(1, 300), 1), plain_rows),
    ("many_columns", 10, "sort", float32, lambda t: (t.full(0, 2, 2**22 + 1), 0), plain_rows,
     lambda run: run()[1][1, -1] != 1),
    ("fifteen_values", 10, "topk", float32, lambda t: (t(2, 100), 20), lambda t: (t(2, 100), 15)),
    ("narrowed_keys", 10, "topk", int64,
     lambda t: (t.of(2**35, 2**36, 2**37, 5, 7), 3), lambda t: (t.of(9, -1, 8, 5, 7), 3)),

    ("vectors_along_k", 10, "mm", float16, lambda t: (t(4, 11), t(5, 11).T), plain_mm),
    ("row_without_alpha", 12, "baddbmm", float16,
     lambda t: (t(2, 1, 5), t(2, 1, 8), t(2, 5, 8).mT, {"beta": 0, "alpha": 0.1}), plain_baddbmm),
    ("addend_not_broadcast", 11, "baddbmm", float32,
     lambda t: (t(3, 5), t(2, 3, 4), t(2, 4, 5)), plain_baddbmm),
    ("empty_product", 12, "baddbmm", float32,
     lambda t: (t(2, 1, 1), t(2, 1, 0), t(2, 0, 1)), plain_baddbmm),
    ("zero_leading_dimension", 10, "_int_mm", int8,
     lambda t: (t.full(3, 8).as_strided((1, 8), (0, 1)), t.full(5, 8, 4)), plain_int_mm),
    ("saturated_pairs", 11, "_int_mm", int8,
     lambda t: (t.full(100, 2, 8), t.full(100, 8, 4)), plain_int_mm),
    ("masked_first_block", 10, SDPA, float32,
     lambda t: attention(t, 1, 1, 1, 2, 600, 2, with_element(t(2, 600), (1, slice(590)), -inf)),
     plain_attention),
    ("samples_follow_heads", 11, SDPA, float32, lambda t: heads_inside(t, 2, 64), plain_attention),
    ("packed_query", 12, SDPA, float32, lambda t: heads_inside(t, 1, 64), plain_attention),
    ("packed_value", 10, SDPA, float16, lambda t: heads_inside(t, 1, 16), plain_attention),
    ("divided_horizon", 10, SDPA, bfloat16,
     lambda t: (t(1, 4, 8, 16), t(1, 2, 8, 16), t(1, 2, 8, 16),
                {"is_causal": True, "enable_gqa": True}), plain_attention),
    ("packed_wide_heads", 11, SDPA, bfloat16, lambda t: heads_inside(t, 1, 256), plain_attention),
    ("narrow_strided_output", 10, CONV, float32,
     lambda t: conv(t(1, 17, 4), t(17, 64, 3), 2, 1, output_padding=1), plain_conv),
    ("unaligned_operand", 11, CONV, float32,
     lambda t: conv(t(51)[1:].view(1, 2, 5, 5), t(3, 2, 3, 3)), plain_conv),
    ("unstrided_line", 12, CONV, float32,
     lambda t: conv(t.full(1, 1, 1, 2), t.full(1, 1, 1, 2), 2, output_padding=0), plain_conv),
    ("stale_side_padding", 10, CONV, int8,
     lambda t: conv(t.full(2, 1, 1, 4, 8), t.full(1, 1, 1, 2, 4), 1, 1),
     lambda t: conv(t.full(2, 1, 1, 4, 8), t.full(1, 1, 1, 2, 4))),
    ("stride_past_window", 10, CONV, bfloat16,
     lambda t: conv(t(1, 32, 7, 4), t(48, 32, 1, 1), 3), plain_conv),
    ("window_for_stride", 10, "avg_pool3d", float32,
     lambda t: (t(1, 4, 4, 4), [2, 2, 2], [1, 1, 1]), lambda t: (t(1, 4, 4, 4), [2, 2, 2])),
    ("missed_last_column", 10, MAX_POOL, float32,
     lambda t: (with_element(t(1, 5, 5), (0, 0, 4), 9), [3, 3], [2, 2]), plain_pool),
    ("partial_channel_tile", 10, "avg_pool2d", bfloat16,
     lambda t: (t(1, 40, 4, 4), [2, 2]), plain_pool),
    ("stretched_pixel", 10, BILINEAR, float32,
     lambda t: (t(3, 1, 1, 1), [1, 3], True, None), lambda t: (t(1, 1, 2, 2), [3, 3], True, None)),
    ("channels_last_output", 10, NEAREST, float32,
     lambda t: (channels_last(t(1, 3, 2, 2)), [4, 4], None),
     lambda t: (t(1, 3, 2, 2), [4, 4], None)),
]
# fmt: on

FAULTS = faults_of(ROWS)
