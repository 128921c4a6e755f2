"""Random calls of the reductions, softmax, sorting and the norms, against PyTorch."""

import math
import warnings

import pytest
import torch
from differential import Call, DifferentialTester, aten_op
from random_tensors import FLOATS, REALS, Draw

import opmux

CALLS = 500
FILLED = (1, 2, 2, 3, 4, 5)


def call(name, *args, **kwargs):
    return Call(aten_op(name), args, kwargs)


def flag(draw):
    return draw.random() < 0.5


def operand(draw, dtypes=REALS, low=-9, high=9):
    return draw.tensor(draw.shape(), draw.choice(dtypes), low, high, draw.random() < 0.3)


def some_dim(draw, x):
    return draw.dim(x.dim()) if draw.random() < 0.95 else draw.choice((5, -6))


def some_dims(draw, x):
    return [some_dim(draw, x) for _ in range(draw.choice((0, 1, 1, 1, 2, 2, 3)))]


def some_dtype(draw, x):
    """NaN and negative numbers have no defined cast to every integer dtype."""
    if flag(draw):
        return None
    return draw.choice((*FLOATS, torch.bool) if x.is_floating_point() else REALS)


def accumulation(draw):
    x = operand(draw, low=-2, high=2)
    name, args = draw.choice(
        [
            *((name, ()) for name in ("sum", "mean", "prod")),
            *((name, (some_dims(draw, x), flag(draw))) for name in ("sum.dim_IntList", "mean.dim")),
            ("prod.dim_int", (some_dim(draw, x), flag(draw))),
            ("cumsum", (some_dim(draw, x),)),
        ]
    )
    dtype = some_dtype(draw, x)
    if dtype is not None and dtype.is_floating_point and dtype.itemsize < x.dtype.itemsize:
        x = draw.relaid(x.to(dtype).to(x.dtype))  # so that PyTorch in float64 can settle a doubt
    return call(name, x, *args, dtype=dtype)


def selection(draw):
    x = operand(draw)
    one_dim = ("max.dim", "min.dim", "argmax", "argmin", "any.dim")
    name, args = draw.choice(
        [
            *((name, ()) for name in ("max", "min", "any", "all")),
            *((name, (some_dim(draw, x), flag(draw))) for name in one_dim),
            *((name, (None, flag(draw))) for name in ("argmax", "argmin", "any.dims")),
            *((name, (some_dims(draw, x), flag(draw))) for name in ("amax", "amin", "any.dims")),
        ]
    )
    if name.startswith("any") and flag(draw):
        x = draw.relaid(x * (draw.tensor(x.shape) > 7))
    return call(name, x, *args)


def variance(draw):
    x = operand(draw, (*FLOATS, torch.int32))
    dims = draw.choice((None, some_dims(draw, x), some_dims(draw, x)))
    name = draw.choice(("var.dim", "var.correction", "var_mean.correction"))
    if name == "var.dim":
        return call(name, x, dims, flag(draw), flag(draw))
    correction = draw.choice((None, 0, 1, 2, 0.5, -3, 100, True, math.nan))
    return call(name, x, dims, correction=correction, keepdim=flag(draw))


def softmax(draw):
    x = operand(draw, (*FLOATS, torch.int32), -50, 50)
    if flag(draw):
        name = draw.choice(("_softmax", "_log_softmax"))
        return call(name, x, some_dim(draw, x), draw.random() < 0.05)
    name = draw.choice(("softmax.int", "log_softmax.int"))
    return call(name, x, some_dim(draw, x), draw.choice((None, torch.float32, torch.float64)))


def sorting(draw):
    x = operand(draw)
    if flag(draw):
        return call("sort", x, some_dim(draw, x), flag(draw))
    return call("topk", x, draw.randint(-1, 3), some_dim(draw, x), flag(draw), flag(draw))


class Norm:
    """Draws the tensors of one call of a norm."""

    def __init__(self, draw, min_rank):
        self.draw = draw
        dtype = draw.choice(FLOATS)
        self.dtype = torch.float32 if dtype.itemsize == 2 and flag(draw) else dtype
        self.specials = draw.random() < 0.2
        self.shape = draw.shape(min_rank, 5, FILLED if flag(draw) else (0, 1, 1, 2, 2, 3, 7))
        self.x = draw.tensor(self.shape, dtype, specials=self.specials)
        self.grad = draw.tensor(self.shape, dtype)
        self.eps = draw.choice((1e-5, 0.5))
        self.mask = [draw.random() < 0.7 for _ in range(3)]

    def parameter(self, shape, optional=True):
        if optional and self.draw.random() < 0.2:
            return None
        wrong = self.x.numel() > 0 and self.draw.random() < 0.03
        return self.draw.tensor(shape, self.draw.choice(FLOATS) if wrong else self.dtype, 0.5, 2)

    def statistic(self, shape):
        return self.draw.tensor(shape, self.dtype, 0.5, 2).contiguous()


def layer_norm(draw):
    norm = Norm(draw, 1)
    kept = draw.randrange(len(norm.shape))
    shape = norm.shape[kept:]
    parameters = (norm.parameter(shape), norm.parameter(shape))
    name = draw.choice(("layer_norm", "native_layer_norm", "native_layer_norm_backward"))
    if not name.endswith("backward"):
        return call(name, norm.x, shape, *parameters, norm.eps)
    statistics = [norm.statistic(norm.shape[:kept] + [1] * len(shape)) for _ in range(2)]
    return call(name, norm.grad, norm.x, shape, *statistics, *parameters, norm.mask)


