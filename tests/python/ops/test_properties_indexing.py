"""Random calls of the ops that index, scatter, embed and rearrange, compared with PyTorch."""

import math
import resource
import warnings

import pytest
import torch
from differential import Call, DifferentialTester
from random_tensors import COMPLEXES, FLOATS, INTEGERS, REALS, Draw

import opmux

aten = torch.ops.aten
CALLS = 250
LOWEST, HIGHEST = -(2**63), 2**63 - 1


def rarely(draw):
    return draw.random() < 0.04


def data(draw, shape, dtype=None):
    return draw.tensor(shape, dtype or draw.choice(REALS + COMPLEXES), specials=True)


def spoiled(draw, shape):
    """Usually the same shape."""
    return draw.shape() if rarely(draw) else list(shape)


def some_dim(draw, rank):
    return draw.randint(-6, 6) if rarely(draw) else draw.dim(rank)


def size_along(tensor, dim):
    return tensor.shape[dim] if -tensor.dim() <= dim < tensor.dim() else 1


def indices_below(draw, shape, size, negative=False):
    dtype = draw.choice(REALS[2:] if rarely(draw) else (torch.int64, torch.int64, torch.int32))
    low, high = (-size if negative else 0), max(size - 1, 0)
    return draw.tensor(shape, dtype, low - rarely(draw), high + rarely(draw))


def advanced_indices(draw, shape):
    common, indices, dim = draw.shape(0, 3, (0, 1, 2, 2, 3, 3)), [], 0
    masks = draw.random() < 0.4
    while dim < len(shape) and (not indices or draw.random() < 0.8):
        if draw.random() < 0.3:
            indices.append(None)
        elif masks and draw.random() < 0.7:
            covered = shape[dim : dim + draw.randint(1, 3)]
            dtype = draw.choice((torch.bool, torch.bool, torch.uint8))
            indices.append(draw.tensor(covered, dtype, 0, 2))
            dim += len(covered) - 1
        else:
            own = draw.choice(([], [1], [2, 1])) if masks else draw.broadcastable(common)
            indices.append(indices_below(draw, own, shape[dim], negative=True))
        dim += 1
    return indices


def index(draw):
    self = data(draw, spoiled(draw, draw.shape(1, 5, (0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4))))
    return aten.index.Tensor, self, advanced_indices(draw, list(self.shape))


def index_put(draw):
    _, self, indices = index(draw)
    try:
        chosen = aten.index(torch.arange(self.numel()).view(self.shape), indices)
    except (RuntimeError, IndexError):
        chosen = torch.zeros(())
    # Which of several values stays in one place is unspecified.
    accumulate = draw.random() < 0.4 or chosen.unique().numel() < chosen.numel()
    shape = draw.broadcastable(list(chosen.shape)) if draw.random() < 0.8 else []
    values = data(draw, spoiled(draw, shape), None if rarely(draw) else self.dtype)
    op = draw.choice((aten.index_put, aten.index_put_)).default
    return op, self, indices, values, accumulate


def index_select(draw):
    self = data(draw, draw.shape())
    dim = some_dim(draw, self.dim())
    shape = spoiled(draw, draw.shape(0, 1))
    return aten.index_select.default, self, dim, indices_below(draw, shape, size_along(self, dim))


def index_copy(draw):
    self = data(draw, draw.shape())
    dim = draw.dim(self.dim())
    size = size_along(self, dim)
    chosen = draw.sample(range(size + rarely(draw)), draw.randint(0, size))
    shape = list(self.shape) or [1]
    shape[dim] = len(chosen)
    source = data(draw, spoiled(draw, shape), self.dtype)
    op = draw.choice((aten.index_copy, aten.index_copy_)).default
    return op, self, dim, draw.relaid(torch.tensor(chosen, dtype=torch.int64)), source


def masked_select(draw):
    shape = draw.shape()
    mask = draw.tensor(spoiled(draw, draw.broadcastable(shape)), torch.bool)
    return aten.masked_select.default, data(draw, draw.broadcastable(shape)), mask


def masked_scatter(draw):
    _, self, mask = masked_select(draw)
    shape = draw.choice(([9, 8, 7], [self.numel()], draw.shape()))
    return aten.masked_scatter.default, self, mask, data(draw, shape, self.dtype)


def nonzero(draw):
    self = data(draw, draw.shape())
    return aten.nonzero.default, draw.relaid(
        self.masked_fill(draw.tensor(self.shape, torch.bool), 0)
    )


def repeat_interleave(draw):
    shape = spoiled(draw, draw.shape(1, 1))
    repeats = draw.tensor(shape, draw.choice(INTEGERS), -rarely(draw), 4)
    size = draw.choice((None, max(int(repeats.sum()), 0) + rarely(draw)))
    return Call(aten.repeat_interleave.Tensor, (repeats,), {"output_size": size})


