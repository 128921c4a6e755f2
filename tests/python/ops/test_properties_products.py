"""Random calls of the products, convolutions, attention, FFTs, distances and dropout."""

import pytest
import torch
from differential import Call, DifferentialTester
from random_tensors import COMPLEXES, FLOATS, INTEGERS, REALS, Draw

import opmux

aten = torch.ops.aten
SIZES = (0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 7, 17)


def size(draw):
    return draw.choice(SIZES)


def nearly(draw, shape):
    """Now and then with one size changed, so that the call is probably wrong."""
    shape = list(shape)
    if shape and draw.random() < 0.04:
        shape[draw.randrange(len(shape))] += 1
    return shape


def maker(draw, dtypes, specials=False, bound=3):
    """Makes tensors of one dtype, and rarely of another."""
    dtype = draw.choice(dtypes)

    def make(shape):
        own = dtype if draw.random() < 0.98 else draw.choice(REALS)
        return draw.tensor(nearly(draw, shape), own, -bound, bound, specials)

    return make


def bmm(draw):
    make = maker(draw, REALS + COMPLEXES, specials=draw.random() < 0.2)
    batch, rows, depth, columns = (size(draw) for _ in range(4))
    return aten.bmm.default, make([batch, rows, depth]), make([batch, depth, columns])


def matmul(draw):
    make = maker(draw, REALS + COMPLEXES, specials=draw.random() < 0.2)
    batch, depth = draw.shape(0, 3, SIZES[:-2]), size(draw)
    left = [*draw.broadcastable(batch), size(draw), depth]
    right = [*draw.broadcastable(batch), depth, size(draw)]
    return (
        aten.matmul.default,
        make(draw.choice([left, left, left, [depth]])),
        make(draw.choice([right, right, right[-2:], [depth]])),
    )


def linear(draw):
    make = maker(draw, REALS + COMPLEXES, specials=draw.random() < 0.2)
    batch, depth = draw.shape(0, 3, SIZES[:-2]), size(draw)
    features = [size(draw)] if draw.random() < 0.85 else []
    bias = draw.choice([None, features, features, draw.broadcastable(batch + features)])
    bias = None if bias is None else make(bias)
    return aten.linear.default, make([*batch, depth]), make([*features, depth]), bias


def geometry(draw, dims, transposed):
    """The shapes of input, weight and bias; stride, padding, dilation, output padding; groups."""

    def per_dim(*choices):
        values = [draw.choice(choices) for _ in range(draw.choice([1, dims, dims]))]
        return values if draw.random() < 0.99 else [-1] * len(values)

    groups = draw.choice([1, 1, 2, 3])
    taken, given = draw.choice([1, 1, 2, 3, 3, 5] * 5 + [0]), draw.randint(1, 3)
    channels = [groups * taken, given] if transposed else [groups * given, taken]
    image = [draw.choice([0, 1, 1, 1, 2, 2, 2, 3, 16]), groups * taken]
    return (
        image + [draw.choice([1, 3, 4, 5, 6, 7]) for _ in range(dims)],
        channels + [draw.choice([1, 1, 2, 2, 3, 4]) for _ in range(dims)],
        [groups * given],
        per_dim(1, 1, 2, 3),
        per_dim(0, 0, 1, 2),
        per_dim(1, 1, 1, 1, 2),
        per_dim(0, 0, 0, 0, 0, 1) if transposed else [0],
        groups,
    )


def convolution(draw):
    make = maker(draw, REALS + FLOATS * 2)
    transposed = draw.random() < 0.4
    image, weight, bias, *steps, extra, groups = geometry(draw, draw.randint(1, 3), transposed)
    tensors = make(image), make(weight), make(bias) if draw.random() < 0.6 else None
    return aten.convolution.default, *tensors, *steps, transposed, extra, groups


def convolution_backward(draw):
    """Only of convolutions that are valid: PyTorch reads out of bounds on others."""
    while True:
        op, image, weight, _, *rest = convolution(draw)
        try:
            shape = op(image.double(), weight.double(), None, *rest).shape
        except RuntimeError:
            continue
        weight = weight.to(image.dtype)
        wanted = [draw.random() < 0.8 for _ in range(3)]
        gradient = draw.tensor(shape, image.dtype, -3, 3)
        channels = weight.shape[1] * rest[-1] if rest[3] else weight.shape[0]
        return aten.convolution_backward.default, gradient, image, weight, [channels], *rest, wanted