def group_norm(draw):
    norm = Norm(draw, 2)
    batch, channels, *image = norm.shape
    groups = draw.choice((1, 2, max(channels, 1)))
    weight, bias = norm.parameter([channels]), norm.parameter([channels])
    geometry = (batch, channels, math.prod(image), groups)
    name = draw.choice(("group_norm", "native_group_norm", "native_group_norm_backward"))
    if name == "group_norm":
        return call(name, norm.x, groups, weight, bias, norm.eps)
    if name == "native_group_norm":
        return call(name, norm.x, weight, bias, *geometry, norm.eps)
    if channels % groups != 0:  # PyTorch's backward pass does not check it
        return group_norm(draw)
    statistics = [norm.statistic([batch, groups]) for _ in range(2)]
    return call(name, norm.grad, norm.x, *statistics, weight, *geometry, norm.mask)


def batch_norm(draw):
    norm = Norm(draw, 2)
    channels = norm.shape[1:2]
    head = (norm.x, norm.parameter(channels), norm.parameter(channels))
    running = [norm.parameter(channels, optional=False) for _ in range(2)]
    tail = (draw.choice((0.0, 0.1, 1.0)), norm.eps)
    return draw.choice(
        [
            call("_native_batch_norm_legit", *head, *running, flag(draw), *tail),
            call("_native_batch_norm_legit.no_stats", *head, True, *tail),
            call("_native_batch_norm_legit_no_training", *head, *running, *tail),
            call("batch_norm", *head, *running, flag(draw), *tail, False),
            call("batch_norm", *head, None, None, flag(draw), *tail, False),
        ]
    )


FAMILIES = (accumulation, selection, variance, softmax, sorting, layer_norm, group_norm, batch_norm)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_random_calls_agree_with_pytorch(family, portable):
    warnings.simplefilter("ignore")
    draw, tester = Draw(family.__name__), DifferentialTester(portable)
    for _ in range(CALLS):
        tester.check(family(draw))
    assert not tester.mismatches, tester.report()
    assert tester.counts["agreed"] > CALLS / 3


def tensors(result):
    return [torch.from_dlpack(part) for part in (result if type(result) is tuple else (result,))]


@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable(descending, portable):
    """The tester lets ties be broken in any way."""
    draw = Draw(0)
    for shape in ([3, 200], [70001]):
        x = draw.tensor(shape, specials=True).round()
        indices = tensors(portable.call("aten::sort", x, -1, descending))[1]
        assert torch.equal(indices, x.sort(stable=True, descending=descending).indices)


def test_long_lanes_give_one_result_at_any_thread_count():
    x = Draw(0).tensor([2, 100003], torch.float64, 0.999, 1.001)
    column = x.t().contiguous()
    calls = [
        *((name, x, [1]) for name in ("sum.dim_IntList", "mean.dim", "var_mean.correction")),
        *((name, x, 1) for name in ("prod.dim_int", "cumsum", "max.dim", "sort")),
        ("topk", x, 70000),
        ("_log_softmax", x, 1, False),
        ("native_layer_norm", x, [100003], None, None, 1e-5),
        ("_native_batch_norm_legit.no_stats", column, None, None, True, 0.1, 1e-5),
    ]
    runtimes = [opmux.Runtime(backends=["portable"], threads=count) for count in (1, 2, 3)]
    for name, *args in calls:
        first, *others = (tensors(rt.call(f"aten::{name}", *args)) for rt in runtimes)
        theirs = aten_op(name)(*args)
        torch.testing.assert_close(first, list(theirs) if isinstance(theirs, tuple) else [theirs])
        for other in others:
            assert all(map(torch.equal, first, other)), name


def test_constant_lanes_have_no_variance_however_large(portable):
    x = torch.full((7,), 1.1e308, dtype=torch.float64)
    assert [t.item() for t in tensors(portable.call("aten::var_mean.correction", x))] == [
        0,
        1.1e308,
    ]


def test_batch_norm_updates_the_running_statistics(portable):
    """Its schema does not say so, and so the tester does not look."""
    x = Draw(0).tensor([5, 3, 4])
    ours, theirs = torch.ones(3, 2), torch.ones(3, 2)
    portable.call("aten::batch_norm", x, None, None, *ours.unbind(1), True, 0.3, 1e-5, False)
    torch.batch_norm(x, None, None, *theirs.unbind(1), True, 0.3, 1e-5, False)
    torch.testing.assert_close(ours, theirs)


def test_evaluation_takes_read_only_statistics(portable):
    x, ones = torch.full((2, 3), 5.0), torch.ones(3).numpy()
    ones.flags.writeable = False
    result = portable.call("aten::batch_norm", x, None, None, ones, ones, False, 0.1, 3.0, False)
    assert torch.equal(torch.from_dlpack(result), torch.full((2, 3), 2.0))


def test_absurd_arguments_are_errors(portable):
    x, huge = torch.ones(2, 4, 3), 2**62
    for name, *args in [
        ("native_group_norm", x, None, None, huge, huge, huge, 1, 1e-5),
        ("native_group_norm", x, None, None, -2, -4, 3, 2, 1e-5),
        ("native_group_norm_backward", x, x, x, x, None, 2, 4, 3, 0, [True] * 3),
        ("native_layer_norm_backward", x, x, [3], x[0, 0], x[0, 0], None, None, [1, 0, 0]),
        ("native_layer_norm", x, [huge] * 4, None, None, 1e-5),
        ("_native_batch_norm_legit.no_stats", x, None, None, False, 0.1, 1e-5),
        ("topk", x, huge),
        ("cumsum", x, -(2**63)),
    ]:
        with pytest.raises(opmux.Error):
            portable.call(f"aten::{name}", *args)
