"""Chains of elementwise ops become one call, which gives what its parts give."""

import random

import pytest
import torch
from command import report
from exported import Functional, save_model
from simd_runtimes import runtime_up_to
from torch.nn import functional

import opmux

CHAIN = "opmux::elementwise"
FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
SPECIALS = [0.0, -0.0, float("inf"), -float("inf"), float("nan"), 6e4, 1e-7, -300.0]

# Each takes two earlier values.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / b,
    lambda a, b: 0.3 - a,
    lambda a, b: a * 1e-5 * 7e4,
    lambda a, b: a / 3 + 0.1,
    lambda a, b: -a.abs(),
    lambda a, b: a**2 - b,
    lambda a, b: a.abs() ** 0.5 + b.rsqrt(),
    lambda a, b: a.reciprocal(),
    lambda a, b: torch.maximum(a, b),
    lambda a, b: torch.minimum(a, b),
    lambda a, b: a.relu() * functional.relu6(b),
    lambda a, b: a.clamp(min=-0.3) + b.clamp(-1, 0.7),
    lambda a, b: functional.leaky_relu(a, 0.1),
    lambda a, b: functional.hardswish(a),
    lambda a, b: functional.silu(a) * b,
    lambda a, b: functional.gelu(a) - functional.gelu(b, approximate="tanh"),
    lambda a, b: a.sigmoid() + b.tanh(),
    lambda a, b: a.exp().log1p() - b.erf(),
    lambda a, b: a.expm1() * b.log(),
    lambda a, b: torch.where(a > b, a, 0.1),
    lambda a, b: a.masked_fill(b <= 0.1, -2),
    lambda a, b: (a != b) * a + (b == 0).to(a.dtype),
    lambda a, b: (a.float() * 1.1).to(b.dtype),
    lambda a, b: (a.half() + b.float()).to(a.dtype),
]


def operand(*shape, dtype=torch.float32):
    values = torch.randn(shape) * 3
    values.view(-1)[torch.randperm(values.numel())[:4]] = torch.tensor(random.sample(SPECIALS, 4))
    return values.to(dtype)


def assert_same_bits(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, check_stride=True)
    assert torch.equal(ours.signbit() | ours.isnan(), theirs.signbit() | theirs.isnan())


@pytest.fixture
def calls(tmp_path):
    """How often a run calls each op. It also has `compare` judge the kernels and the rewrites."""

    def count(function, *inputs, flags=(), **buffers):
        files = save_model(tmp_path / "model", Functional(function, **buffers), *inputs)
        assert report("compare", *files, *flags)["rewrites"]["not_judged"] == 0
        rows = report("run", *files, "--profile", *flags)["profile"]["ops"]
        return {row["op"]: row["calls"] for row in rows}

    return count