def named_convolution(draw):
    make = maker(draw, REALS + FLOATS * 2)
    op = draw.choice([aten.conv1d.default, aten.conv2d.default, aten.conv_transpose2d.input])
    transposed = op is aten.conv_transpose2d.input
    image, weight, bias, stride, padding, dilation, extra, groups = geometry(
        draw, 1 if op is aten.conv1d.default else 2, transposed
    )
    rest = (extra, groups, dilation) if transposed else (dilation, groups)
    image = make(image[draw.choice([0, 0, 0, 1, 1, 2]) :])
    return op, image, make(weight), draw.choice([None, make(bias)]), stride, padding, *rest


def attention(draw):
    make = maker(draw, FLOATS * 5 + INTEGERS[-1:], specials=draw.random() < 0.1, bound=2)
    batch = draw.shape(0, 3, SIZES[:-3]) if draw.random() < 0.5 else draw.shape(2, 2, (1, 2, 4))
    queries, keys, features = size(draw), size(draw), size(draw)
    options = {"is_causal": draw.random() < 0.2, "enable_gqa": draw.random() < 0.2}
    shared = draw.broadcastable(batch) if draw.random() < 0.3 else list(batch)
    if options["enable_gqa"] and shared:
        shared[-1] = draw.choice([1, 2, max(shared[-1], 1)])
    query = make([*draw.choice([batch] * 5 + [draw.broadcastable(batch)]), queries, features])
    if draw.random() < 0.4:
        dtype = draw.choice([torch.bool, torch.bool, query.dtype, query.dtype, torch.float32])
        shape = draw.broadcastable([*batch, queries, keys])
        options["attn_mask"] = draw.tensor(nearly(draw, shape), dtype, -2, 2)
    if draw.random() < 0.3:
        options["scale"] = draw.uniform(-1, 1)
    if draw.random() < 0.1:
        options["dropout_p"] = draw.choice([0.5, 1.0, 1.5])
    key = make([*shared, keys, features])
    value_batch = draw.choice([shared] * 5 + [batch])
    value = make([*value_batch, key.shape[-2], draw.choice([features] * 3 + [size(draw)])])
    if value.shape[-2] != key.shape[-2]:
        return attention(draw)  # PyTorch reads out of bounds
    return aten.scaled_dot_product_attention.default, query, key, value, options


def fft(draw):
    shape = draw.shape(1, 4, (1, 2, 3, 4, 5, 6, 8, 11))
    dims = draw.sample(range(len(shape)), draw.randint(1, len(shape)))
    if draw.random() < 0.5:
        signal = draw.tensor(shape, draw.choice(FLOATS[1:] + FLOATS[2:] * 3), -1, 1)
        return aten._fft_r2c.default, signal, dims, draw.randint(0, 2), draw.random() < 0.6
    length = shape[dims[-1]]
    shape[dims[-1]] = length // 2 + 1
    spectrum = draw.tensor(shape, draw.choice(COMPLEXES), -1, 1)
    return aten._fft_c2r.default, spectrum, dims, draw.randint(0, 2), length


def distance(draw):
    make = maker(draw, FLOATS + FLOATS[2:] * 3 + INTEGERS[-1:], specials=draw.random() < 0.2)
    p = draw.choice([0, 0.5, 1, 2, 2, 2, 2.5, float("inf")])
    length = size(draw)
    if draw.random() < 0.3:
        return aten._pdist_forward.default, make([size(draw), length]).contiguous(), p
    batch = draw.shape(0, 2, SIZES[:-2])
    first, second = (
        make([*draw.broadcastable(batch), draw.choice([*SIZES, 26]), length]) for _ in range(2)
    )
    return aten._cdist_forward.default, first, second, p, draw.choice([None, None, 0, 1, 2, 2, 3])


def dropout(draw):
    op = draw.choice([aten.native_dropout, aten.dropout, aten.dropout_]).default
    tensor = draw.tensor(draw.shape(), draw.choice(REALS + FLOATS))
    return op, tensor, draw.choice([0, 0.3, 0.3, 1, 1.5, -1]), draw.random() < 0.7


