"""simd's quantised products at large and odd sizes, against exact arithmetic."""

import subprocess
import sys

import pytest
import torch
from quantized_values import ACTIVATIONS, BYTES, FLOATS, ROUNDING, integers
from random_tensors import Draw
from simd_runtimes import own_result

ROWS = (1, 1, 2, 3, 4, 5, 7, 11, 16, 17, 29, 53, 130)
COLUMNS = (1, 15, 17, 64, 65, 130, 333)
GROUPS = ((1, 1), (1, 37), (1, 576), (1, 1031), (18, 32), (5, 64), (3, 128), (9, 7), (34, 20))


def linear(rt, *args, **options):
    return torch.from_dlpack(own_result(rt, "opmux::quantized_linear", *args, **options))


def in_four_bits(weight):
    stored = (weight + 8).to(torch.uint8)
    return stored[:, 0::2] | stored[:, 1::2] << 4


def random_weight(draw, columns, groups, size, kinds):
    """The weight's arguments, and its real values."""
    kind, shape = draw.choice(kinds), (columns, groups * size)
    scale_shape = (draw.choice([1, columns, columns]), groups)
    scale = draw.tensor(scale_shape, draw.choice(FLOATS), 0.002, 0.02)
    zero_point = None
    if kind in ("int8", "int4"):
        weight = values = integers(draw, shape, torch.int8, *((-8, 7) if kind == "int4" else ()))
        if kind == "int4" and shape[1] % 2 == 0 and draw.random() < 0.5:
            weight = draw.relaid(in_four_bits(values))
        if draw.random() < 0.5:
            zero_point = integers(draw, scale_shape, torch.int8, *draw.choice([(), (0, 0)]))
    else:
        weight = values = draw.tensor(shape, torch.uint8, 0, 255).view(kind)
        weight.view(torch.uint8)[~values.float().isfinite()] = 0
    steps = values.double().reshape(columns, groups, size)
    if zero_point is not None:
        steps = steps - zero_point[..., None]
    return [weight, scale, zero_point], (steps * scale.double()[..., None]).reshape(shape)


def random_input(draw, shape, dtype):
    """The input's arguments, and its real values."""
    if dtype in FLOATS:
        values = draw.tensor(shape, dtype, -1, 1)
        return [values, None, None], values.double()
    values = integers(draw, shape, dtype)
    scale = draw.tensor((draw.choice([1, shape[0]]), 1), torch.float32, 0.001, 0.01)
    zero_point = integers(draw, (draw.choice([1, shape[0]]), 1), torch.int32, -256, 256)
    if draw.random() < 0.2:
        return [values, scale, None], values * scale.double()
    return [values, scale, zero_point], (values.double() - zero_point) * scale


def random_epilogue(draw, shape):
    """The options, and the real values that they add."""
    options = {"activation": draw.choice(["none", *ACTIVATIONS])}
    terms = [torch.zeros(shape, dtype=torch.float64)]
    if draw.random() < 0.6:
        options["bias"] = draw.tensor(shape[1:], torch.float32, -2, 2)
        terms.append(options["bias"].double())
    if draw.random() < 0.5:
        residual = options["residual"] = draw.tensor(shape, draw.choice(FLOATS + BYTES), -100, 100)
        options |= {"residual_scale": 2.0**-6, "residual_zero_point": 5}
        is_float = residual.dtype in FLOATS
        terms.append(residual.double() if is_float else (residual.double() - 5) * 2.0**-6)
    return options, terms


