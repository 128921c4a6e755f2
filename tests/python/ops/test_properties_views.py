"""Views, copies, factories and metadata against PyTorch, on seeded random calls."""

import math

import numpy as np
import pytest
import torch
from differential import Call, DifferentialTester, aten_op
from random_tensors import COMPLEXES, FLOATS, INTEGERS, REALS, Draw
from torch.utils._pytree import tree_leaves

import opmux
from opmux.torch import _bridge

pytestmark = pytest.mark.filterwarnings("ignore:Casting complex")

SEEDS = range(60)
DTYPES = REALS + COMPLEXES
FORMATS = (
    *(torch.contiguous_format, torch.preserve_format),
    *(torch.channels_last, torch.channels_last_3d),
)
NUMBERS = (
    0,
    1,
    True,
    -3,
    2.75,
    -0.5,
    127.5,
    300,
    70000,
    1e39,
    2.0**63,
    math.nan,
    -math.inf,
    1 + 2j,
)


class Arguments(Draw):
    """Mostly valid ones."""

    def source(self, dtype=None):
        """Sometimes expanded. Its values have a specified cast to any dtype."""
        shape = self.shape(max_rank=5, sizes=(0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 6))
        stored = self.broadcastable(shape) if self.random() < 0.15 else shape
        tensor = self.tensor(stored, dtype or self.choice(DTYPES), low=0)
        return tensor if stored == shape else tensor.expand(shape)

    def any_dim(self, x):
        return self.dim(x.dim() + (self.random() < 0.15))

    def small(self):
        return self.choice((-7, -2, -1, 0, 0, 1, 1, 1, 2, 2, 3, 4, 7))

    def maybe(self, value):
        return value if self.random() < 0.6 else None

    def factors(self, count):
        sizes = []
        while self.random() < 0.7:
            sizes.append(self.choice([n for n in range(1, 7) if count % n == 0]))
            count //= sizes[-1]
        if count != 1 or self.random() < 0.2:
            sizes.insert(self.randint(0, len(sizes)), count)
        if sizes and self.random() < 0.4:
            sizes[self.randrange(len(sizes))] = self.choice((-1, -1, -1, -1, -2, 5))
        return sizes

    def size_along(self, x, dim):
        return x.shape[dim] if -x.dim() <= dim < x.dim() else 1

    def as_strided(self, _):
        shape = self.shape(max_rank=3)
        strides = [self.choice((-1, 0, 0, 1, 1, 1, 1, 2, 2, 3, 6)) for _ in shape]
        return shape, strides, self.maybe(self.randint(-1, 5))

    def expand(self, x):
        sizes = [self.choice((-1, n, self.randint(0, 3) if n == 1 else n)) for n in x.shape]
        return ([self.randint(-1, 3) for _ in range(self.randint(0, 2))] + sizes,)

    def permute(self, x):
        if self.random() < 0.1:
            return ([self.any_dim(x) for _ in x.shape],)
        return ([dim - self.choice((0, x.dim())) for dim in self.sample(range(x.dim()), x.dim())],)

    def split_with_sizes(self, x):
        dim = self.any_dim(x)
        size = self.size_along(x, dim)
        cuts = sorted(self.randint(0, size) for _ in range(self.randint(0, 3)))
        ends = [*cuts, size + (self.random() < 0.1)]
        return [end - start for start, end in zip([0, *cuts], ends, strict=True)], dim

    def unflatten(self, x):
        dim = self.any_dim(x)
        return dim, self.factors(self.size_along(x, dim))

    def options(self, with_format=False):
        options = {"dtype": self.maybe(self.choice(DTYPES))}
        if with_format:
            options["memory_format"] = self.maybe(self.choice(FORMATS))
        return options


