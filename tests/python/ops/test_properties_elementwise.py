"""The elementwise ops against PyTorch: random calls, and the whole promotion table."""

import itertools
import warnings

import pytest
import torch
from differential import Call, DifferentialTester, aten_op
from random_tensors import COMPLEXES, FLOATS, INTEGERS, REALS, SPECIALS, Draw

SEEDS = range(1)
CALLS_PER_OP = 60
DTYPES = (*REALS, *COMPLEXES)
NUMBERS = (True, False, 0, 1, 2, 3, -1, -2, 300, 0.5, -0.5, 2.0, 0.1, -2.7, 1e5, 1e-9, *SPECIALS)

UNARY = """abs neg sign _conj_physical reciprocal sqrt rsqrt ceil floor round trunc exp expm1 log
    log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf logit
    frexp.Tensor isinf isnan bitwise_not logical_not relu gelu sigmoid silu hardswish leaky_relu elu
    hardtanh clamp glu"""
WITH_SCALAR_FORMS = """add sub rsub mul div fmod remainder eq ne lt le gt ge bitwise_and bitwise_or
    bitwise_xor"""
OTHERS = """div.Tensor_mode div.Scalar_mode floor_divide pow.Tensor_Tensor pow.Tensor_Scalar
    pow.Scalar atan2 maximum minimum min.other clamp.Tensor where.self where.ScalarOther
    masked_fill.Scalar logical_and logical_or logical_xor __and__.Tensor bitwise_left_shift.Tensor
    bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar"""
OPS = [
    *UNARY.split(),
    *(f"{stem}.{form}" for stem in WITH_SCALAR_FORMS.split() for form in ("Tensor", "Scalar")),
    *OTHERS.split(),
]


def in_place_form(runtime, name):
    """ATen's op, or None."""
    for form in runtime.ops(f"aten::{name}" if "." in name else f"aten::{name}.default"):
        op = aten_op(form["name"])
        first = op._schema.arguments[0]
        if first.alias_info is not None and first.alias_info.is_write:
            return op
    return None


def random_call(draw, op):
    shape = draw.shape(max_rank=5, sizes=(0, *(1, 2, 2, 3, 4, 6) * 3))
    if draw.random() < 0.2:
        shape = [*shape[:1], 38]
    integral = "bitwise" in op.name() or "and__" in op.name()
    dtypes = draw.choice([(torch.bool, *INTEGERS) if integral else FLOATS, REALS, DTYPES])
    dtype = draw.choice(dtypes)
    limit = draw.choice((1, 9, 9, 100))

    def tensor(name):
        own = dtype if draw.random() < 0.7 else draw.choice(dtypes)
        if name in ("mask", "condition") and draw.random() < 0.9:
            own = torch.bool
        sizes = draw.choice(
            [shape, shape, draw.broadcastable(shape), draw.broadcastable(shape), []]
        )
        if draw.random() < 0.03:
            sizes = draw.shape()
        result = draw.tensor(sizes, own, -limit, limit, specials=True)
        if name == "other" and own in INTEGERS and draw.random() < 0.7:
            result.masked_fill_(result == 0, 1)
        return result

    def value(argument):
        kind = str(argument.type)
        if kind.startswith("Optional") and draw.random() < 0.3:
            return None
        if "Tensor" in kind:
            return tensor(argument.name)
        choices = {
            "rounding_mode": ("floor", "floor", "trunc", "trunc", "up"),
            "approximate": ("none", "tanh"),
            "eps": (-1.0, 0.0, 1e-6, 0.01, 0.25, 0.6),
            "dim": range(-len(shape) - 1, len(shape) + 1),
        }
        return draw.choice(choices.get(argument.name, NUMBERS))

    arguments = op._schema.arguments
    return Call(
        op,
        tuple(value(argument) for argument in arguments if not argument.kwarg_only),
        {
            argument.name: value(argument)
            for argument in arguments
            if argument.kwarg_only and (not argument.has_default_value() or draw.random() < 0.4)
        },
    )


