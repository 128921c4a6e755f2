"""simd's paths for rows that threads share, and for reductions over short dims."""

import math

import pytest
import torch
from simd_runtimes import own_result

import opmux

# The runtimes have three threads, which share one row or two.
LENGTH = 7 * 7 * 1433
DTYPES = [torch.float32, torch.float64, torch.bfloat16]


def noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def results(simd, op, *args):
    result = own_result(simd, op, *args)
    return [torch.from_dlpack(t) for t in (result if isinstance(result, tuple) else [result])]


def check(simd, op, *args, atol=None):
    """Holds each result to PyTorch's in float64."""
    wide = [a.double() if isinstance(a, torch.Tensor) else a for a in args]
    theirs = getattr(torch.ops.aten, op.partition(".")[0])(*wide)
    theirs = theirs if isinstance(theirs, tuple) else [theirs]
    for own, expected in zip(results(simd, op, *args), theirs, strict=True):
        rtol = None if atol is None else 16 * torch.finfo(own.dtype).eps
        torch.testing.assert_close(
            own, expected.to(own.dtype), rtol=rtol, atol=atol, equal_nan=True
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [1, 2])
def test_threads_share_long_rows(simd, rows, dtype):
    # It rises, so that no piece's maximum or mean is the row's.
    x = (noise(rows, LENGTH) + torch.linspace(0, 3, LENGTH)).to(dtype)
    weight, bias = noise(2, LENGTH, dtype=dtype)
    check(simd, "_softmax", x, 1, False, atol=0)
    check(simd, "_log_softmax", x, 1, False)
    check(simd, "cumsum", x.abs(), 1)
    check(simd, "native_layer_norm", x, [LENGTH], weight, bias, 1e-5)
    check(simd, "native_layer_norm", x, [LENGTH], None, None, 1e-5)
    check(simd, "rms_norm", x, [LENGTH], weight, 1e-6)
    maps = x.view(rows, 1433, 7, 7)
    check(simd, "native_group_norm", maps, weight[:1433], bias[:1433], rows, 1433, 49, 1, 1e-5)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("place", [slice(0, 9000), slice(-1, None), slice(None)])
def test_a_long_row_with_values_that_are_not_finite(simd, value, place):
    x = noise(2, LENGTH).abs()
    x[0, place] = value
    check(simd, "_softmax", x, 1, False, atol=0)
    check(simd, "_log_softmax", x, 1, False)
    check(simd, "cumsum", x, 1)
    check(simd, "layer_norm", x, [LENGTH], None, None, 1e-5)


def test_a_long_cumsum_of_integers_is_exact(simd):
    x = (noise(2, LENGTH) * 2.0**50).long()
    assert torch.equal(results(simd, "cumsum", x, 1)[0], x.cumsum(1))


@pytest.mark.parametrize("dtype", [*DTYPES, torch.int8])
@pytest.mark.parametrize("k", [1, 50, 700])
def test_topk_of_a_long_row_does_not_depend_on_the_threads(simd, k, dtype):
    alone = opmux.Runtime(backends=["simd"], threads=1)
    # Rounding makes many ties.
    x = (noise(LENGTH, 2) * 8).round().to(dtype)
    for dim, rows in [(0, x), (1, x.t().contiguous()), (0, x[:, 0].contiguous())]:
        for largest in (True, False):
            values, indices = results(simd, "topk", rows, k, dim, largest)
            assert torch.equal(values, rows.topk(k, dim, largest).values)
            assert torch.equal(indices, results(alone, "topk", rows, k, dim, largest)[1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 2, 2), (9001, 4, 3), (701, 17, 2), (301, 2, 67), (99, 5, 9)])
def test_reductions_over_a_short_middle_dim(simd, shape, dtype):
    whole = noise(3, *shape, dtype=dtype)
    whole[1, 1, 1, 1] = math.nan
    # The slabs follow each other, have a gap now and then, or all lie apart.
    for x in (whole, whole[:, 1:], whole[:, ::2]):
        for op in ("sum.dim_IntList", "mean.dim", "amax"):
            check(simd, op, x, [2])
        check(simd, "amin", x.nan_to_num().mul(30).to(torch.int8), [2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 3, 224, 223), (5, 2, 16, 17), (2, 31, 30, 31)])
def test_global_pooling_of_few_channels_that_come_last(simd, shape, dtype):
    x = (noise(*shape) + 1).to(dtype).contiguous(memory_format=torch.channels_last)
    check(simd, "_adaptive_avg_pool2d", x, [1, 1])
    check(simd, "_adaptive_avg_pool2d", x[0], [1, 1])
    padded = [size + 2 for size in shape[2:]]
    check(simd, "avg_pool2d", x, padded, padded, [1, 1], False, True, None)
    check(simd, "avg_pool2d", x, shape[2:], shape[2:], [0, 0], False, True, 1000)


def test_sums_of_an_input_that_no_cache_holds(simd):
    # Small whole numbers add up exactly. The rows are one run in memory, read many times over.
    row = (noise(70001) * 2).round()
    for x in (row.expand(241, -1), row[:70000].view(-1, 35).expand(241, -1, -1)):
        assert (results(simd, "sum.dim_IntList", x, [-1])[0] == x[0].sum(-1)).all()
