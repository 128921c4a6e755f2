"""The tuned kernels for int8 and uint8 images at large and odd sizes, against exact arithmetic."""

import itertools
import os
import subprocess
import sys
from math import inf, nan
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from quantized_values import (
    ACTIVATIONS,
    BYTES,
    FLOATS,
    ROUNDING,
    integers,
    random_output,
    random_zero_point,
)
from random_tensors import Draw
from simd_runtimes import own_result

import opmux

CONVOLUTION = "opmux::quantized_convolution"
CLAMPS = ("none", "relu", "relu6")
HAS_VNNI = "avx512_vnni" in Path("/proc/cpuinfo").read_text()
# Each has choices of groups, inputs and outputs in a group, kernel sizes, and image sizes.
KINDS = {
    "pointwise": ([1], [1, 7, 16, 24, 61, 130], [3, 16, 24, 40, 65, 96, 150], [1], [1, 7, 13, 29]),
    "window": ([1], [4, 8, 19, 64], [5, 17, 33, 64, 80], [1, 2, 3, 3, 5], [5, 7, 12, 19]),
    "stem": ([1], [1, 3], [16, 32, 64], [3, 7], [23, 40]),
    "many channels": ([1], [257, 512], [200, 513], [1, 1, 3], [1, 3, 5]),
    "grouped": ([2, 6, 7, 32], [1, 2, 4, 9], [1, 2, 4, 18], [1, 3], [6, 11]),
    "depthwise": ([5, 16, 19, 32, 72, 144, 531], [1], [1], [3, 3, 3, 1, 5, 7], [1, 4, 7, 15, 31]),
}


@pytest.fixture(scope="module")
def onednn():
    if not HAS_VNNI:
        pytest.skip("needs a processor with AVX-512 VNNI")
    return opmux.Runtime(backends=["onednn", "portable"], threads=3)


def result_of(rt, op, *args, **options):
    plugin = rt.explain(op, args[0].dtype)["chosen"]
    assert plugin in ("simd", "onednn")
    return torch.from_dlpack(own_result(rt, op, *args, plugin=plugin, **options))


def convolved(image, weight, *geometry):
    """Exact, since every sum is an integer below 2^53."""
    convolve = (F.conv1d, F.conv2d, F.conv3d)[image.dim() - 3]
    return convolve(image.double(), weight.double(), None, *geometry)


