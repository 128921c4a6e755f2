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


def run_in_subgraphs(function, *args):
    model = Functional(function)
    program = opmux.Runtime(config=onednn_config(CONFIG)).load(save(model, args, Path("model.pt2")))
    return program(*args), eager(model, *args)


# XNNPACK's quantiser makes a BERT that PyTorch itself cannot run.
@pytest.mark.parametrize(
    ("name", "recipe"),
    [*itertools.product(["resnet50", "minilm"], ["float32", "x86"]), ("resnet50", "xnnpack")],
)
def test_a_model(name, recipe, saved_architecture):
    case = benchmark_models.build(name, small=True)
    model = case.model
    if recipe == "float32":
        file = saved_architecture(name)
    else:
        model = prepare_pt2e(torch.export.export(model, case.args).module(), quantizer(recipe))
        model(*case.args)
        model = convert_pt2e(model)
        file = save(model, case.args, Path("model.pt2"))
    np.savez("inputs.npz", *case.args)
    flags = [file, "inputs.npz", "--config", onednn_config(CONFIG)]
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
    ours, right = run_in_subgraphs(lambda x, y: x.sigmoid() + y, x, torch.randn_like(x))
    torch.testing.assert_close(torch.from_dlpack(ours[0]), right, equal_nan=True)


def test_one_value_may_be_both_operands():
    def function(x, images):
        y = x.tanh()
        return nn.functional.linear(y, y) + y, y @ y * y, nn.functional.conv2d(images, images) + 1

    assert_matches(*run_in_subgraphs(function, torch.randn(16, 16), torch.randn(4, 4, 3, 3)))


def test_every_broadcast_after_a_layer():
    shape = (2, 8, 5, 8)
    others = [torch.randn(sizes) for sizes in itertools.product(*((1, size) for size in shape))]

    def function(x, matrix, filters):
        results = []
        for number, other in enumerate(others):
            results.append(nn.functional.linear(x + number, matrix) + other)
            results.append((nn.functional.conv2d(x + number, filters).relu() * 0.5 * other).relu())
        return results

    args = torch.randn(shape), torch.randn(8, 8), torch.randn(8, 8, 1, 1)
    assert_matches(*run_in_subgraphs(function, *args))


@pytest.mark.parametrize("dtypes", [(torch.int8, torch.uint8), (torch.uint8, torch.int8)])
def test_a_residual_whose_dtype_is_not_the_results(dtypes):
    ops = torch.ops.quantized_decomposed
    weight = torch.randint(-3, 4, (32, 32), dtype=torch.int8)

    def requantized(x, dtype):
        low = torch.iinfo(dtype).min
        grid = (1.0, low + 128, low, low + 255, dtype)
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *grid), *grid)

    def function(x, residual):
        matrix = ops.dequantize_per_tensor(weight, 1.0, 0, -127, 127, torch.int8)
        layer = nn.functional.linear(requantized(x, torch.uint8), matrix)
        return requantized(layer + requantized(residual, dtypes[0]), dtypes[1])

    args = torch.randint(-2, 3, (8, 32)).float(), torch.randint(-90, 90, (8, 32)).float()
    assert_matches(*run_in_subgraphs(function, *args))


def test_a_depthwise_convolution_after_a_grouped_one_compiles(capfd):
    layers = nn.Sequential(nn.Conv2d(8, 8, 1, groups=2), nn.Conv2d(8, 8, 3, padding=1, groups=8))
    assert_matches(*run_in_subgraphs(layers.requires_grad_(False).forward, torch.randn(1, 8, 9, 9)))
    assert "compile" not in capfd.readouterr().err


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
