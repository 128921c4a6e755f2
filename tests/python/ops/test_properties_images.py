"""Random calls of pooling, resampling and padding, against PyTorch."""

import pytest
import torch
from differential import Call, DifferentialTester
from random_tensors import FLOATS, REALS, Draw

import opmux

aten = torch.ops.aten
CALLS = 300
SIZES = (1, 2, 3, 4, 4, 5, 5, 6, 7, 8, 9, 9)


def dtype_among(draw, *usual):
    return draw.choice(REALS if draw.random() < 0.1 else (torch.float32, *usual))


def image_shape(draw, count, batched=None):
    batch = [draw.choice((1, 2))] if batched or (batched is None and draw.random() < 0.7) else []
    shape = [*batch, draw.choice((1, 2, 3, 5, 9)), *(draw.choice(SIZES) for _ in range(count))]
    if draw.random() < 0.06:
        shape[draw.randrange(len(shape))] = 0
    return shape[2:] if draw.random() < 0.02 else shape


def window(draw, count, low, high):
    """One value or `count`, and now and then a wrong one."""
    length = draw.choice((1, count, count)) if draw.random() < 0.99 else count + 1
    return [draw.randint(low - (draw.random() < 0.01), high) for _ in range(length)]


def pooling_window(draw, count):
    stride = window(draw, count, 1, 3) if draw.random() < 0.8 else []
    padding = window(draw, count, 0, draw.choice((0, 1, 1, 1, 2)))
    return window(draw, count, draw.choice((1, 2, 2)), draw.randint(2, 4)), stride, padding


def flag(draw):
    return draw.random() < 0.5


def result_of(op, *args):
    try:
        return op(*args)
    except (RuntimeError, IndexError):
        return None


def average_pooling(draw):
    count = draw.randint(1, 3)
    x = draw.tensor(
        image_shape(draw, count), dtype_among(draw, *FLOATS, torch.int64), specials=True
    )
    args = (*pooling_window(draw, count), flag(draw), flag(draw))
    if count > 1:
        args += (draw.choice((None, None, None, None, 3, -2, -1, 0)),)
    op = getattr(aten, f"avg_pool{count}d").default
    if count == 2 and flag(draw) and (y := result_of(op, x, *args)) is not None:
        gradient = draw.tensor(y.shape, y.dtype, specials=True)
        return aten.avg_pool2d_backward.default, gradient, x, *args
    return op, x, *args


def adaptive_pooling(draw):
    name = draw.choice(("adaptive_avg_pool1d", "adaptive_avg_pool2d", "_adaptive_avg_pool2d"))
    name = draw.choice((name, name, "_adaptive_avg_pool3d"))
    count = int(name[-2])
    x = draw.tensor(image_shape(draw, count), dtype_among(draw, *FLOATS), specials=True)
    sizes = [1] * count if draw.random() < 0.2 else [draw.randint(0, 11) for _ in range(count)]
    # PyTorch's gradient crashes on empty images.
    if count == 2 and x.dim() > 2 and 0 not in x.shape[-2:] and flag(draw):
        gradient = draw.tensor([*x.shape[:-2], *sizes], x.dtype, specials=True)
        return aten._adaptive_avg_pool2d_backward.default, gradient, x
    return getattr(aten, name).default, x, sizes


def max_pooling(draw):
    name = draw.choice(("max_pool2d", "max_pool2d_with_indices", "max_pool3d_with_indices"))
    count = int(name[8])
    x = draw.tensor(image_shape(draw, count), draw.choice(REALS), specials=True)
    args = (*pooling_window(draw, count), window(draw, count, 1, draw.choice((1, 3))), flag(draw))
    op = getattr(aten, name).default
    if name == "max_pool2d_with_indices" and flag(draw) and (y := result_of(op, x, *args)):
        # A window that misses the input has an index beyond it, which PyTorch would write to.
        indices = draw.relaid(y[1].clamp(max=x.shape[-2] * x.shape[-1] - 1))
        gradient = draw.tensor(indices.shape, x.dtype, specials=True)
        return aten.max_pool2d_with_indices_backward.default, gradient, x, *args, indices
    return op, x, *args


def resizing(draw):
    dtype = dtype_among(draw, *FLOATS, torch.uint8, torch.uint8)
    shape = [
        draw.randint(1, 60) if i > 1 and flag(draw) else size
        for i, size in enumerate(image_shape(draw, 2, batched=True))
    ]
    x = draw.tensor(shape, dtype, high=255 if dtype == torch.uint8 else 9, specials=flag(draw))
    sizes = [draw.randint(0, draw.choice((12, 40, 130))) for _ in range(2)]
    factors = [draw.choice((0.5, 1.0, 2.0, 3.0, draw.uniform(0.2, 3))) for _ in range(2)]
    kind = draw.choice(("nearest", "bilinear", "antialiased"))
    if kind == "antialiased":
        scaled = [int(size * factor) for size, factor in zip(shape[2:], factors, strict=False)]
        args = (sizes, flag(draw)) if flag(draw) else (scaled, flag(draw), *factors)
        return aten._upsample_bilinear2d_aa.default, x, *args
    sizes, factors = (sizes, None) if flag(draw) else (None, factors)
    if kind == "nearest":
        return aten.upsample_nearest2d.vec, x, sizes, factors
    return aten.upsample_bilinear2d.vec, x, sizes, flag(draw), factors