def check_random_layer(rt, draw, dtypes, kinds):
    rows, columns, (groups, size) = draw.choice(ROWS), draw.choice(COLUMNS), draw.choice(GROUPS)
    dtype = draw.choice(dtypes)
    inputs, x = random_input(draw, (rows, groups * size), dtype)
    weights, w = random_weight(draw, columns, groups, size, kinds)
    options, terms = random_epilogue(draw, (rows, columns))
    if draw.random() < 0.5:
        weights = [None if tensor is None else rt.constant(tensor) for tensor in weights]
    expected = ACTIVATIONS[options["activation"]](x @ w.T + sum(terms))
    # Integers round once for each group, and floats for each product. No activation has a slope
    # above 1.2.
    roundings = 16 + (groups if dtype in BYTES else groups * size)
    bound = 1.2 * roundings * ROUNDING * (x.abs() @ w.abs().T + sum(map(torch.abs, terms)))

    out_dtype = options["out_dtype"] = draw.choice((torch.float32, *FLOATS, *BYTES))
    if out_dtype in BYTES:
        scale, ends = 0.37, sorted(draw.sample(range(128), 2))
        options |= {"output_scale": scale, "output_zero_point": 40, "output_range": ends}
        low, high = (((expected + e) / scale).round().add(40).clamp(*ends) for e in (-bound, bound))
    else:
        low, high = ((expected + e).to(out_dtype) for e in (-bound, bound))
    for _ in range(2):  # the second call reads what the first one packed
        result = linear(rt, *inputs, *weights, **options)
        assert ((low <= result) & (result <= high)).all(), (rows, columns, groups, size, dtype)


@pytest.mark.parametrize("seed", range(4))
def test_integer_inputs(simd, seed):
    draw = Draw(seed)
    for _ in range(30):
        check_random_layer(simd, draw, BYTES, ["int8", "int4"])


@pytest.mark.parametrize("seed", range(4))
def test_float_inputs(simd, seed):
    draw = Draw(seed)
    kinds = ["int8", "int8", "int4", "int4", torch.float8_e4m3fn, torch.float8_e5m2]
    for _ in range(30):
        check_random_layer(simd, draw, FLOATS, kinds)


@pytest.mark.parametrize("ends", [(-128, 127), (-8, 7)])
@pytest.mark.parametrize("dtype", BYTES)
def test_a_sum_is_exact_until_it_becomes_a_float(simd, dtype, ends):
    draw = Draw(5)
    for rows in (1, 3, 23):
        x = integers(draw, (rows, 4099), dtype)
        weight = integers(draw, (67, 4099), torch.int8, *ends)
        x_zero = integers(draw, (rows, 1), torch.int32, -256, 256)
        w_zero = integers(draw, (67, 1), torch.int8)
        args = (x, torch.ones(1), x_zero, weight, torch.ones(67, 1), w_zero)
        exact = (x.long() - x_zero).numpy() @ (weight.long() - w_zero).numpy().T
        result = linear(simd, *args, out_dtype=torch.float32)
        assert torch.equal(result, torch.from_numpy(exact).float())


@pytest.mark.parametrize("group", [32, 96])
@pytest.mark.parametrize("rows", [1, 3, 11])
def test_the_extreme_products_of_four_bits_do_not_saturate(simd, rows, group):
    x = torch.tensor([255, 0], dtype=torch.uint8).repeat_interleave(group).repeat(rows, 2)
    weight = torch.tensor([[7], [-8]], dtype=torch.int8).repeat(9, 4 * group)
    for zero_point in (-2, 0, 255, 257):
        zero_points = torch.tensor([zero_point], dtype=torch.int32)
        args = (x, torch.ones(1), zero_points, weight, torch.ones(18, 4), None)
        exact = (x.float() - zero_point) @ weight.float().T
        assert torch.equal(linear(simd, *args, out_dtype=torch.float32), exact)


