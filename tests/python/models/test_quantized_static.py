"""PT2E's static int8: the values between layers stay in 8 bits, and only where that is exact."""

import zipfile

import pytest
import torch
from exported import Functional
from model_checks import assert_matches, eager, save
from quantized_models import (
    CONVOLUTION,
    DEQUANTIZE,
    FORMS,
    LINEAR,
    QUANTIZE,
    by_pt2e,
    quantizer,
    run,
    save_as,
)
from torch import nn
from torch.nn import functional

ops = torch.ops.quantized_decomposed


class Network(nn.Module):
    """A ResNet's stem and residual, a MobileNet's padded depthwise layer, and a classifier."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 2, 1),
        )
        self.widen = nn.Sequential(nn.Conv2d(8, 20, 1), nn.ReLU6())
        self.depthwise = nn.Sequential(nn.Conv2d(20, 20, 3, groups=20), nn.ReLU6())
        self.narrow = nn.Conv2d(20, 8, 1)
        self.shortcut = nn.Conv2d(8, 8, 1)
        self.pool = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1))
        self.classify = nn.Linear(8, 5)

    def forward(self, x):
        x = self.stem(x)
        y = self.narrow(self.depthwise(functional.pad(self.widen(x), (1, 1, 1, 1))))
        return self.classify(self.pool(y + self.shortcut(x)).flatten(1))


@pytest.fixture(scope="module", params=["x86", "xnnpack"])
def network(request):
    x = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(1))
    return request.param, by_pt2e(Network(), x, quantizer(request.param)), x


@pytest.mark.parametrize("form", FORMS)
def test_activations_stay_in_eight_bits(network, form, tmp_path):
    name, model, x = network
    (ours,), calls = run(save_as(form, model, (x,), tmp_path / "model.pt2"), x)
    theirs = eager(model, x)
    # A value on a step may round either way, which moves an output by about one of its 255 steps.
    assert_matches(ours, theirs, 2 / 255)
    assert torch.equal(ours.argmax(1), theirs.argmax(1))
    # XNNPACK's quantiser rounds a sum's operands and the model's result, and gives the padded
    # images another scale.
    its_own = {"opmux::quantized_add": 2, DEQUANTIZE: 1} if name == "xnnpack" else {}
    assert calls == {
        QUANTIZE: 1,
        "aten::_to_copy": 1,  # to channels-last
        CONVOLUTION: 5,
        "aten::max_pool2d": 1,
        "opmux::quantized_avg_pool2d": 1,
        LINEAR: 1,
        **its_own,
    }


def test_unused_float_weights_are_neither_saved_nor_read(network, tmp_path):
    _, model, x = network
    ours = save_as("opmux", model, (x,), tmp_path / "ours.pt2")
    assert "classify.weight" not in torch.export.load(ours).state_dict
    # Reading the float weight would find that its checksum is wrong.
    theirs = save(model, (x,), tmp_path / "theirs.pt2")
    unused = model.classify.weight.detach().numpy().tobytes()
    content = theirs.read_bytes()
    assert content.count(unused) == 1
    theirs.write_bytes(content.replace(unused, bytes(len(unused))))
    assert zipfile.ZipFile(theirs).testzip() is not None
    assert_matches(run(theirs, x)[0], run(ours, x)[0], 0)


def q(x, scale, zero_point=0, low=-128, high=127):
    return ops.quantize_per_tensor(x, scale, zero_point, low, high, torch.int8)


def dq(x, scale, zero_point=0):
    return ops.dequantize_per_tensor(x, scale, zero_point, -128, 127, torch.int8)


def conv(x, filters, **options):
    """Powers of two make each sum exact, so that PyTorch's bytes are the only right ones."""
    return functional.conv2d(dq(q(x, 2**-5, 3), 2**-5, 3), dq(filters, 2**-6), **options)


def write_between(x, filters):
    steps = q(x, 2**-5)
    floats = dq(steps, 2**-5)
    steps.add_(1)
    return functional.conv2d(floats, dq(filters, 2**-6)), steps


