"""Layers whose epilogue is an expression, against PyTorch, on results that span many blocks."""

import random

import pytest
import torch
from command import python
from simd_runtimes import INSTRUCTION_SETS, runtime_up_to
from torch.nn import functional

import opmux

LINEAR = "opmux::linear_elementwise"
CONVOLUTION = "opmux::convolution_elementwise"
DTYPES = [torch.float32] * 3 + [torch.bfloat16, torch.float16, torch.float64]
SPECIALS = [float("inf"), -float("inf"), float("nan"), -0.0]

EXPRESSIONS = {
    "t0 = sigmoid(x0)": lambda y: y.sigmoid(),
    "t0 = leaky_relu(x0, 0.1)": lambda y: functional.leaky_relu(y, 0.1),
    "t0 = add(x0, 3); t1 = clamp(t0, 0, 6); t2 = mul(x0, t1)": lambda y: y * (y + 3).clamp(0, 6),
    "t0 = mul(x0, x1); t1 = tanh(t0)": lambda y, scale: (y * scale).tanh(),
    "t0 = gt(x0, x1); t1 = where(t0, x0, -2)": lambda y, least: torch.where(y > least, y, -2),
    "t0 = mul(x0, x1); t1 = add(x2, t0)": lambda y, scale, residual: residual + y * scale,
    "t0 = sub(x3, x0); t1 = mul(x1, x2); t2 = maximum(t0, t1)": (
        lambda y, a, b, c: torch.maximum(c - y, a * b)
    ),
}


@pytest.fixture(params=[*INSTRUCTION_SETS, "beside onednn", "in parts"])
def backend(request, tmp_path):
    if request.param in INSTRUCTION_SETS:
        return runtime_up_to(request.param, tmp_path), request.param
    backends = ["portable"] if request.param == "in parts" else ["simd", "onednn", "portable"]
    return opmux.Runtime(backends=backends, threads=2), request.param


class Operands:
    """Makes tensors of a few quarters, whose sums of products are exact in any order."""

    def __init__(self, draw):
        self.draw = draw
        self.dtype = draw.choice(DTYPES)
        self.generator = torch.Generator().manual_seed(draw.getrandbits(32))
        self.channels_last = draw.random() < 0.6

    def make(self, *shape, specials=False):
        values = torch.randint(-4, 5, shape, generator=self.generator) / 4
        for special in SPECIALS if specials and values.numel() > 50 else []:
            values.view(-1)[self.draw.randrange(values.numel())] = special
        return values.to(self.dtype)

    def image(self, *shape, specials=False):
        tensor = self.make(*shape, specials=specials)
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if self.channels_last else tensor

    def other(self, shape, channel_dim, is_image):
        """It broadcasts to `shape`, and may have gaps, or another order of dims."""
        dims = range(len(shape))
        some = [dim for dim in dims if self.draw.random() < 0.5]
        kept = self.draw.choice([dims, dims, [channel_dim], [0, channel_dim], [], some])
        sizes = [size if dim in kept else 1 for dim, size in enumerate(shape)]
        layout = self.draw.choice(["usual", "usual", "usual", "sliced", "reversed"])
        if layout == "sliced":
            return self.make(*sizes[:-1], sizes[-1] + 3, specials=True)[..., 3:]
        if layout == "reversed":
            return self.make(*sizes[::-1], specials=True).permute(*reversed(dims))
        return (self.image if is_image else self.make)(*sizes, specials=True)


def check(runtime, operands, op, product, args):
    draw = operands.draw
    wide = (arg.double() if torch.is_tensor(arg) else arg for arg in args)
    sums = product(*wide).to(operands.dtype)
    expression, function = draw.choice(list(EXPRESSIONS.items()))
    channel_dim = 1 if op == CONVOLUTION else sums.dim() - 1
    count = function.__code__.co_argcount - 1
    others = [operands.other(sums.shape, channel_dim, op == CONVOLUTION) for _ in range(count)]
    weight = runtime.constant(args[1]) if draw.random() < 0.7 else args[1]
    result = runtime.call(op, args[0], weight, *args[2:], others, expression)
    torch.testing.assert_close(torch.from_dlpack(result), function(sums, *others), equal_nan=True)