def grid_sampling(draw):
    x = draw.tensor(image_shape(draw, 2, batched=True), dtype_among(draw, *FLOATS), specials=True)
    shape = [x.shape[0], draw.randint(1, 5), draw.randint(1, 11), 2]
    reach = draw.choice((1, 2, 9))
    grid = draw.tensor(shape, x.dtype, -reach, reach, specials=flag(draw))
    if flag(draw) and x.dtype in FLOATS:
        grid = (grid * 8).round() / 8
    return aten.grid_sampler_2d.default, x, grid, draw.randrange(3), draw.randrange(3), flag(draw)


def folding(draw):
    def pair(low, high):
        return [draw.randint(low - (draw.random() < 0.02), high) for _ in range(2)]

    geometry = pair(1, 9), pair(1, 3), pair(1, 2), pair(0, 2), pair(1, 3)
    patches = 1
    for size, kernel, dilation, padding, stride in zip(*geometry, strict=True):
        patches *= max((size + 2 * padding - dilation * (kernel - 1) - 1) // max(stride, 1) + 1, 1)
    rows = draw.randint(1, 3) * geometry[1][0] * geometry[1][1] + (draw.random() < 0.03)
    shape = [*draw.choice(([], [0], [1], [2], [2])), rows, patches + (draw.random() < 0.03)]
    x = draw.tensor(shape, dtype_among(draw, *FLOATS, torch.bool), specials=True)
    return aten.col2im.default, x, *geometry


def pads_for(draw, count):
    low = draw.choice((0, 0, -1, -4))
    high = draw.choice((0, 1, 2, 5))
    return [draw.randint(low, high) for _ in range(2 * count + (draw.random() < 0.02))]


def constant_padding(draw):
    x = draw.tensor(draw.shape(max_rank=5), draw.choice((*REALS, torch.complex64)), specials=True)
    pads = pads_for(draw, draw.randint(0, x.dim() + (draw.random() < 0.05)))
    value = draw.choice((0, 1, -3, 2.7, -0.5, 300, 1e6, True, float("nan"), -float("inf")))
    if flag(draw):
        return aten.constant_pad_nd.default, x, pads, value
    return aten.pad.default, x, pads, "constant", draw.choice((None, float(value)))


def edge_padding(draw):
    count = draw.randint(1, 3)
    x = draw.tensor(
        image_shape(draw, count), draw.choice((*REALS, torch.complex128)), specials=True
    )
    pads = pads_for(draw, count)
    if flag(draw):
        return (
            aten.pad.default,
            x,
            pads,
            draw.choice(("reflect", "replicate", "circular", "circular")),
        )
    return (
        getattr(aten, f"{draw.choice(('reflection', 'replication'))}_pad{count}d").default,
        x,
        pads,
    )


@pytest.mark.parametrize(
    "make_call",
    [
        *(average_pooling, adaptive_pooling, max_pooling),
        *(resizing, grid_sampling, folding, constant_padding, edge_padding),
    ],
    ids=lambda make_call: make_call.__name__,
)
def test_random_calls(make_call, portable):
    tester = DifferentialTester(portable)
    for seed in range(CALLS):
        op, *args = make_call(Draw(seed))
        tester.check(Call(op, tuple(args), {}))
    assert not tester.mismatches, tester.report()
    assert tester.counts["agreed"] > CALLS // 4


HUGE = 2**63 - 1
IMAGE = torch.ones(1, 2, 4, 4)
POOLED = torch.ones(1, 2, 2, 2)
WINDOW = ([2], [2], [0], [1], False)


@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("max_pool2d_with_indices_backward", (POOLED, IMAGE, *WINDOW, POOLED.long() * 16)),
        ("max_pool2d_with_indices_backward", (POOLED, IMAGE, *WINDOW, POOLED.long() * -2)),
        ("max_pool2d", (IMAGE, [2], [1], [0], [HUGE])),
        ("_adaptive_avg_pool2d", (IMAGE, [HUGE, 1])),
        ("_adaptive_avg_pool2d_backward", (POOLED[:, :1], IMAGE)),
        ("upsample_nearest2d.vec", (IMAGE, [HUGE, HUGE], None)),
        ("upsample_bilinear2d.vec", (IMAGE, None, False, [float("inf"), 1.0])),
        ("grid_sampler_2d", (IMAGE, POOLED, 3, 0, False)),
        ("grid_sampler_2d", (IMAGE, POOLED, 0, -1, False)),
        ("col2im", (IMAGE[0], [3, 3], [2, 2], [1, 1], [HUGE, 0], [1, 1])),
        ("constant_pad_nd", (IMAGE, [HUGE, HUGE])),
        ("constant_pad_nd", (IMAGE, [-HUGE - 1, HUGE])),
        ("reflection_pad2d", (IMAGE, [-HUGE - 1, 1, 0, 0])),
        ("pad", (IMAGE, [-HUGE - 1, HUGE, 0, 0], "circular")),
    ],
)
def test_absurd_arguments_are_errors(op, args, portable):
    with pytest.raises(opmux.Error):
        portable.call(f"aten::{op}", *args)


@pytest.mark.parametrize("scale", [1e-300, 1e300, float("inf"), float("nan")])
def test_absurd_scales_stay_inside_the_image(scale, portable):
    result = portable.call("aten::_upsample_bilinear2d_aa", IMAGE, [3, 5], False, scale, scale)
    assert torch.from_dlpack(result).isfinite().all()


def test_pads_that_cancel_stay_inside_the_image(portable):
    row = torch.tensor([[1.0, 2.0, 3.0]])
    for pads, edge in (([HUGE - 3, -HUGE + 3], 1), ([-HUGE - 1, HUGE], 3)):
        result = torch.from_dlpack(portable.call("aten::replication_pad1d", row, pads))
        assert (result == edge).all()