# The names of a view and its kin, and how to draw their arguments after self.
VIEWS = {
    "alias detach alias_copy detach_copy lift_fresh_copy squeeze t t_copy": lambda d, x: (),
    "view_as_real_copy": lambda d, x: (),
    "as_strided as_strided_copy": Arguments.as_strided,
    "diagonal diagonal_copy": lambda d, x: (d.small(), d.any_dim(x), d.any_dim(x)),
    "expand expand_copy": Arguments.expand,
    "permute permute_copy": Arguments.permute,
    "select.int select_copy.int": lambda d, x: (d.any_dim(x), d.small()),
    "slice.Tensor slice_copy.Tensor": lambda d, x: (
        *(d.any_dim(x), d.maybe(d.small()), d.maybe(d.small()), d.small()),
    ),
    "narrow_copy unfold_copy": lambda d, x: (d.any_dim(x), d.small(), d.small()),
    "chunk split.Tensor split_copy.Tensor": lambda d, x: (d.small(), d.any_dim(x)),
    "split_with_sizes split_with_sizes_copy": Arguments.split_with_sizes,
    "squeeze.dim squeeze_copy.dim unsqueeze unsqueeze_copy": lambda d, x: (d.any_dim(x),),
    "unbind.int unbind_copy.int sym_size.int sym_stride.int": lambda d, x: (d.any_dim(x),),
    "squeeze.dims squeeze_copy.dims": lambda d, x: (
        [d.any_dim(x) for _ in range(d.randint(0, 2))],
    ),
    "transpose.int transpose_copy.int flatten.using_ints": lambda d, x: (
        d.any_dim(x),
        d.any_dim(x),
    ),
    "view reshape view_copy": lambda d, x: (d.factors(x.numel()),),
    "unflatten.int": Arguments.unflatten,
    "sym_numel sym_storage_offset _local_scalar_dense": lambda d, x: (),
    "sym_is_contiguous": lambda d, x: (d.choice(FORMATS),),
}


def placement(result):
    """What the tester leaves out: the offset, and the strides of every dim."""
    tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
    return [(tensor.storage_offset(), tensor.stride()) for tensor in tensors]


def assert_agreed(tester, share):
    assert not tester.mismatches, tester.report()
    assert tester.counts["agreed"] >= share * tester.counts["calls"]


@pytest.mark.parametrize("names", VIEWS)
def test_views(names, portable):
    tester = DifferentialTester(portable)
    for seed in SEEDS:
        draw = Arguments(f"{names} {seed}")
        x = draw.source()
        args = (x, *VIEWS[names](draw, x))
        for op in map(aten_op, names.split()):
            call = Call(op, args, {})
            agreed = tester.counts["agreed"]
            theirs = tester.check(call)
            if op.is_view and tester.counts["agreed"] > agreed:
                assert placement(_bridge.run(portable, op, args, {})) == placement(theirs), str(
                    call
                )
    assert_agreed(tester, 0.05)


@pytest.mark.parametrize("names", [names for names in VIEWS if "_copy" in names])
def test_copies_of_views_fill_any_out(names, portable):
    for seed in SEEDS:
        draw = Arguments(f"out {names} {seed}")
        x = draw.source()
        args = (x, *VIEWS[names](draw, x))
        for name in filter(lambda name: "_copy" in name, names.split()):
            try:
                expected = tree_leaves(aten_op(name)(*args))
            except (RuntimeError, IndexError):
                continue
            outs = [draw.relaid(torch.full_like(tensor, 99)) for tensor in expected]
            lent = _bridge._Call(portable).lend
            portable.call(f"aten::{name}", *map(lent, args), out=outs)
            assert all(map(torch.equal, outs, expected)), str(Call(aten_op(name), args, {}))


def test_copies_and_casts(portable):
    tester = DifferentialTester(portable)
    for seed in SEEDS:
        draw = Arguments(seed)
        x = draw.source()
        dtype = draw.choice((x.dtype, draw.choice(DTYPES)))
        src = draw.tensor(draw.broadcastable(list(x.shape)), dtype, low=0)
        formats = {"memory_format": draw.maybe(draw.choice(FORMATS))}
        how = {"copy": draw.random() < 0.3, **formats}
        for name, args, kwargs in (
            ("clone", (x,), formats),
            ("contiguous", (x,), {"memory_format": draw.choice(FORMATS)}),
            ("_to_copy", (x,), {"dtype": dtype, "pin_memory": draw.maybe(True), **formats}),
            ("to.dtype", (x, dtype), how),
            ("to.device", (x, torch.device("cpu"), dtype), how),
            ("to.dtype_layout", (x,), {"dtype": draw.maybe(dtype), **how}),
            ("type_as", (x, src), {}),
            ("copy", (x, src), {}),
            ("copy", (x, draw.source()), {}),
            ("copy_", (x, src), {}),
            ("copy_", (x, x), {}),
            ("copy_", (x, draw.choice((True, 300, 2.75))), {}),
        ):
            tester.check(Call(aten_op(name), args, kwargs))
    assert_agreed(tester, 0.6)


