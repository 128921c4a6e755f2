"""Products large enough for a processor's bfloat16 instructions, which take subnormals as 0."""

from math import inf
from pathlib import Path

import pytest
import torch

import opmux

DEPTH = 129
HAS_INSTRUCTIONS = "avx512_bf16" in Path("/proc/cpuinfo").read_text()

# The last element of each operand, the bias, and the last result. All other elements are 0.
CASES = {
    "ordinary numbers": (1.5, -4, 0.25, -5.75),
    "a subnormal on the left": (2.0**-130, 2.0**100, 0, 2.0**-30),
    "a subnormal on the right": (2.0**100, 2.0**-130, 0, 2.0**-30),
    "a subnormal product": (2.0**-70, 2.0**-60, 0, 2.0**-130),
    "a subnormal bias": (0, 1, 2.0**-130, 2.0**-130),
    "a subnormal sum": (2.0**-63, 1.25 * 2.0**-63, -(2.0**-126), 2.0**-128),
    "an infinity at an odd depth": (inf, 2, 0, inf),
}


def ending_in(value, *shape):
    tensor = torch.zeros(shape, dtype=torch.bfloat16)
    tensor.view(-1)[-1] = value
    return tensor


def last_of(result):
    return torch.from_dlpack(result).flatten()[-1].item()


def product(rt, left, right, bias):
    return rt.call("aten::addmm", bias, left(128, DEPTH), right(DEPTH, 128))


def large_product(rt, left, right, bias):
    return rt.call("aten::addmm", bias, left(128, 5 * DEPTH), right(5 * DEPTH, 128))


def convolution(rt, left, right, bias):
    image = left(1, 12, 12, DEPTH).permute(0, 3, 1, 2)
    rest = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
    return rt.call("aten::convolution", image, right(128, DEPTH, 1, 1), bias, *rest)


def run(rt, op, case, mark):
    left, right, bias, _ = CASES[case]
    return op(
        rt,
        lambda *shape: ending_in(left, *shape),
        lambda *shape: mark(ending_in(right, *shape)),
        ending_in(bias, 128),
    )


needs_instructions = pytest.mark.skipif(not HAS_INSTRUCTIONS, reason="needs AVX-512 BF16")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("op", [product, large_product, convolution])
@pytest.mark.parametrize("plugin", [pytest.param("onednn", marks=needs_instructions), "simd"])
def test_no_small_or_infinite_value_is_lost(plugin, op, case):
    rt = opmux.Runtime(backends=[plugin])
    for mark in (lambda weight: weight, rt.constant):
        assert last_of(run(rt, op, case, mark)) == CASES[case][-1]


@pytest.mark.parametrize("op", [product, convolution])
def test_simd_declines_only_where_the_processor_has_the_instructions(op):
    rt = opmux.Runtime()
    run(rt, op, "ordinary numbers", rt.constant)
    assert [entry["plugin"] for entry in rt.fallbacks()] == (["simd"] if HAS_INSTRUCTIONS else [])


@pytest.mark.parametrize("rows", [13, 40, 601])
@pytest.mark.parametrize(("depth", "columns"), [(1, 64), (33, 65), (321, 200), (1031, 79)])
def test_a_constant_weight_of_any_size_gives_exact_sums(rows, depth, columns):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (
        torch.randint(-2, 3, shape, generator=generator).bfloat16()
        for shape in [(rows, depth), (columns, depth), (columns,)]
    )
    # Only this number's block of the weight must be widened.
    weight[0, 0], x[:, 0] = 2.0**-100, 0
    rt = opmux.Runtime(backends=["simd"])
    ours = torch.from_dlpack(rt.call("aten::linear", x, rt.constant(weight), bias))
    assert torch.equal(ours, (x.float() @ weight.float().T + bias).bfloat16())
