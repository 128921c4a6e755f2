"""The fused ops against their parts in PyTorch, at sizes that span several blocks and threads."""

import random
from functools import partial

import pytest
import torch
from torch.nn import functional

import opmux

ACTIVATIONS = {
    "none": lambda x: x,
    "relu": functional.relu,
    "relu6": functional.relu6,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}
TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-12, torch.bfloat16: 3e-2}


@pytest.fixture(scope="module", params=["simd", "onednn"])
def tuned(request):
    return opmux.Runtime(backends=[request.param, "portable"], threads=3)


def maker(draw):
    """Makes tensors of one dtype, most of them with dim 1 innermost."""
    dtype = draw.choice([torch.float32, *TOLERANCES])
    generator = torch.Generator().manual_seed(draw.getrandbits(32))

    def make(*shape, scale=1.0):
        tensor = (torch.randn(shape, generator=generator) * scale).to(dtype)
        if len(shape) == 1 or draw.random() < 0.3:
            return tensor
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)

    return make


def check(runtime, draw, make, op, product, args):
    """`args` end before the residual, and `product` is what PyTorch makes of them in float64."""
    wide = product(*(arg.double() if torch.is_tensor(arg) else arg for arg in args))
    residual = draw.choice([None, make(*wide.shape)])
    activation = draw.choice(list(ACTIVATIONS))
    expected = ACTIVATIONS[activation](wide if residual is None else wide + residual.double())
    weight = runtime.constant(args[1]) if draw.random() < 0.7 else args[1]
    tolerance = TOLERANCES[args[0].dtype]
    for _ in range(2):  # the second finds the weight packed
        result = runtime.call(op, args[0], weight, *args[2:], residual, activation)
        torch.testing.assert_close(
            torch.from_dlpack(result).double(), expected, rtol=tolerance, atol=tolerance
        )


def test_fused_linear(tuned):
    draw = random.Random(0)
    for _ in range(60):
        make = maker(draw)
        rows = draw.choice([[1], [3], [11], [2, 25], [1, 130]])
        depth, features = draw.choice([3, 64, 330, 700]), draw.choice([1, 17, 48, 305])
        weight = make(features, depth, scale=depth**-0.5)
        weight = draw.choice([weight, weight.t().contiguous().t()])
        args = make(*rows, depth), weight, draw.choice([None, make(features)])
        check(tuned, draw, make, "opmux::fused_linear", functional.linear, args)


def test_fused_convolution(tuned):
    draw = random.Random(0)
    for _ in range(150):
        make = maker(draw)
        dims = draw.choice([1, 2, 2, 2, 3])
        groups, taken, given = draw.choice(
            [
                (1, 3, 33),
                (1, 1, 8),
                (1, 45, 20),
                (1, 40, 150),
                (2, 9, 7),
                (8, 2, 2),
                (8, 1, 1),
                (43, 1, 1),
            ]
        )
        taps = [draw.choice([1, 3, 3, 5 - dims]) for _ in range(dims)]
        stride, padding, dilation = (
            [draw.choice(choices) for _ in taps] for choices in ([1, 1, 2], [0, 1, 3], [1, 1, 2])
        )
        image = [draw.randint(7, 7 + 30 // dims**2) for _ in taps]
        args = (
            make(draw.choice([1, 2]), groups * taken, *image),
            make(groups * given, taken, *taps, scale=(taken * 3**dims) ** -0.5),
            draw.choice([None, make(groups * given)]),
            stride,
            padding,
            dilation,
            groups,
        )
        product = getattr(functional, f"conv{dims}d")
        check(tuned, draw, make, "opmux::fused_convolution", product, args)
