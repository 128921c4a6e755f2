"""The layers of mobile networks against PyTorch, at sizes that span tiles, rings and threads."""

import random

import pytest
import torch
from torch.nn import functional

import opmux

ACTIVATIONS = {
    "none": lambda x: x,
    "relu6": functional.relu6,
    "silu": functional.silu,
    "hardswish": functional.hardswish,
}


@pytest.fixture(scope="module", params=[1, 5])
def simd(request):
    return opmux.Runtime(backends=["simd"], threads=request.param)


def images(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def filters(*shape):
    weight = torch.randn(shape)
    return weight * weight[0].numel() ** -0.5, torch.randn(shape[0])


def convolved(x, weight, bias, *args):
    return functional.conv2d(x.double(), weight.double(), bias.double(), *args)


def check(result, expected):
    torch.testing.assert_close(torch.from_dlpack(result).double(), expected, rtol=1e-5, atol=1e-5)


def test_one_strided_constant_serves_convolutions_with_different_groups(simd):
    weight, bias = filters(16, 1, 4, 3)
    weight = weight.transpose(2, 3)
    constant = simd.constant(weight)
    for groups in (16, 2, 16):
        x = images(1, groups, 8, 9)
        geometry = [1, 1], [0, 0], [1, 1], False, [0, 0], groups
        result = simd.call("aten::convolution", x, constant, bias, *geometry)
        check(result, convolved(x, weight, bias, 1, 0, 1, groups))


def test_depthwise_blocks(simd):
    draw = random.Random(simd.threads)
    for _ in range(20):
        height, width, channels = draw.choice(
            [(7, 7, 530), (14, 13, 200), (31, 40, 72), (23, 210, 100), (60, 9, 17)]
        )
        taken = draw.choice([3, 20])
        x = images(draw.choice([1, 2]), taken, height, width)
        first, second = draw.choices(list(ACTIVATIONS), k=2)
        expand, expand_bias = filters(channels, taken, 1, 1)
        weight, bias = filters(channels, 1, *draw.choices([3, 3, 5, 7], k=2))
        stride, pad = draw.choices([1, 2], k=2), draw.choices([0, 1, 2, 3, 8], k=4)
        expanded = functional.pad(ACTIVATIONS[first](convolved(x, expand, expand_bias)), pad)
        expected = ACTIVATIONS[second](convolved(expanded, weight, bias, stride, 0, 1, channels))
        expansion = draw.choice([expand, simd.constant(expand)]), expand_bias, first
        args = x, simd.constant(weight), bias, stride, pad, second, *expansion
        check(simd.call("opmux::depthwise_block", *args), expected)


def test_first_layers(simd):
    draw = random.Random(simd.threads)
    for _ in range(30):
        channels = draw.randint(1, 4)
        x = images(draw.choice([1, 3]), channels, draw.randint(13, 20), draw.randint(40, 90))
        weight, bias = filters(draw.choice([8, 32, 45]), channels, *draw.choices([3, 4, 7], k=2))
        window = draw.choices([1, 2], k=2), draw.choices([0, 1, 9], k=2), [draw.randint(1, 2), 1], 1
        expected = convolved(x, weight, bias, *window)
        residual = images(*expected.shape)
        args = x, simd.constant(weight), bias, *window, residual, "relu6"
        check(simd.call("opmux::fused_convolution", *args), functional.relu6(expected + residual))