@pytest.mark.parametrize(
    "write",
    [
        *(bmm, matmul, linear, convolution, convolution_backward, named_convolution),
        *(attention, fft, distance, dropout),
    ],
)
def test_random_calls_agree_with_pytorch(write, portable):
    count = 300
    tester = DifferentialTester(portable)
    for seed in range(count):
        op, *args = write(Draw(seed))
        options = args.pop() if isinstance(args[-1], dict) else {}
        tester.check(Call(op, tuple(args), options))
    assert not tester.mismatches, tester.report()
    assert tester.counts["agreed"] + tester.counts["matched PyTorch in float64"] > count // 4


@pytest.mark.parametrize("length", [2**17, 131_071])
def test_long_transforms_are_quick_and_accurate(length, portable):
    signal = Draw(length).tensor([length], torch.float64)
    spectrum = portable.call("aten::_fft_r2c", signal, [0], 1, True)
    expected = torch.fft.rfft(signal, norm="ortho")
    torch.testing.assert_close(torch.from_dlpack(spectrum), expected, rtol=0, atol=1e-12)
    again = portable.call("aten::_fft_c2r", spectrum, [0], 1, length)
    torch.testing.assert_close(torch.from_dlpack(again), signal, rtol=0, atol=1e-12)


def test_threads_change_no_result():
    def tensor(*shape):
        return Draw(sum(shape)).tensor(shape, torch.float64, -1, 1)

    image, weight = tensor(2, 8, 15, 15), tensor(8, 8, 3, 3)
    runtimes = [opmux.Runtime(backends=["portable"], threads=threads) for threads in (1, 3)]
    for op, *args in (
        ("bmm", tensor(3, 50, 60), tensor(3, 60, 37)),
        ("conv2d", image, weight),
        ("conv_transpose2d.input", image, weight, None, [2, 2]),
        ("scaled_dot_product_attention", tensor(3, 50, 16), tensor(1, 70, 16), tensor(3, 70, 9)),
        ("_fft_r2c", tensor(20_011), [0], 0, True),
        ("_fft_r2c", tensor(90, 100), [0, 1], 0, False),
        ("_cdist_forward", tensor(2, 40, 30), tensor(50, 30), 3.0, None),
        ("_pdist_forward", tensor(100, 30)),
    ):
        one, many = (torch.from_dlpack(own.call(f"aten::{op}", *args)) for own in runtimes)
        assert torch.equal(one, many), op


HUGE = 2**63 - 1
LINE, FILTER = torch.ones(1, 1, 4), torch.ones(1, 1, 3)
TALL = torch.ones(1, 1, 1).expand(1, 2**40, 1)


@pytest.mark.parametrize(
    "call",
    [
        ("bmm", TALL, TALL.mT),
        ("matmul", TALL.transpose(0, 1)[:, None], TALL.transpose(0, 1)),
        ("linear", TALL, TALL[0]),
        ("conv1d", LINE, FILTER, None, [1], [HUGE]),
        ("conv1d", LINE, FILTER, None, [1], [0], [HUGE]),
        ("conv1d", LINE, FILTER, None, [1], [0], [1], HUGE),
        ("convolution", LINE, FILTER, None, [HUGE], [0], [1], True, [0], 1),
        ("convolution_backward", LINE, LINE, FILTER, None, [1], [1], [1], False, [0], 1, [True]),
        ("scaled_dot_product_attention", TALL, LINE.mT, FILTER.mT),
        ("_fft_r2c", LINE, [3], 0, True),
        ("_fft_r2c", LINE, [2, 2], 0, True),
        ("_fft_r2c", LINE, [-1], 0, True),
        ("_fft_c2r", LINE + 0j, [2], 0, HUGE),
        ("_cdist_forward", TALL, TALL, 2.0, None),
        ("_pdist_forward", TALL[0]),
        ("rand", [HUGE, HUGE]),
        ("randperm", HUGE),
        ("randperm", -HUGE - 1),
    ],
    ids=lambda call: call[0],
)
def test_absurd_calls_are_errors(call, portable):
    with pytest.raises(opmux.Error):
        portable.call(f"aten::{call[0]}", *call[1:])