@pytest.mark.parametrize("seed", range(8))
def test_a_random_chain_gives_the_bits_of_its_parts(tmp_path, seed):
    chance, dtype = random.Random(seed), FLOATS[seed % 4]

    def chains(*inputs):
        results = []
        for steps in (order[start : start + 3] for start in range(0, len(order), 3)):
            values = list(inputs)
            for step, other in steps:
                values.append(step(values[-1], values[other]))
            results.append(values[-1])
        return results

    order = [(step, chance.randint(-3, 2)) for step in chance.sample(STEPS, len(STEPS))]
    wide = operand(9, 300, dtype=dtype)
    inputs = operand(9, 1, dtype=dtype), wide[:, :150], wide[:, 150:]
    exported = torch.export.export(Functional(chains), tuple(x.clone() for x in inputs))
    torch.export.save(exported, tmp_path / "model.pt2")
    for instruction_set in ("baseline", "avx512"):
        rt = runtime_up_to(instruction_set, tmp_path)
        fused, parts = (rt.load(tmp_path / "model.pt2", optimize=on) for on in (True, False))
        for ours, theirs in zip(fused(*inputs), parts(*inputs), strict=True):
            assert_same_bits(torch.from_dlpack(ours), torch.from_dlpack(theirs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_each_16_bit_step_rounds_and_overflows_as_in_pytorch(runtime, tmp_path, dtype):
    def chain(x):
        return (x + 1000) - 1000, x * 3e4 * 1e-4, torch.where(x * 0.1 + 64 > 64, x, -x)

    x = operand(333, dtype=dtype)
    torch.export.save(torch.export.export(Functional(chain), (x,)), tmp_path / "model.pt2")
    for ours, theirs in zip(runtime.load(tmp_path / "model.pt2")(x), chain(x), strict=True):
        assert_same_bits(torch.from_dlpack(ours), theirs)


def test_a_gated_unit_is_one_call(calls):
    def gated(x):
        gate, up = x.chunk(2, -1)
        return functional.silu(gate) * up

    assert calls(gated, operand(5, 64)) == {CHAIN: 1}


def test_a_long_chain_and_one_of_many_inputs_are_cut(calls):
    def long(x):
        for _ in range(25):
            x = (x * 1.1).tanh()
        return x

    assert calls(long, operand(40)) == {CHAIN: 2}
    assert calls(lambda x: sum(x[1:], x[0]), operand(10, 8)) == {CHAIN: 2}


def test_a_value_that_is_read_elsewhere_or_broadcast_is_computed_once(calls):
    x, row = operand(6, 8), operand(8)
    assert calls(lambda x: ((y := x.exp()) * 2 + 1, y), x) == {"aten::exp": 1, CHAIN: 1}
    assert calls(lambda x, row: x * row.exp() + 1, x, row) == {"aten::exp": 1, CHAIN: 1}


def test_no_read_moves_across_a_write(calls):
    def step(x, state):
        before = state.sin()
        state.add_(x)
        return before * 2 + state

    ops = calls(step, torch.randn(9), state=torch.randn(9))
    assert ops == {"aten::sin": 1, "aten::add.Tensor": 1, CHAIN: 1}


def test_a_plugin_keeps_its_op_and_the_rest_is_fused(calls, test_plugins):
    def around(x):
        return (x * 2 + 1).relu() * 3 - 1

    flags = "--load", test_plugins / "scripted.so"
    assert calls(around, torch.randn(9), flags=flags) == {"aten::relu": 1, CHAIN: 2}


@pytest.mark.parametrize("plugin", ["portable", "late"])
def test_no_chain_is_made_for_a_backend_that_lacks_the_op(tmp_path, test_plugins, plugin):
    files = save_model(tmp_path / "model", Functional(lambda x: x * 2 + 1), torch.randn(9))
    on_device = "--load", test_plugins / "late.so", "--device", "ext"
    flags = on_device if plugin == "late" else ("--backends", plugin)
    rows = report("run", *files, "--profile", *flags)["profile"]["ops"]
    assert {(row["op"], row["plugin"]) for row in rows} == {
        ("aten::mul.Tensor", plugin),
        ("aten::add.Tensor", plugin),
    }


def test_a_chain_takes_any_size(runtime, tmp_path):
    def chain(x, y):
        return (x * y).sigmoid() + x * x.shape[0]

    rows = {0: torch.export.Dim("rows")}
    example = torch.randn(3, 5), torch.randn(3, 1)
    exported = torch.export.export(Functional(chain), example, dynamic_shapes=((rows, rows),))
    torch.export.save(exported, tmp_path / "model.pt2")
    program = runtime.load(tmp_path / "model.pt2")
    for count in (0, 1, 40, 40, 20_000):
        inputs = torch.randn(5, count).t(), torch.randn(count, 1)
        torch.testing.assert_close(torch.from_dlpack(program(*inputs)[0]), chain(*inputs))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("t0 = add(x0 x1)", "expected ',' and another operand at position 12"),
        ("t0 = plus(x0, x1)", "t0 calls 'plus'"),
        ("t0 = add(x0, x1)", "t0 mixes float32 and float16"),
        ("t0 = neg(x0)", "does not use x1"),
        ("; ".join(f"t{i} = neg(x0)" for i in range(33)), "at most 32 steps"),
    ],
)
def test_a_wrong_expression_is_told_why(runtime, expression, cause):
    with pytest.raises(opmux.InvalidArgumentError, match=cause):
        runtime.call(CHAIN, [torch.ones(2), torch.ones(2).half()], expression)