@pytest.mark.parametrize("name", OPS)
def test_random_calls(name, portable):
    warnings.simplefilter("ignore")
    tester = DifferentialTester(portable)
    op, in_place = aten_op(name), in_place_form(portable, name)
    for seed in SEEDS:
        draw = Draw(f"{name} {seed}")
        for _ in range(CALLS_PER_OP):
            call = random_call(draw, op)
            tester.check(call)
            if in_place is not None:
                tester.check(Call(in_place, call.args, call.kwargs))
    assert not tester.mismatches, tester.report()
    assert tester.counts["agreed"] >= CALLS_PER_OP // 8


def operands_of_every_kind():
    """Tensors with dims, 0-dim tensors and numbers. Narrow dtypes wrap or round these values."""
    values = torch.tensor([100.3, 3.7], dtype=torch.float64)
    with_dims = [values.to(dtype) for dtype in DTYPES]
    without_dims = [torch.tensor(301.7, dtype=torch.float64).long().to(dtype) for dtype in INTEGERS]
    without_dims += [values[0].to(dtype) for dtype in DTYPES if dtype not in INTEGERS]
    return [*with_dims, *without_dims], [True, 301, 2.7, 1.5 + 2j]


@pytest.mark.parametrize(
    "name",
    [
        *("add.Tensor", "add_.Tensor", "mul.Tensor", "mul_.Tensor", "div.Tensor", "div_.Tensor"),
        *("sub.Tensor", "eq.Tensor", "lt_.Tensor", "maximum", "bitwise_or.Tensor", "atan2"),
    ],
)
def test_promotion_table(name, portable):
    """Every pair, either way round. An in-place form casts back, or raises."""
    tester = DifferentialTester(portable)
    op = aten_op(name)
    tensors, numbers = operands_of_every_kind()
    for a, b in itertools.product(tensors, tensors):
        tester.check(Call(op, (a.clone(), b), {}))
    if name.endswith(".Tensor"):
        for a, b in itertools.product(tensors, numbers):
            tester.check(Call(aten_op(name.replace(".Tensor", ".Scalar")), (a.clone(), b), {}))
    assert not tester.mismatches, tester.report()
    assert tester.counts["agreed"] >= 140


def test_promotion_of_numbers_in_a_tensors_place(portable):
    tensors, numbers = operands_of_every_kind()
    for tensor, number in itertools.product(tensors, numbers):
        expected = torch.result_type(tensor, number)
        if expected not in DTYPES:
            continue
        for pair in ((tensor, number), (number, tensor)):
            assert torch.from_dlpack(portable.call("aten::add.Tensor", *pair)).dtype == expected


def test_promotion_of_three_operands(portable):
    tester = DifferentialTester(portable)
    tensors = [tensor for tensor in operands_of_every_kind()[0] if not tensor.is_complex()]
    for operands in itertools.product(tensors, repeat=3):
        tester.check(Call(torch.ops.aten.clamp.Tensor, operands, {}))
    assert not tester.mismatches, tester.report()


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS], ids=str)
def test_divmod_is_floor_divide_and_remainder(dtype, portable):
    if dtype in INTEGERS:
        limits = torch.iinfo(dtype)
        ends = [limits.min, limits.min + 1, limits.max - 1, limits.max]
        values = torch.tensor([*range(-20, 21), *ends]).to(dtype)
        divisors = values[values != 0]
    else:
        chosen = torch.tensor([*SPECIALS, 0.1, 0.3, 1, 3, -3, 7, -7, 1000], dtype=dtype)
        values = divisors = torch.cat([chosen, Draw(0).tensor([60], dtype)])
    a, b = torch.cartesian_prod(values, divisors).unbind(1)
    quotient, remainder = map(torch.from_dlpack, portable.call("opmux::divmod", a, b))
    # PyTorch rounds each step of a 16-bit floor_divide, and opmux only the result.
    wide = torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
    expected = torch.floor_divide(a.to(wide), b.to(wide)).to(dtype)
    torch.testing.assert_close(quotient, expected, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(remainder, torch.remainder(a, b), rtol=0, atol=0, equal_nan=True)
