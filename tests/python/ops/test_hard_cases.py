"""Small inputs of the kinds that kernel libraries get wrong, each with its known answer."""

from math import nan

import pytest
import torch
from exported import Functional
from torch import arange, full, ones, tensor

import opmux

ROWS_OF_19 = (arange(38.0) * 7 % 11).reshape(2, 19)
CENTRED = ROWS_OF_19 - ROWS_OF_19.double().mean(1, keepdim=True)
IMAGE = arange(24.0).reshape(1, 3, 2, 4)
PADDED = full((1, 3, 3, 7), -1.0)
PADDED[:, :, :2, 1:5] = IMAGE
CUBE = arange(24.0).reshape(2, 4, 3)
BIG, SMALL = arange(36.0).reshape(2, 3, 2, 3), 100 * arange(12.0).reshape(2, 1, 2, 3)

# The op, its arguments, and its first results.
CASES = {
    "clamp keeps NaN": (
        "clamp",
        (tensor([-7.0, nan, 0.25, 9]), -2.0, 3.0),
        [tensor([-2, nan, 0.25, 3])],
    ),
    "relu keeps NaN": ("relu", (tensor([-1.5, nan, 2] * 7),), [tensor([0, nan, 2] * 7)]),
    "max pooling keeps NaN": (
        "max_pool2d_with_indices",
        (tensor([[[[3, nan, 1, 6], [8, 2, 4, 5]]]]), [2, 2], [2, 2]),
        [tensor([[[[nan, 6]]]]), tensor([[[[1, 3]]]])],
    ),
    "fmod with a huge quotient": (
        "fmod.Tensor",
        (full((35,), 2.0**120), full((35,), 3 * 2.0**-20)),
        [full((35,), 2.0**-20)],
    ),
    "layer norm's tail": (
        "native_layer_norm",
        (ROWS_OF_19, [19], None, None, 1e-5),
        [(CENTRED / (CENTRED.square().mean(1, keepdim=True) + 1e-5).sqrt()).float()],
    ),
    "a long bfloat16 softmax": (
        "_softmax",
        (full((1, 640), 1.5, dtype=torch.bfloat16), 1, False),
        [full((1, 640), 1 / 640, dtype=torch.bfloat16)],
    ),
    "layer norm with a large mean": (
        "native_layer_norm",
        (tensor([[8190.5, 8191.5, 8192.5, 8193.5]]), [4], None, None, 1e-5),
        [
            tensor([[-1.5, -0.5, 0.5, 1.5]]) / 1.25001**0.5,
            tensor([[8192.0]]),
            tensor([[1.25001**-0.5]]),
        ],
    ),
    "floor division of negatives": (
        "floor_divide",
        (tensor([-7, 7, -7, 7, -6]).int(), tensor([3, -3, -3, 3, 3]).int()),
        [tensor([-3, -3, 2, 2, -2]).int()],
    ),
    "ties round to even": (
        "round",
        (arange(-9.0, 10.0) + 0.5,),
        [tensor([float(n + n % 2) for n in range(-9, 10)])],
    ),
    "a float bound promotes": ("clamp", (tensor(2), 2.75, None), [tensor(2.75)]),
    "broadcasting a middle dim": ("add.Tensor", (BIG, SMALL), [BIG + SMALL.repeat(1, 3, 1, 1)]),
    "an empty inner dim": ("mm", (ones(3, 0), ones(0, 4)), [torch.zeros(3, 4)]),
    "cat skips empty operands": (
        "cat",
        ([ones(0), tensor([4.0, 5]), ones(0), tensor([6.0])], 0),
        [tensor([4.0, 5, 6])],
    ),
    "padding channels-last": (
        "constant_pad_nd",
        (IMAGE.contiguous(memory_format=torch.channels_last), [1, 2, 0, 1], -1.0),
        [PADDED],
    ),
    "negative indices": (
        "index.Tensor",
        (CUBE, [None, tensor([-1, 0, -4])]),
        [torch.stack([CUBE[:, 3], CUBE[:, 0], CUBE[:, 0]], 1)],
    ),
    "the overhang of ceil mode": (
        "avg_pool2d",
        (arange(1.0, 7.0).reshape(1, 1, 1, 6), [1, 3], [1, 2], [0, 1], True, True),
        [tensor([[[[1.0, 3, 5, 3]]]])],
    ),
}