@pytest.mark.parametrize("group", [32, 128])
@pytest.mark.parametrize("dtype", BYTES)
def test_a_row_gets_the_same_bits_alone_as_among_many(simd, dtype, group):
    draw, ends = Draw(8), torch.iinfo(dtype)
    x, scale = integers(draw, (54, 384), dtype), torch.ones(1)
    zero_points = integers(draw, (54, 1), torch.int32, ends.min, ends.max)
    weight = integers(draw, (333, 384), torch.int8, -8, 7)
    layer = (weight, draw.tensor((333, 384 // group), torch.bfloat16, 0.002, 0.02), None)
    together = linear(simd, x, scale, zero_points, *layer, out_dtype=torch.float32)
    for row in (0, 1, 2, 3, 29, 53):
        alone = linear(simd, x[row], scale, zero_points[row], *layer, out_dtype=torch.float32)
        assert torch.equal(alone, together[row])


@pytest.mark.parametrize("dtype", BYTES)
def test_int_mm(simd, dtype):
    draw = Draw(6)
    for _ in range(25):
        rows, depth, columns = draw.choice(ROWS), draw.choice([1, 7, 64, 517]), draw.choice(COLUMNS)
        a = integers(draw, (rows, depth), dtype)
        b = integers(draw, (depth, columns), torch.int8, *draw.choice([(), (), (-8, 7)]))
        exact = a.long().numpy() @ b.long().numpy()
        assert (own_result(simd, "aten::_int_mm", a, b).numpy() == exact).all()


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e5m2])
def test_a_sum_that_is_finite_only_once_it_is_scaled(simd, dtype, rows):
    x = torch.ones(rows, 37)
    x[-1, 20:] = -(2.0**120)
    weight, scale = torch.full((3, 37), 96).to(dtype), torch.full((1, 1), 2.0**-10)
    expected = x @ (weight.float() * scale).T
    assert expected.isfinite().all()
    torch.testing.assert_close(linear(simd, x, None, None, weight, scale, None), expected)


def test_a_sum_beyond_int32(simd):
    depth = 70_000
    x = torch.full((1, depth), 255, dtype=torch.uint8)
    weight = torch.full((2, depth), -128, dtype=torch.int8)
    exact = 255 * -128 * depth
    assert own_result(simd, "aten::_int_mm", x, weight.T).tolist() == [[exact + 2**32] * 2]
    args = (x, torch.ones(1), None, weight, torch.ones(1, 1), None)
    result = simd.call("opmux::quantized_linear", *args, out_dtype=torch.float32)
    assert result.tolist() == [[pytest.approx(exact, rel=1e-3)] * 2]


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
def test_a_large_weight_of_which_only_a_part_fits_four_bits(simd, dtype, rows):
    draw = Draw(7)
    weight = draw.tensor((2200, 4000), torch.int8, -8, 7).contiguous()
    weight[1500, 3999] = 8
    x = draw.tensor((rows, 4000), torch.int8, -100, 100).to(dtype)
    scale = torch.ones(1) if dtype in BYTES else None
    args = (x, scale, None, simd.constant(weight), torch.ones(1, 1), None)
    # These sums stay below 2^24, so that float32 is exact too.
    assert torch.equal(linear(simd, *args, out_dtype=torch.float32), x.float() @ weight.float().T)


def growth_in_memory(script):
    """What a fresh process prints. The script may use `rt`, and `resident()` in bytes."""
    start = """
import re, numpy as np, opmux
def resident():
    return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
rt = opmux.Runtime(backends=["simd", "portable"], threads=1)
"""
    return int(subprocess.check_output([sys.executable, "-c", start + script]))


def test_a_weight_gives_its_memory_back_while_its_neighbours_live():
    script = """
x, scale = np.ones((1, 1024), np.float32), np.ones((1, 1), np.float32)
arrays = [np.full((1024, 1024), 10 + i, np.int8) for i in range(20)]
weights = [rt.constant(array) for array in arrays]
def check(i):
    y = rt.call("opmux::quantized_linear", x, None, None, weights[i], scale, None)
    assert (y.numpy() == 1024 * (10 + i)).all()
for i in range(20):
    check(i)
before = resident()
weights[1:19] = [None] * 18
print(resident() - before)
check(0), check(19)
"""
    assert growth_in_memory(script) < -(16 << 20)


def test_int4_that_arrives_as_int8_is_held_in_four_bits():
    script = """
weight = rt.constant(np.full((8192, 4096), -8, np.int8))
scale = rt.constant(np.ones((8192, 128), np.float16))
before = resident()
for rows in (1, 5):
    x = np.ones((rows, 4096), np.float32)
    rt.call("opmux::quantized_linear", x, None, None, weight, scale, None)
print(resident() - before)
"""
    held = growth_in_memory(script)
    packed = 8192 * (4096 // 2 + 128 * 2)
    assert 0.9 * packed < held < 1.2 * packed