def random_operands(draw, kind):
    """An image, a weight, and the stride, padding, dilation and groups."""
    groups, inputs, outputs = map(draw.choice, KINDS[kind][:3])
    kernels, sizes = KINDS[kind][3:]
    rank = draw.choice([1, 2, 2, 2, 2, 2, 3])
    kernel = [draw.choice(kernels)] * rank
    if rank == 3 or draw.random() < 0.2:
        kernel[0] = draw.randint(1, 2)
    dilation = [draw.choice([1, 1, 1, 2]) for _ in kernel]
    padding = [draw.choice([0, size // 2, size // 2, size // 2, size]) for size in kernel]
    stride = draw.choice([[1] * rank, [1] * rank, [2] * rank, [draw.randint(1, 3) for _ in kernel]])
    extents = {1: [9 * draw.choice(sizes)], 2: [], 3: [2]}[rank]
    extents += [draw.choice(sizes) for _ in range(2 * (rank > 1))]
    for dim, size in enumerate(kernel):
        extents[dim] = max(extents[dim], (size - 1) * dilation[dim] + 1 - 2 * padding[dim])
    shape = (draw.choice([1, 1, 2]), groups * inputs, *extents)
    image = integers(draw, shape, draw.choice(BYTES))
    if draw.random() < 0.7:
        image = image.movedim(1, -1).contiguous().movedim(-1, 1)
    weight = integers(draw, (groups * outputs, inputs, *kernel), torch.int8)
    return image, weight, (stride, padding, dilation, groups)


def onednn_declines(image, weight, geometry):
    """Filters read a single channel but are not depthwise, or a window may hold only padding."""
    _, padding, dilation, groups = geometry
    dims = zip(image.shape[2:], weight.shape[2:], padding, dilation, strict=True)
    return (weight.shape[1] == 1 and not len(weight) == groups > 1) or any(
        pad > (kernel - 1) * gap or (pad > 0 and gap > size) for size, kernel, pad, gap in dims
    )


def random_residual(draw, shape):
    """The options, and the real values that they add."""
    if draw.random() < 0.6:
        return {}, torch.zeros(1)
    dtype = draw.choice(FLOATS + BYTES + BYTES)
    if dtype in FLOATS:
        residual = draw.tensor(shape, dtype, -3, 3)
        return {"residual": residual}, residual.double()
    residual, zero_point = integers(draw, shape, dtype), random_zero_point(draw, dtype)
    options = {"residual": residual, "residual_scale": 0.023, "residual_zero_point": zero_point}
    return options, (residual.double() - zero_point) * 0.023


def check_random_convolution(rt, draw, operands, activations, has_weight_zero_points):
    image, weight, geometry = operands
    per_channel = (-1, *[1] * (image.dim() - 2))
    zero_point = random_zero_point(draw, image.dtype)
    shape = draw.choice([(1,), weight.shape[:1], weight.shape[:1]])
    weight_scale = draw.tensor(shape, draw.choice((torch.float32, *FLOATS)), 0.002, 0.02)
    weight_zero_point = draw.choice([None, torch.zeros(shape, dtype=torch.int8)])
    steps = weight.long()
    if has_weight_zero_points and draw.random() < 0.2:
        weight_zero_point = integers(draw, shape, torch.int8)
        steps = steps - weight_zero_point.reshape(*per_channel, 1)
    scale = torch.tensor([0.03 * weight[0].numel() ** -0.5])
    bias = draw.choice([None, draw.tensor(weight.shape[:1], torch.float32, -2, 2)])

    sums = convolved(image.long() - zero_point, steps, *geometry)
    residual, added = random_residual(draw, sums.shape)
    terms = [sums * scale * weight_scale.double().reshape(per_channel), added]
    terms += [] if bias is None else [bias.reshape(per_channel)]
    activation = draw.choice(activations)
    # The sum is exact, so only the few operations after it round.
    bound = 16 * ROUNDING * sum(map(torch.abs, terms))
    options, low, high = random_output(draw, ACTIVATIONS[activation](sum(terms)), bound)
    inputs = image, scale, torch.tensor([zero_point], dtype=torch.int32)
    weights = draw.choice([weight, rt.constant(weight)]), weight_scale, weight_zero_point, bias
    for _ in range(2):  # the second call reads what the first one packed
        args = *inputs, *weights, *geometry
        result = result_of(rt, CONVOLUTION, *args, **residual, activation=activation, **options)
        assert ((low <= result) & (result <= high)).all(), (image.shape, weight.shape, geometry)


@pytest.mark.parametrize("kind", KINDS)
def test_convolutions(simd, kind):
    draw = Draw(kind)
    for _ in range(30):
        activations = [*CLAMPS, *CLAMPS, *ACTIVATIONS]
        check_random_convolution(simd, draw, random_operands(draw, kind), activations, True)


@pytest.mark.parametrize("kind", KINDS)
def test_convolutions_on_onednn(onednn, kind):
    draw = Draw(kind)
    drawn = (random_operands(draw, kind) for _ in itertools.count())
    for operands in itertools.islice((each for each in drawn if not onednn_declines(*each)), 20):
        check_random_convolution(onednn, draw, operands, CLAMPS, False)


@pytest.mark.parametrize(
    ("image_shape", "weight_shape", "geometry"),
    [
        ((2, 1, 1, 7, 2), (1, 1, 3, 3, 3), ([1, 1, 1], [2, 2, 1], [1, 4, 1], 1)),
        ((1, 2, 5, 1), (36, 1, 3, 3), ([1, 1], [1, 1], [1, 1], 2)),
        ((1, 512, 5, 1), (200, 512, 1, 1), ([1, 3], [0, 1], [1, 2], 1)),
        ((1, 70, 1, 5, 1), (18, 70, 1, 2, 2), ([1, 1, 2], [0, 1, 1], [1, 2, 2], 1)),
    ],
)
@pytest.mark.parametrize("dtype", BYTES)
def test_what_onednn_gets_wrong_is_kept_from_it(onednn, dtype, image_shape, weight_shape, geometry):
    draw, one = Draw(6), torch.ones(1)
    image, weight = draw.tensor(image_shape, dtype), draw.tensor(weight_shape, torch.int8)
    args = image, one, torch.tensor([7]), weight, one, None, None, *geometry
    result = torch.from_dlpack(onednn.call(CONVOLUTION, *args, out_dtype=torch.float32))
    assert torch.equal(result, convolved(image.long() - 7, weight, *geometry).float())


def check_one_weight_serves_all_inputs(rt, groups):
    draw = Draw(1)
    weight = integers(draw, (48, 48 // groups, 3, 3), torch.int8)
    constant, one = rt.constant(weight), torch.ones(1)
    geometry = [1, 1], [1, 1], [1, 1], groups
    for side, dtype, zero_point in [
        (9, torch.uint8, 0),
        (9, torch.int8, 0),
        (9, torch.uint8, 7),
        (30, torch.int8, -128),
        (2, torch.uint8, 255),
    ]:
        image = integers(draw, (1, 48, side, side), dtype)
        args = image, one, torch.tensor([zero_point]), constant, one, None, None, *geometry
        result = result_of(rt, CONVOLUTION, *args, out_dtype=torch.float32)
        assert torch.equal(result, convolved(image.long() - zero_point, weight, *geometry).float())


@pytest.mark.parametrize("groups", [1, 48])
def test_one_packed_weight_serves_every_size_dtype_and_zero_point(simd, groups):
    check_one_weight_serves_all_inputs(simd, groups)


@pytest.mark.parametrize("groups", [1, 48])
def test_onednn_tells_its_packed_weights_apart(onednn, groups):
    check_one_weight_serves_all_inputs(onednn, groups)


def pointwise(image, weight, zero_point=0, bias=None, padding=0):
    """The arguments of a 1-D convolution whose scales are 1."""
    one = torch.ones(1)
    return image, one, torch.tensor([zero_point]), weight, one, None, bias, [1], [padding], [1], 1


def check_ties_and_special_biases(rt):
    image = torch.arange(-9, 9, dtype=torch.int8).expand(1, 2, -1)
    weight = torch.tensor([[1], [0]], dtype=torch.int8).expand(32, 2, 1)
    options = {"output_scale": 2.0, "output_zero_point": 3}
    expected = ((image[:, :1] / 2).round() + 3).expand(1, 32, -1).to(torch.int8)
    assert torch.equal(result_of(rt, CONVOLUTION, *pointwise(image, weight), **options), expected)
    bias = torch.tensor([nan, inf, -inf, 1e30] + [0] * 28)
    result = result_of(rt, CONVOLUTION, *pointwise(image, weight, bias=bias), **options)
    assert result[0, :4].tolist() == [[value] * 18 for value in (0, 127, -128, 127)]
    assert torch.equal(result[0, 4:], expected[0, 4:])


def test_ties_go_to_even_before_the_zero_point_and_nan_gives_0(simd):
    check_ties_and_special_biases(simd)


def test_onednn_rounds_likewise(onednn):
    check_ties_and_special_biases(onednn)


def check_large_sums_that_cancel(rt):
    """Before the zero point is taken out, they are odd and past 2^24."""
    for dtype, side in itertools.product(BYTES, (1, 3)):
        highest = torch.iinfo(dtype).max
        image = torch.full((1, 1537, 7), highest, dtype=dtype)
        image[0, 0] -= 1
        weight = torch.full((20, 1537, side), 127, dtype=torch.int8)
        args = pointwise(image, weight, highest, padding=side // 2)
        exact = convolved(image.long() - highest, weight, 1, side // 2)
        assert torch.equal(
            result_of(rt, CONVOLUTION, *args, out_dtype=torch.float32), exact.float()
        )


def test_sums_stay_integers_until_the_zero_point_is_out(simd):
    check_large_sums_that_cancel(simd)


def test_so_do_onednns(onednn):
    check_large_sums_that_cancel(onednn)


def test_what_bytes_and_int32_cannot_hold_is_still_right(runtime):
    for depth, zero_point, padding in [(70_000, 0, 0), (5, -256, 0), (5, -256, 1), (5, 256, 1)]:
        image = torch.full((1, depth, 2), 255, dtype=torch.uint8)
        weight = torch.full((17, depth, 1), -128, dtype=torch.int8)
        args = pointwise(image, weight, zero_point, padding=padding)
        result = torch.from_dlpack(runtime.call(CONVOLUTION, *args, out_dtype=torch.float32))
        exact = convolved(image.long() - zero_point, weight, 1, padding)
        torch.testing.assert_close(result.double(), exact, rtol=1e-3, atol=0)


@pytest.mark.parametrize("dtype", BYTES)
def test_onednn_products(onednn, dtype):
    draw = Draw(2)
    for _ in range(20):
        rows, depth, columns = (
            draw.choice([1, 3, 70]),
            draw.choice([1, 67, 4099]),
            draw.randint(1, 99),
        )
        x = integers(draw, (rows, depth), dtype)
        weight = integers(draw, (columns, depth), torch.int8)
        # These sums are odd, and some are past 2^24, which a detour through float32 would spoil.
        x[0], weight[0] = 127, 127
        b = draw.choice([weight.T, onednn.constant(weight.T)])
        exact = x.double() @ weight.double().T
        assert torch.equal(result_of(onednn, "aten::_int_mm", x, b).double(), exact)

        shape = (draw.choice([1, rows]), 1)
        scale = draw.tensor(shape, torch.float32, 0.001, 0.01)
        zero_point = integers(draw, shape, torch.int32, -256, 256)
        weight_scale = draw.tensor((draw.choice([1, columns]), 1), draw.choice(FLOATS), 0.002, 0.02)
        product = (x.double() - zero_point) @ weight.double().T * scale * weight_scale.T
        residual, added = random_residual(draw, product.shape)
        bound = 16 * ROUNDING * (product.abs() + added.abs())
        options, low, high = random_output(draw, product + added, bound)
        args = x, scale, zero_point, draw.choice([weight, onednn.constant(weight)]), weight_scale
        result = result_of(onednn, "opmux::quantized_linear", *args, None, **residual, **options)
        assert ((low <= result) & (result <= high)).all(), (rows, depth, columns)


EXTREME_SUMS = """
import numpy as np, opmux
rt = opmux.Runtime(backends=["onednn", "portable"])
one, weight = np.ones(1, np.float32), np.full((32, 64), 127, np.int8)
for x in np.full((32, 64), 255, np.uint8), np.full((32, 64), 127, np.int8):
    args = x.T[None], one, None, weight[..., None], one, None, None, [1], [0], [1], 1
    sums = rt.call("opmux::quantized_convolution", *args, out_dtype="float32")
    for result in sums, rt.call("aten::_int_mm", x, weight.T):
        assert (result.numpy() == 64 * 127 * int(x[0, 0])).all()
print("onednn" in rt.ops("aten::_int_mm.default")[0]["plugins"])
"""


@pytest.mark.parametrize("limit", ["AVX2", "AVX512_CORE", "AVX2_VNNI"])
def test_onednn_takes_no_bytes_where_it_would_saturate(limit):
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": limit}
    takes = subprocess.check_output([sys.executable, "-c", EXTREME_SUMS], env=environment)
    assert takes.strip() == b"False" or limit == "AVX2_VNNI"


def random_image(draw):
    sizes = [draw.choice([1, 3, 16, 37, 64, 200]), *(draw.choice([3, 7, 20, 33]) for _ in "hw")]
    image = integers(draw, (draw.randint(1, 2), *sizes), draw.choice(BYTES))
    return image.contiguous(memory_format=torch.channels_last) if draw.random() < 0.5 else image


def random_windows(draw):
    kernel = [draw.randint(1, 3), draw.randint(1, 3)]
    return kernel, [draw.randint(1, 3) for _ in kernel], [draw.randint(0, k // 2) for k in kernel]


def test_sums(simd):
    draw = Draw(3)
    for _ in range(40):
        image = random_image(draw)
        args, terms = [], []
        for values in (image, integers(draw, image.shape, image.dtype)):
            args += [values, draw.uniform(0.01, 0.05), random_zero_point(draw, image.dtype)]
            terms.append((values.double() - args[-1]) * args[-2])
        activation = draw.choice([*CLAMPS, *ACTIVATIONS])
        bound = 16 * ROUNDING * sum(map(torch.abs, terms))
        options, low, high = random_output(draw, ACTIVATIONS[activation](sum(terms)), bound)
        result = result_of(simd, "opmux::quantized_add", *args, activation, **options)
        assert ((low <= result) & (result <= high)).all(), image.shape


@pytest.mark.parametrize("other_scale", [0, 0.03])
def test_a_sum_on_a_step_rounds_as_float32_does(simd, other_scale):
    a, b = torch.cartesian_prod(*[torch.arange(256, dtype=torch.uint8)] * 2).T.contiguous()
    sums = (a.float() - 7) * 0.03 + (b.float() - 200) * other_scale
    expected = ((sums * (1 / 0.06)).round() + 99).clamp(0, 255).to(torch.uint8)
    args = a, 0.03, 7, b, other_scale, 200, "none", None, 0.06, 99
    assert torch.equal(result_of(simd, "opmux::quantized_add", *args), expected)


def test_average_pooling(simd):
    draw = Draw(4)
    for _ in range(40):
        image = random_image(draw)
        zero_point = random_zero_point(draw, image.dtype)
        windows = random_windows(draw) if draw.random() < 0.7 else ([], [], [0, 0])
        flags = draw.random() < 0.5, draw.random() < 0.5
        kernel = windows[0] or image.shape[2:]
        steps = F.avg_pool2d(
            image.double() - zero_point, kernel, windows[1] or kernel, windows[2], *flags
        )
        options, low, high = random_output(draw, steps * 0.03, 8 * ROUNDING * 0.03 * steps.abs())
        args = image, 0.03, zero_point, *windows, *flags
        result = result_of(simd, "opmux::quantized_avg_pool2d", *args, **options)
        assert ((low <= result) & (result <= high)).all(), (image.shape, windows, flags)


def test_max_pooling(simd):
    draw = Draw(5)
    for _ in range(40):
        image = random_image(draw)
        dilation = [draw.randint(1, 2 if size > 5 else 1) for size in image.shape[2:]]
        args = *random_windows(draw), dilation, draw.random() < 0.5
        expected = F.max_pool2d(image.float(), *args).to(image.dtype)
        assert torch.equal(result_of(simd, "aten::max_pool2d", image, *args), expected)