def lanes(draw, dtype=None):
    self = data(draw, draw.shape(), dtype)
    dim = some_dim(draw, self.dim())
    shape = [draw.randint(min(size, 1), size) for size in self.shape]
    if -len(shape) <= dim < len(shape):
        shape[dim] = draw.choice((0, 1, 2, 3, 9))
    return self, dim, indices_below(draw, spoiled(draw, shape), size_along(self, dim))


def lanes_with_src(draw, dtype=None):
    self, dim, indices = lanes(draw, dtype)
    shape = spoiled(draw, [size + draw.randint(0, 1) for size in indices.shape])
    return self, dim, indices, data(draw, shape, None if rarely(draw) else self.dtype)


def gather(draw):
    return aten.gather.default, *lanes(draw)


def scatter(draw):
    packet = draw.choice((aten.scatter, aten.scatter_))
    if draw.random() < 0.6:
        return packet.src, *lanes_with_src(draw)
    return packet.value, *lanes(draw), draw.choice((True, -3, 300, 2.7, 1e6, math.nan, 2j))


def scatter_add(draw):
    op = draw.choice((aten.scatter_add, aten.scatter_add_)).default
    return op, *lanes_with_src(draw, draw.choice(REALS))


def scatter_reduce(draw):
    op = draw.choice((aten.scatter_reduce, aten.scatter_reduce_)).two
    reduce = draw.choice(("sum", "prod", "mean", "amax", "amin", "min"))
    args = (*lanes_with_src(draw, draw.choice(REALS)), reduce)
    return Call(op, args, {"include_self": draw.random() < 0.5})


def part_scatter(draw):
    self = data(draw, draw.shape())
    dim = some_dim(draw, self.dim())
    if draw.random() < 0.5:
        op, view, args = aten.select_scatter, aten.select, (dim, draw.randint(-3, 3))
    else:
        bounds = [draw.choice((None, HIGHEST, *range(-5, 6))) for _ in range(2)]
        op, view, args = aten.slice_scatter, aten.slice, (dim, *bounds, draw.randint(0, 4))
    try:
        shape = view(self, *args).shape
    except (RuntimeError, IndexError):
        shape = []
    dtype = draw.choice((self.dtype, self.dtype, torch.int16))
    return op.default, self, data(draw, spoiled(draw, shape), dtype), *args


def embedding(draw):
    weight = data(draw, spoiled(draw, draw.shape(2, 2)))
    return aten.embedding.default, weight, indices_below(draw, draw.shape(), size_along(weight, 0))


def embedding_backward(draw):
    shape, rows = draw.shape(0, 3), draw.randint(1, 6)
    grad = data(draw, spoiled(draw, shape + draw.shape(1, 1)), draw.choice(REALS))
    # PyTorch writes outside its buffers when it counts an index that is out of range.
    indices = draw.tensor(shape, draw.choice((torch.int64, torch.int32)), 0, rows - 1)
    padding, scales = draw.randint(-1, rows), draw.random() < 0.5
    return aten.embedding_dense_backward.default, grad, indices, rows, padding, scales


def embedding_bag(draw):
    weight = data(draw, [draw.randint(1, 6), draw.randint(1, 5)], draw.choice(FLOATS))
    count, mode, last = draw.randint(0, 9), draw.randint(0, 2), draw.random() < 0.4
    starts = [0, *sorted(draw.randint(0, count) for _ in range(draw.randint(0, 4)))]
    dtypes = [draw.choice((torch.int64, torch.int32)) for _ in range(2)]
    offsets = torch.tensor(starts + [count] * last, dtype=dtypes[0])
    offsets = offsets if last else draw.relaid(offsets)
    indices = draw.tensor([count], dtypes[1], 0, len(weight) - 1)
    scales = data(draw, [count], weight.dtype) if mode == 0 and draw.random() < 0.5 else None
    padding = draw.choice((-1, draw.randrange(len(weight))))
    op = aten._embedding_bag.default
    return op, weight, indices, offsets, False, mode, False, scales, last, padding


def joined(draw, shapes):
    """Often of one dtype, and often all channels-last."""
    dtype = draw.choice((None, *REALS))
    tensors = [data(draw, spoiled(draw, shape), dtype or draw.choice(REALS)) for shape in shapes]
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    if draw.random() < 0.5:
        return tensors
    return [t.clone(memory_format=formats.get(t.dim(), torch.preserve_format)) for t in tensors]


def cat(draw):
    shape = draw.shape(1, 5, (0, 1, 2, 2, 2, 3, 3, 3))
    dim = draw.randrange(len(shape))
    shapes = [
        [0] if draw.random() < 0.1 else [*shape[:dim], draw.randint(0, 3), *shape[dim + 1 :]]
        for _ in range(draw.randint(1, 4))
    ]
    return aten.cat.default, joined(draw, shapes), dim - draw.choice((0, len(shape)))


def stack(draw):
    shape = draw.shape(0, 5, (0, 1, 2, 2, 2, 3, 3, 3))
    tensors = joined(draw, [shape] * draw.randint(1, 3))
    return aten.stack.default, tensors, some_dim(draw, len(shape) + 1)


