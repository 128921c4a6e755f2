"""Real architectures run mostly inside onednn's subgraphs, with PyTorch's results."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from architectures import benchmark_models
from command import report
from exported import Functional
from graph_backends import onednn_config
from model_checks import assert_matches, eager, save
from quantized_models import quantizer
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

CONFIG = Path("opmux.toml")


# XNNPACK's quantiser makes a BERT that PyTorch itself cannot run.
@pytest.mark.parametrize(
    ("name", "recipe"),
    [*itertools.product(["resnet50", "minilm"], ["float32", "x86"]), ("resnet50", "xnnpack")],
)
def test_a_model(name, recipe):
    case = benchmark_models.build(name, small=True)
    model = case.model
    if recipe != "float32":
        model = prepare_pt2e(torch.export.export(model, case.args).module(), quantizer(recipe))
        model(*case.args)
        model = convert_pt2e(model)
    np.savez("inputs.npz", *case.args)
    flags = [save(model, case.args, Path("model.pt2")), "inputs.npz"]
    flags += ["--config", onednn_config(CONFIG)]
    profile = report("run", *flags, "--profile", "-o", "outputs.npz")["profile"]
    ours = [torch.from_numpy(output) for output in np.load("outputs.npz").values()]
    # A value on a step may round either way, which moves an output by about one of its 255 steps.
    assert_matches(ours, eager(model, *case.args), 1e-4 if recipe == "float32" else 2 / 255)
    inside = sum(subgraph["nodes"] for subgraph in profile["subgraphs"])
    assert inside > sum(op["calls"] for op in profile["ops"])
    assert not any("conv" in op["op"] or "linear" in op["op"] for op in profile["ops"])
    assert report("compare", *flags)["passed"]


def test_a_nan_survives_every_fusion():
    layers = [nn.Conv2d(2, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.ReLU6(), nn.MaxPool2d(2)]
    model, x = nn.Sequential(*layers), torch.randn(1, 2, 8, 8)
    x[0, 0, 0, 0] = torch.nan
    program = opmux.Runtime(config=onednn_config(CONFIG)).load(save(model, (x,), Path("model.pt2")))
    torch.testing.assert_close(torch.from_dlpack(program(x)[0]), eager(model, x), equal_nan=True)


def test_one_value_may_be_both_operands():
    def function(x, images):
        y = x.tanh()
        return nn.functional.linear(y, y) + y, y @ y * y, nn.functional.conv2d(images, images) + 1

    model, args = Functional(function), (torch.randn(16, 16), torch.randn(4, 4, 3, 3))
    program = opmux.Runtime(config=onednn_config(CONFIG)).load(save(model, args, Path("model.pt2")))
    assert_matches(program(*args), eager(model, *args))


def test_new_weights_at_an_old_address_are_packed_anew():
    rt = opmux.Runtime(config=onednn_config(CONFIG))
    x, weight = torch.randn(64, 64), torch.empty(64, 64)
    for _ in range(4):
        constant = rt.constant(weight.normal_())
        assert_matches(rt.call("aten::linear", x, constant), x @ weight.T)
        del constant


def test_the_option_takes_only_a_boolean():
    CONFIG.write_text("[plugins.onednn]\noptions = { subgraphs = 'yes' }\n")
    with pytest.raises(opmux.Error, match="subgraphs must be true or false, not 'yes'"):
        opmux.Runtime(config=CONFIG)