def test_factories_and_fills(portable):
    tester = DifferentialTester(portable)
    for seed in SEEDS:
        draw = Arguments(seed)
        x, shape, number = draw.source(), draw.shape(max_rank=5), draw.choice(NUMBERS)
        for name, args, kwargs in (
            ("empty.memory_format", (shape,), draw.options(with_format=True)),
            ("empty_strided", (shape, [draw.randint(0, 9) for _ in shape]), draw.options()),
            ("full", (shape, number), draw.options()),
            ("zeros", (shape,), draw.options()),
            ("ones", (shape,), draw.options()),
            ("new_ones", (x, shape), draw.options()),
            ("scalar_tensor", (number,), draw.options()),
            ("full_like", (x, number), draw.options(with_format=True)),
            ("zeros_like", (x,), draw.options(with_format=True)),
            ("fill.Scalar", (x, number), {}),
            ("fill_.Scalar", (x, number), {}),
            ("fill.Tensor", (x, draw.tensor([], draw.choice(DTYPES), low=0)), {}),
            ("fill_.Tensor", (x, x[(-1,) * x.dim()] if x.numel() else x), {}),
        ):
            tester.check(Call(aten_op(name), args, kwargs))
    assert_agreed(tester, 0.6)


def test_ranges(portable):
    tester = DifferentialTester(portable)
    for seed in SEEDS:
        draw = Arguments(seed)
        for dtype in (None, *INTEGERS, *FLOATS):
            start, end = (draw.choice((int, float))(draw.uniform(-50, 300)) for _ in range(2))
            step = draw.choice((1, 1, 2, 7, 0.1, 0.25, 1.5, 0, -1)) * (1 if start < end else -1)
            tester.check(Call(aten_op("arange.start_step"), (start, end, step), {"dtype": dtype}))
            tester.check(Call(aten_op("arange"), (end,), {"dtype": dtype}))
    assert_agreed(tester, 0.6)


def test_fill_takes_elements_that_share_an_address(portable):
    memory = torch.zeros(12)
    portable.call("aten::fill_.Scalar", memory[1:10].unfold(0, 3, 2).expand(2, 4, 3), 5)
    assert memory.tolist() == [0, *[5] * 9, 0, 0]


def test_views_of_a_tensor_that_runs_backwards(portable):
    x = np.arange(24.0).reshape(4, 6)[::-1, ::-1]
    for name, args, expected in (
        ("slice.Tensor", (1, 1, None, 2), x[:, 1::2]),
        ("slice.Tensor", (0, 4), x[4:]),
        ("select.int", (0, -1), x[-1]),
        ("diagonal", (1,), x.diagonal(1)),
        ("view", ([3, 8],), x.reshape(3, 8)),
        ("t_copy", (), x.T),
        ("clone", (), x),
        ("copy", (x,), x),
    ):
        assert portable.call(f"aten::{name}", x, *args).tolist() == expected.tolist(), name


def test_resize_keeps_the_elements_and_grows_only_what_it_owns(portable):
    own = portable.call("aten::arange", 6)
    portable.call("aten::resize_", own, [2])
    portable.call("aten::resize_", own, [300, 4])
    assert own.shape == (300, 4)
    assert torch.from_dlpack(own).flatten()[:6].tolist() == [0, 1, 2, 3, 4, 5]
    assert portable.call("aten::resize_", torch.arange(6), [2, 2]).tolist() == [[0, 1], [2, 3]]
    with pytest.raises(opmux.Error, match="not resizable"):
        portable.call("aten::resize_", torch.arange(6), [7])


def test_an_out_is_resized_only_by_a_call_that_succeeds(portable):
    x = torch.arange(6.0)
    outs = [portable.call("aten::empty.memory_format", [0]) for _ in range(2)]
    with pytest.raises(opmux.Error, match="cannot be resized"):
        portable.call("aten::split_copy.Tensor", x, 4, out=[outs[0], torch.zeros(3)])
    assert outs[0].shape == (0,)
    portable.call("aten::split_copy.Tensor", x, 4, out=outs)
    assert [out.tolist() for out in outs] == [[0, 1, 2, 3], [4, 5]]


def test_absurd_integers_give_an_error_or_a_view_inside_the_storage(portable):
    extremes = (2**63 - 1, -(2**63), 2**62, -(2**62), 2**40)

    def spoil(draw, value):
        if isinstance(value, list):
            return [spoil(draw, item) for item in value]
        return draw.choice(extremes) if type(value) is int and draw.random() < 0.5 else value

    for names, arguments in VIEWS.items():
        for seed in SEEDS[::3]:
            draw = Arguments(f"absurd {names} {seed}")
            x = draw.source()
            args = [spoil(draw, value) for value in arguments(draw, x)]
            for name in filter(lambda name: "_copy" not in name, names.split()):
                try:
                    # `set_` checks the result against the storage.
                    _bridge.run(portable, aten_op(name), (x, *args), {})
                except opmux.Error:
                    continue