def flip(draw):
    self = data(draw, draw.shape())
    return aten.flip.default, self, [some_dim(draw, self.dim()) for _ in range(draw.randint(0, 2))]


def roll(draw):
    _, self, dims = flip(draw)
    count = max(len(dims), 1) + rarely(draw)
    return aten.roll.default, self, [draw.randint(-9, 9) for _ in range(count)], dims


def repeat(draw):
    self = data(draw, draw.shape())
    count = max(self.dim() + draw.randint(0, 2) - rarely(draw), 0)
    return aten.repeat.default, self, [draw.choice((0, 1, 1, 1, 2, 2, 3)) for _ in range(count)]


def tril(draw):
    return aten.tril.default, data(draw, draw.shape(1)), draw.randint(-8, 8)


def pixel_shuffle(draw):
    *batch, channels, height, width = draw.shape(3, 5, (0, 1, 1, 2, 2, 2, 3, 3, 3))
    factor = draw.randint(1, 3)
    if draw.random() < 0.5:
        op, image = aten.pixel_shuffle, [channels * factor**2, height, width]
    else:
        op, image = aten.pixel_unshuffle, [channels, height * factor, width * factor]
    return op.default, data(draw, spoiled(draw, batch + image)), factor - rarely(draw)


def diff(draw):
    self = data(draw, draw.shape(1))
    dim = draw.dim(self.dim())

    def edge():
        shape = list(self.shape)
        shape[dim] = draw.randint(0, 2)
        dtype = draw.choice((self.dtype, torch.int16))
        return data(draw, spoiled(draw, shape), dtype) if draw.random() < 0.4 else None

    return aten.diff.default, self, draw.randint(0, 4) - rarely(draw), dim, edge(), edge()


MAKERS = (
    *(index, index_put, index_select, index_copy, masked_select, masked_scatter, nonzero),
    *(repeat_interleave, gather, scatter, scatter_add, scatter_reduce, part_scatter, embedding),
    *(embedding_backward, embedding_bag, cat, stack, flip, roll, repeat, tril, pixel_shuffle, diff),
)


@pytest.mark.parametrize("make", MAKERS, ids=lambda make: make.__name__)
def test_random_calls_agree_with_pytorch(make, portable):
    warnings.simplefilter("ignore")
    draw, tester = Draw(make.__name__), DifferentialTester(portable)
    for _ in range(CALLS):
        made = make(draw)
        tester.check(made if isinstance(made, Call) else Call(made[0], made[1:], {}))
    assert not tester.mismatches, tester.report()
    assert tester.counts["agreed"] > CALLS / 3


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("aten::index_copy_", (0, torch.tensor([5]), torch.ones(1, 2))),
        ("aten::index_put_", ([torch.tensor([5])], torch.ones(2))),
        ("aten::index_put_", ([torch.tensor([5])], torch.ones(2), True)),
        ("aten::scatter_add_", (0, torch.tensor([[5, 5]]), torch.ones(1, 2))),
    ],
)
def test_an_update_in_place_touches_only_its_rows(name, args, portable):
    # Fresh memory: a pass over all of it would fault on every page, even if the pages are huge.
    cache = torch.empty(2**27, 2)
    cache[:8] = 0
    portable.call(name, torch.zeros(8, 2), *args)
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    portable.call(name, cache, *args)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 100
    assert cache[:8].sum(1).tolist() == [0, 0, 0, 0, 0, 2, 0, 0]


def test_extreme_arguments(portable):
    def call(name, *args, **kwargs):
        return torch.from_dlpack(portable.call(f"aten::{name}", *args, **kwargs))

    x = torch.arange(6.0).view(2, 3)
    assert torch.equal(call("tril", x, HIGHEST), x)
    assert not call("tril", x, LOWEST).any()
    assert torch.equal(call("roll", x, [LOWEST], [1]), x.roll(LOWEST % 3, 1))
    assert call("diff", torch.empty(0, 2**40), 2**39).shape == (0, 2**39)
    assert call("diff", x, HIGHEST).shape == (2, 0)
    assert call("repeat", x, [1] * 64).numel() == 6
    for name, *args in (
        ("index.Tensor", x, [torch.tensor([LOWEST])]),
        ("index.Tensor", x, [torch.ones(2, 3, dtype=torch.bool), None]),
        ("index_select", x, 0, torch.tensor([HIGHEST])),
        ("repeat", x, [HIGHEST, 1]),
        ("repeat", x, [1] * 65),
        ("repeat_interleave.Tensor", torch.tensor([HIGHEST, HIGHEST])),
        ("repeat_interleave.Tensor", torch.tensor([HIGHEST])),
        ("pixel_shuffle", torch.empty(0, 2, 2), 2**40),
        ("cat", [torch.empty(0, 2**62, dtype=torch.bool)] * 2, 1),
        ("embedding_dense_backward", x, torch.tensor([0, 1]), HIGHEST, -1, True),
    ):
        with pytest.raises(opmux.Error):
            call(name, *args)
