"""Linear layers that share an input run as one product, where that costs nothing elsewhere."""

from pathlib import Path

import pytest
import torch
from command import python, report
from exported import Functional, archive_of
from model_checks import assert_matches, eager, save
from quantized_models import LINEAR, run
from torch import nn
from torch.nn.functional import linear
from torchao import quantization as ao

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

ANY_LENGTH = {"dynamic_shapes": ({1: torch.export.Dim.AUTO},)}


def products(calls):
    return sum(calls[op] for op in ("aten::mm", "aten::addmm", "opmux::fused_linear", LINEAR))


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        # They are saved in another order than they run in, and one has no bias.
        self.key = nn.Linear(width, 64, bias=False)
        self.value = nn.Linear(width, 64)
        self.query = nn.Linear(width, 128)

    def forward(self, x):
        layers = self.query, self.key, self.value
        query, key, value = (layer(x).unflatten(-1, (-1, 32)).transpose(1, 2) for layer in layers)
        return (query[:, :2] @ key.mT / 8).softmax(-1) @ value + query[:, 2:]


class GatedMlp(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.gate, self.up = nn.Linear(32, 40), nn.Linear(32, 40, bias=False)
        self.activation = activation

    def forward(self, x):
        return self.activation(self.gate(x)) * self.up(x)


def assert_is_one_product(model, path, width):
    for length in 5, 1, 0:
        x = torch.randn(2, length, width)
        outputs, calls = run(Path(path), x)
        assert_matches(outputs, eager(model, x))
        if length > 0:
            assert (products(calls), calls["aten::_to_copy"]) == (1, 0)


# Weights that fill whole pages lie in a row, and others are copied.
@pytest.mark.parametrize(("width", "decomposed"), [(64, False), (70, True)])
def test_query_key_and_value_are_one_product(width, decomposed):
    model = Attention(width)
    save(model, (torch.randn(2, 3, width),), "m.pt2", decomposed, **ANY_LENGTH)
    assert_is_one_product(model, "m.pt2", width)
    run(Path("m.pt2"), torch.randn(2, 4, width))
    assert report("compare", "m.pt2", "m.in.npz")["passed"]


@pytest.mark.parametrize(
    ("activation", "decomposed"), [(nn.SiLU(), True), (nn.GELU("tanh"), False), (nn.ReLU(), False)]
)
def test_a_gate_s_activation_moves_to_the_product_with_the_other_half(activation, decomposed):
    model = GatedMlp(activation)
    save(model, (torch.randn(2, 3, 32),), "m.pt2", decomposed, **ANY_LENGTH)
    assert_is_one_product(model, "m.pt2", 32)
    assert run(Path("m.pt2"), torch.randn(2, 4, 32))[1].total() == 2


@pytest.mark.parametrize(
    "config",
    [
        ao.Int8WeightOnlyConfig(granularity=ao.PerTensor()),
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType.ASYMMETRIC),
        ao.Int8DynamicActivationInt8WeightConfig(),
    ],
)
def test_quantised_layers_are_one_product(config):
    model = Attention(64)
    ao.quantize_(model, config)
    opmux.torch.export(model, (torch.randn(2, 3, 64),), "m.pt2", **ANY_LENGTH)
    x = torch.randn(2, 5, 64)
    outputs, calls = run(Path("m.pt2"), x)
    assert_matches(outputs, eager(model, x))
    assert products(calls) == calls[LINEAR] == 1


def with_a_write_between(x, a, b):
    first = linear(x, a)
    return first - linear(x.mul_(2), b)


# A function of an input and two weights, and how many products it takes.
SEPARATE = {
    "an epilogue": (lambda x, a, b: linear(x, a).relu() - linear(x, b), 2),
    "a residual": (lambda x, a, b: (linear(x, a) + x) * linear(x, b), 2),
    "an output": (lambda x, a, b: (linear(x, a).t(), linear(x, b).sin()), 2),
    "a copy": (lambda x, a, b: linear(x, a).flatten().sin() - linear(x, b).sum(), 2),
    "a write": (with_a_write_between, 2),
    "a tied weight": (lambda x, a, b: linear(linear(x, a) - linear(x, b), a), 3),
}


@pytest.mark.parametrize("reason", SEPARATE)
def test_layers_stay_apart_for(reason):
    function, count = SEPARATE[reason]
    model, x = Functional(function, a=torch.randn(8, 8), b=torch.randn(8, 8)), torch.randn(3, 8)
    outputs, calls = run(save(model, (x.clone(),), Path("m.pt2")), x)
    assert_matches(outputs, eager(model, x))
    assert products(calls) == count


def test_joined_weights_are_held_once_by_all_layers_and_programs():
    def together(x, a, b):
        for _ in range(2):
            x = (linear(x, a) - linear(x, b)) / 1024
        return x

    weights = {"a": torch.ones(2048, 2048), "b": torch.full((2048, 2048), 0.5)}
    merged, apart = (
        torch.export.export(Functional(function, **weights), (torch.ones(8, 2048),))
        for function in (together, lambda x, a, b: linear(linear(x, a), b) / 2**21)
    )
    code = """
        import resource, opmux
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        rt = opmux.Runtime(backends=["simd", "portable"], threads=1)
        x = rt.call("ones", [8, 2048])
        before = resident()
        programs = rt.load_all("m.pt2")
        assert [float(program(x)[0][7, -1]) for program in programs.values()] == [1, 1]
        print(resident() - before)
    """
    for other in merged, apart:
        Path("m.pt2").write_bytes(archive_of(first=merged, other=other))
        assert int(python(code).stdout) < 1.3 * 2 * weights["a"].nbytes
