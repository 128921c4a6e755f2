"""The blocks of mobile networks: which layers join a depthwise convolution, and which may not."""

import pytest
import torch
from plans import Model, calls, export, routed
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

BLOCK = "opmux::depthwise_block"
PAD = "aten::constant_pad_nd"


def block(formula, depthwise=None, expand=None):
    torch.manual_seed(0)
    return Model(
        formula,
        expand=expand or nn.Conv2d(5, 20, 1),
        depthwise=depthwise or nn.Conv2d(20, 20, 3, stride=2, groups=20),
        project=nn.Conv2d(20, 4, 1),
    )


def inverted_residual(activation, *pad, **fill):
    def formula(m, x):
        expanded = functional.pad(activation(m.expand(x)), pad, **fill)
        return m.project(activation(m.depthwise(expanded)))

    return formula


def images(channels=5):
    found = torch.randn(2, channels, 9, 12, generator=torch.Generator().manual_seed(0)) * 3
    found[1, 0, 4, 4] = torch.nan
    return found


def ops_of(expected, *flags):
    return {op: count for op, count in calls(expected, *flags).items() if isinstance(op, str)}


@pytest.mark.parametrize(
    ("activation", "decompose"),
    [(functional.relu6, True), (functional.hardswish, False), (functional.silu, False)],
)
def test_a_block_takes_its_expansion_padding_and_activations(activation, decompose):
    depthwise = nn.Conv2d(20, 20, (3, 5), stride=(1, 2), padding=(1, 2), groups=20)
    model = block(inverted_residual(activation, 0, 1, 2, 0), depthwise)
    expected = export(model, images(), decompose=decompose)
    assert ops_of(expected) == {"aten::_to_copy": 1, BLOCK: 1, "aten::convolution": 1}
    assert BLOCK not in ops_of(expected, *routed("aten::convolution", "portable"))


def test_an_expanded_image_with_another_use_is_kept():
    def formula(m, x):
        expanded = m.expand(x)
        return m.depthwise(functional.pad(expanded, (0, 1, 0, 1))), m.project(expanded)

    ops = ops_of(export(block(formula), images()))
    assert (ops[BLOCK], ops["aten::convolution"], PAD in ops) == (1, 2, False)


def test_only_a_pointwise_convolution_expands():
    model = block(inverted_residual(torch.relu, 0, 1, 0, 1), expand=nn.Conv2d(5, 20, 1, padding=1))
    ops = ops_of(export(model, images()))
    assert (ops[BLOCK], ops["opmux::fused_convolution"]) == (1, 1)


@pytest.mark.parametrize(
    ("pad", "fill"),
    [((0, 1, 0, 1), {"value": 2.0}), ((0, 1, 0, 1), {"mode": "reflect"}), ((-1, 1, 0, 1), {})],
)
def test_a_padding_that_does_not_just_add_zeros_stays(pad, fill):
    model = block(inverted_residual(torch.relu, *pad, **fill))
    assert BLOCK not in ops_of(export(model, images()))