def test_linear_layers(backend):
    runtime, name = backend
    draw = random.Random(name)
    for _ in range(10 if name == "in parts" else 50):
        operands = Operands(draw)
        *rows, features = draw.choice(
            [
                (1, 17),
                (7, 1),
                (12_007, 24),
                (13, 301, 65),
                (3, 3, 91, 305),
                (2, 50, 1100),
                (2, 40_001),
                (11, 9001),
                (700, 1, 129),
            ]
        )
        depth = draw.choice([3, 20] if name == "in parts" or features > 2000 else [3, 20, 330])
        weight = operands.make(features, depth)
        weight = draw.choice([weight, weight.t().contiguous().t()])
        bias = draw.choice([None, operands.make(features)])
        args = operands.make(*rows, depth, specials=True), weight, bias
        check(runtime, operands, LINEAR, functional.linear, args)
    assert name not in INSTRUCTION_SETS or not runtime.fallbacks()


def test_convolutions(backend):
    runtime, name = backend
    draw = random.Random(name)
    for _ in range(10 if name == "in parts" else 60):
        operands = Operands(draw)
        image = draw.choice([[9], [2503], [5, 6], [47, 53], [47, 53], [11, 13, 15]])
        groups, taken, given = draw.choice(
            [(1, 3, 33), (1, 8, 72), (1, 6, 130), (2, 3, 40), (43, 1, 1), (136, 1, 1)]
        )
        taps = draw.choice([1, 3] if groups == 1 else [3, 2])
        args = (
            operands.image(draw.choice([1, 3]), groups * taken, *image, specials=True),
            operands.image(groups * given, taken, *[taps] * len(image)),
            draw.choice([None, operands.make(groups * given)]),
            [draw.choice([1, 1, 1, 2])],
            [draw.choice([0, taps // 2])],
            [1],
            groups,
        )
        check(runtime, operands, CONVOLUTION, getattr(functional, f"conv{len(image)}d"), args)
    assert name not in INSTRUCTION_SETS or not runtime.fallbacks()


def test_an_out_may_be_the_residual_or_have_any_layout(backend):
    runtime, _ = backend
    operands = Operands(random.Random(0))
    x, weight = operands.make(4, 400, 5), operands.make(90, 5)
    residual = operands.make(4, 400, 90)
    expected = functional.linear(x, weight) * 0.5 + residual
    outs = [torch.empty_like(residual.transpose(0, dim).contiguous()) for dim in (1, 2)]
    for out in (outs[0].transpose(0, 1), outs[1].transpose(0, 2), residual):
        runtime.call(
            LINEAR, x, weight, None, [residual], "t0 = mul(x0, 0.5); t1 = add(t0, x1)", out=out
        )
        torch.testing.assert_close(out, expected, rtol=0, atol=0)


def test_threads_with_small_stacks():
    """An epilogue's buffers come on top of the product's, and the two need over 128 KiB."""
    code = f"""
        import numpy as np, opmux
        runtime = opmux.Runtime(backends=["simd", "portable"], threads=2)
        x, weight = np.ones((20_000, 8), np.float32), np.ones((72, 8), np.float32)
        scale = np.arange(72, dtype=np.float32)
        result = runtime.call("{LINEAR}", x, weight, None, [scale], "t0 = mul(x0, x1)")
        assert (np.from_dlpack(result) == 8 * scale).all()
    """
    python(code, OMP_STACKSIZE="128K")


@pytest.mark.parametrize(
    ("others", "expression", "cause"),
    [
        ([], "t0 = add(x0, x1)", "reads x1, which is no input"),
        ([torch.ones(4)], "t0 = neg(x1)", "does not use x0"),
        ([torch.ones(4).half()], "t0 = add(x0, x1)", "x1 must have the layer's dtype float32"),
        ([torch.ones(5, 2, 4)], "t0 = add(x0, x1)", r"cannot broadcast x1 of shape \[5, 2, 4\]"),
        ([torch.ones(4)] * 7, "t0 = neg(x0)", "at most 6 tensors"),
        ([], "t0 = float16(x0)", "an epilogue has no casts"),
    ],
)
def test_a_wrong_epilogue_is_told_why(runtime, others, expression, cause):
    with pytest.raises(opmux.InvalidArgumentError, match=cause):
        runtime.call(LINEAR, torch.ones(2, 3), torch.ones(4, 3), None, others, expression)