@pytest.fixture(scope="module", params=["portable", "simd", "onednn"])
def rt(request):
    return opmux.Runtime(backends=[request.param, "portable"])


@pytest.mark.parametrize("name", CASES)
def test_known_answer(rt, name):
    op, args, expected = CASES[name]
    results = rt.call(f"aten::{op}", *args)
    results = results if isinstance(results, tuple) else (results,)
    for actual, wanted in zip(results, expected, strict=False):
        # No absolute tolerance, which would swallow an answer of 2**-20.
        torch.testing.assert_close(
            torch.from_dlpack(actual), wanted, rtol=2e-6, atol=0, equal_nan=True
        )


def test_softmax_fills_a_strided_out(rt):
    x, memory = arange(12.0).reshape(3, 4) / 4, full((3, 8), -5.0)
    rt.call("aten::_softmax.out", x, 0, False, out=memory[:, ::2])
    torch.testing.assert_close(memory[:, ::2], x.exp() / x.exp().sum(0))
    assert (memory[:, 1::2] == -5).all()


def test_addmm_into_its_own_operand(rt):
    matrix = tensor([[1.0, 2], [3, 4]])
    rt.call(
        "aten::addmm.out", self=ones(2, 2), mat1=matrix, mat2=tensor([[0.0, 1], [1, 0]]), out=matrix
    )
    assert matrix.tolist() == [[3, 2], [5, 4]]


def test_floats_beyond_an_integers_range_cast_as_in_pytorch(portable):
    x = tensor([nan, 3e9, -3e9, 70000, 1e19, -2.9])
    for dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64):
        assert portable.call("aten::_to_copy", x, dtype=dtype).tolist() == x.to(dtype).tolist()


@pytest.mark.parametrize("backend", ["portable", "simd"])
@pytest.mark.parametrize("by_hand", [True, False])
def test_a_large_mask_on_a_whole_row_rounds_the_scores_away(backend, by_hand, tmp_path):
    def attend(q, k, v, mask):
        if by_hand:
            return (q @ k.transpose(-1, -2) + mask).softmax(-1) @ v
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)

    model = Functional(attend, mask=torch.tensor([[-1e9, -1e9], [0, -1e9]]))
    inputs = torch.ones(1, 2, 1), torch.tensor([[[0.0], [10]]]), torch.tensor([[[0.0], [10]]])
    opmux.torch.export(model, inputs, tmp_path / "m.pt2")
    program = opmux.Runtime(backends=[backend, "portable"]).load(tmp_path / "m.pt2")
    assert program(*inputs)[0].tolist() == model(*inputs).tolist() == [[[5], [0]]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("backends", [["portable"], None])
def test_a_product_that_overflows_alone_is_still_added(dtype, backends):
    runtime = opmux.Runtime(backends=backends)
    half = torch.full((19,), torch.finfo(dtype).max / 2, dtype=dtype)
    three = torch.full_like(half, 3)
    for result, expected in (
        (runtime.call("addcmul", -2 * half, half, three), half),
        (runtime.call("lerp.Scalar", -2 * half, -half, 4.0), 2 * half),
        (runtime.call("lerp.Tensor", -2 * half, -half, three + 1), 2 * half),
    ):
        assert torch.equal(torch.from_dlpack(result), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_angle_has_pytorchs_strides(runtime, dtype):
    x = (arange(12.0) - 5).to(dtype).view(3, 4).t()
    result = torch.from_dlpack(runtime.call("angle", x))
    torch.testing.assert_close(result, x.angle(), check_stride=True)