def with_nan(x):
    return torch.where(x > 2, torch.nan, x)


# Each with the kernels that it must call, or must not, where the count is 0.
PATTERNS = {
    "a clamp narrows the range": (
        lambda x, filters: q(functional.hardtanh(dq(q(conv(x, filters), 0.25), 0.25), -3, 5), 0.25),
        {CONVOLUTION: 1, QUANTIZE: 1, DEQUANTIZE: 0, "aten::clamp": 0},
    ),
    "a second scale rounds again": (
        lambda x, filters: q(dq(q(conv(x, filters), 0.25), 0.25), 0.5),
        {CONVOLUTION: 1, "opmux::quantized_add": 1, QUANTIZE: 1, DEQUANTIZE: 0},
    ),
    "two equal quantisations meet their layer": (
        lambda x, filters: (
            dq(q(y := conv(x, filters), 0.25), 0.25),
            q(functional.pad(y, (1, 0, 0, 0)), 0.25),
        ),
        {CONVOLUTION: 1, QUANTIZE: 1},
    ),
    "a narrower range stays": (
        lambda x, filters: q(dq(q(x, 2**-5), 2**-5), 2**-5, 0, -20, 9),
        {QUANTIZE: 1, DEQUANTIZE: 0},
    ),
    "floats that are also read stay": (
        lambda x, filters: (y := conv(x, filters), q(y, 0.25)),
        {CONVOLUTION: 1, QUANTIZE: 2},
    ),
    "float inputs stay floats": (
        lambda x, filters: functional.conv2d((x * 64).round(), dq(filters, 2**-6)),
        {QUANTIZE: 0},
    ),
    "uneven padding is the zero point": (
        lambda x, filters: conv(functional.pad(x, (0, 1, 0, 1)), filters, stride=2),
        {CONVOLUTION: 1, "aten::constant_pad_nd": 1},
    ),
    "a padding by name": (
        lambda x, filters: conv(conv(x, filters, padding="same"), filters, padding="valid"),
        {CONVOLUTION: 2, QUANTIZE: 1, DEQUANTIZE: 0},
    ),
    "the uneven padding of an even kernel": (
        lambda x, filters: conv(x, filters[:, :, :, :2], padding="same", dilation=(2, 3)),
        {CONVOLUTION: 1, "aten::constant_pad_nd": 1, DEQUANTIZE: 0},
    ),
    "padding with another value stays": (
        lambda x, filters: conv(functional.pad(x, (1, 1, 1, 1), value=0.5), filters),
        {CONVOLUTION: 1, "aten::constant_pad_nd": 1},
    ),
    "a concatenation moves bytes": (
        lambda x, filters: q(torch.cat([conv(x, filters), conv(x, filters).relu()], 1), 0.25, -7),
        {CONVOLUTION: 2, QUANTIZE: 1, DEQUANTIZE: 0},
    ),
    "a max pool hands on a NaN": (
        lambda x, filters: q(functional.max_pool2d(with_nan(x), 2), 2**-5),
        {},
    ),
    "a windowed average": (
        lambda x, filters: q(functional.avg_pool2d(dq(q(x, 2**-5, 9), 2**-5, 9), 2, 1, 1), 2**-4),
        {"opmux::quantized_avg_pool2d": 1, DEQUANTIZE: 0},
    ),
    "a write comes between": (write_between, {}),
    "an unknown pattern keeps its weight in 8 bits": (
        lambda x, filters: functional.conv_transpose2d((x * 64).round(), dq(filters, 2**-6)),
        {DEQUANTIZE: 1},
    ),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_gives_pytorchs_very_values(pattern, tmp_path):
    function, expected = PATTERNS[pattern]
    torch.manual_seed(0)
    model = Functional(function, filters=torch.randint(-128, 128, (4, 4, 3, 3), dtype=torch.int8))
    x = torch.randn(2, 4, 8, 8)
    outputs, calls = run(save(model, (x,), tmp_path / "model.pt2"), x)
    assert_matches(outputs, eager(model, x), 0)
    assert {op: calls[op] for op in expected} == expected
