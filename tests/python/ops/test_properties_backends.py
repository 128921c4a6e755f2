"""The tuned plugins against PyTorch, on random shapes, layouts and special values."""

import pytest
import torch
from differential import Call, DifferentialTester
from random_tensors import FLOATS, INTEGERS, Draw

import opmux

aten = torch.ops.aten
SIZES = (0, 1, 1, 2, 3, 7, 8, 9, 33, 130)
CASES = 300


def elementwise(draw):
    op = draw.choice([aten.add.Tensor, aten.mul.Tensor, aten.exp.default, aten.frexp.Tensor])
    shape = draw.shape(0, 3, SIZES[:-1])
    tensors = [
        draw.tensor(draw.broadcastable(shape), draw.choice(FLOATS + INTEGERS), specials=True)
        for argument in op._schema.arguments
        if argument.name != "alpha"
    ]
    return op, tensors


def along_a_dim(draw):
    shape = draw.shape(0, 3, SIZES)
    x = draw.tensor(shape, draw.choice(FLOATS), 0, 4, specials=True)
    if draw.random() < 0.5:
        return aten._softmax.default, [x, draw.dim(len(shape)), False]
    dims = draw.sample(range(len(shape)), draw.randint(0, len(shape)))
    return aten.sum.dim_IntList, [x, dims, draw.random() < 0.5]


def product(draw):
    m, k, n = draw.shape(3, 3, SIZES)
    dtype = draw.choice(FLOATS[:3])
    shapes = [draw.broadcastable([m, n]), [m, k], [k, n]]
    bias, a, b = (draw.tensor(shape, dtype, 0, 2, specials=True) for shape in shapes)
    if draw.random() < 0.2 and m > 0:
        a = a[:1].expand(m, k)
    return (aten.mm.default, [a, b]) if draw.random() < 0.5 else (aten.addmm.default, [bias, a, b])


def convolution(draw):
    rank, groups, transposed = draw.randint(1, 3), draw.choice([1, 1, 2, 9]), draw.random() < 0.4
    taken, given = draw.shape(2, 2, (1, 1, 2, 3, 8))
    stride, dilation = (draw.shape(rank, rank, (1, 1, 2, 3)) for _ in range(2))
    padding = draw.shape(rank, rank, (0, 0, 1, 2, 4))
    extra = [draw.randrange(step) if transposed else 0 for step in stride]
    filters = [groups * taken, given] if transposed else [groups * given, taken]
    shapes = (
        [draw.randint(1, 2), groups * taken, *draw.shape(rank, rank, (1, 3, 5, 7, 8))],
        [*filters, *draw.shape(rank, rank, (1, 2, 3))],
        [groups * given],
    )
    x, weight, bias = (draw.tensor(shape, torch.float32, 0, 1) for shape in shapes)
    bias = bias if draw.random() < 0.5 else None
    return aten.convolution.default, [
        x,
        weight,
        bias,
        stride,
        padding,
        dilation,
        transposed,
        extra,
        groups,
    ]


@pytest.mark.parametrize("make", [elementwise, along_a_dim, product, convolution])
def test_default_routing_agrees_with_pytorch(make):
    tester = DifferentialTester(opmux.Runtime(threads=2))
    for seed in range(CASES):
        op, args = make(Draw(seed))
        tester.check(Call(op, tuple(args), {}))
    assert not tester.mismatches, tester.report()
    assert tester.counts["agreed"] > CASES / 2


def test_floats_that_fit_no_int64_are_cast_alike_at_every_length(runtime):
    for length in (1, 100):
        for value in (float("inf"), float("nan"), -1e20):
            result = runtime.call("aten::_to_copy", torch.full([length], value), dtype="int64")
            assert result.tolist() == [-(2**63)] * length


@pytest.mark.parametrize("offset", [0, 3])
def test_calls_far_above_the_caches_agree_with_pytorch(runtime, offset):
    """Stores bypass the caches there, and no case of the conformance suite is so large."""
    rows, columns = 4099, 4103
    generator = torch.Generator().manual_seed(offset)
    x = torch.rand(offset + rows * columns, generator=generator)[offset:].view(rows, columns)
    for op, args in (
        (aten.add.Tensor, (x, x[0])),
        (aten.mul.Tensor, (x, x)),
        (aten.clamp.default, (x, 0.25, 0.5)),
        (aten.clone.default, (x,)),
        (aten.cat.default, ([x, x[:, :5]], 1)),
        (aten.constant_pad_nd.default, (x, [1, 2])),
        (aten.gt.Scalar, (x, 0.5)),
    ):
        expected = op(*args)
        memory = torch.ones(offset + expected.numel() + 1, dtype=expected.dtype)
        out = memory[offset:-1].view(expected.shape)
        runtime.call(op, *args, out=out)
        assert torch.equal(out, expected), op
        assert memory[:offset].eq(1).all(), op
        assert memory[-1] == 1, op
