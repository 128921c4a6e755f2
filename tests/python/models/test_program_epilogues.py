"""A chain of elementwise ops joins the layer before it, and takes nothing from anyone."""

import numpy as np
import pytest
import torch
from command import report
from exported import Functional, save_model
from torch.nn import functional

import opmux

LINEAR = "opmux::linear_elementwise"
CONVOLUTION = "opmux::convolution_elementwise"
CHAIN = "opmux::elementwise"
ROWS, DEPTH, WIDTH = 1031, 8, 72

CHAINS = {
    "hardswish": lambda y, scale, other: functional.hardswish(y),
    "leaky_relu": lambda y, scale, other: functional.leaky_relu(y, 0.2),
    "layer scale": lambda y, scale, other: other + scale * y,
    "gate": lambda y, scale, other: other * y.sigmoid(),
    "reads it thrice": lambda y, scale, other: torch.where(y > 0, y, y * scale).tanh(),
}


@pytest.fixture
def calls(tmp_path):
    """How often a run calls each op. The model must give PyTorch's results, and pass `compare`."""

    def count(function, *inputs, flags=("--backends", "simd,portable"), decompose=False, **buffers):
        model = Functional(function, **buffers)
        exported = torch.export.export(model, inputs)
        files = tmp_path / "model.pt2", tmp_path / "inputs.npz"
        torch.export.save(exported.run_decompositions() if decompose else exported, files[0])
        np.savez(files[1], *[x.numpy() for x in inputs])
        assert report("compare", *files, *flags)["rewrites"]["not_judged"] == 0
        rows = report("run", *files, "--profile", *flags)["profile"]["ops"]
        ours = opmux.Runtime().load(files[0])(*inputs)[0]
        torch.testing.assert_close(
            torch.from_dlpack(ours), model(*inputs), equal_nan=True, check_stride=True
        )
        return {row["op"]: row["calls"] for row in rows}

    return count


def weights(*shape):
    return torch.randn(shape) / 4


def with_specials(tensor):
    tensor.view(-1)[[5, 1001, 2002]] = torch.tensor([float("nan"), float("inf"), -float("inf")])
    return tensor


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize("name", CHAINS)
def test_a_linear_layer_and_its_chain_are_one_call(calls, name, decompose):
    def layer(x, other, weight, bias, scale):
        return CHAINS[name](functional.linear(x, weight, bias), scale, other)

    inputs = with_specials(torch.randn(2, ROWS // 2, DEPTH)), torch.randn(2, ROWS // 2, WIDTH)
    buffers = {"weight": weights(WIDTH, DEPTH), "bias": weights(WIDTH), "scale": weights(WIDTH)}
    assert calls(layer, *inputs, decompose=decompose, **buffers) == {LINEAR: 1}


@pytest.mark.parametrize("name", CHAINS)
def test_convolutions_take_their_chains_and_stay_channels_last(calls, name):
    def layers(x, first, second, scale):
        hidden = functional.conv2d(x, first, padding=1).tanh()
        return CHAINS[name](functional.conv2d(hidden, second), scale, hidden)

    x = torch.randn(2, 3, 37, 41).contiguous(memory_format=torch.channels_last)
    buffers = {"first": weights(24, 3, 3, 3), "second": weights(24, 24, 1, 1)}
    ops = calls(layers, x, scale=weights(24, 1, 1), **buffers)
    assert ops.pop(CONVOLUTION) == 2
    # The command's input file holds no strides, so the image is laid out once.
    assert sum(ops.values()) <= 1


def test_the_listed_activations_and_residuals_keep_their_op(calls):
    def gated(x, other, gate, up, down):
        hidden = functional.silu(functional.linear(x, gate)) * functional.linear(other, up)
        return (functional.linear(hidden, down) + hidden).tanh()

    inputs = torch.randn(ROWS, DEPTH), torch.randn(ROWS, DEPTH)
    buffers = {"gate": weights(WIDTH, DEPTH), "up": weights(WIDTH, DEPTH)}
    ops = calls(gated, *inputs, down=weights(WIDTH, WIDTH) / 4, **buffers)
    assert ops == {"opmux::fused_linear": 2, LINEAR: 1, "aten::tanh": 1}


def test_layers_that_share_an_input_stay_one_product(calls):
    def gated(x, gate, up):
        return functional.linear(x, gate).sigmoid() * functional.linear(x, up)

    buffers = {"gate": weights(WIDTH, DEPTH), "up": weights(WIDTH, DEPTH)}
    assert calls(gated, torch.randn(ROWS, DEPTH), **buffers) == {"aten::mm": 1, CHAIN: 1}


@pytest.mark.parametrize(
    "chain",
    [
        pytest.param(lambda y: y.tanh() - y.amax(1, keepdim=True), id="read elsewhere"),
        pytest.param(lambda y: y * torch.arange(2.0).view(2, 1, 1), id="broadcast"),
        pytest.param(lambda y: y.double().tanh().float(), id="cast"),
        pytest.param(lambda y: torch.ones(WIDTH, ROWS).t() * y, id="other layout"),
    ],
)
def test_a_layer_stays_apart_where_its_result_cannot_be_overwritten(calls, chain):
    def layer(x, weight):
        return chain(functional.linear(x, weight))

    assert calls(layer, torch.randn(ROWS, DEPTH), weight=weights(WIDTH, DEPTH))["aten::mm"] == 1


def test_a_small_result_is_left_apart(calls):
    def layer(x, weight):
        return functional.linear(x, weight).tanh()

    ops = calls(layer, torch.randn(9, DEPTH), weight=weights(WIDTH, DEPTH))
    assert ops == {"aten::mm": 1, "aten::tanh": 1}


def test_no_layer_moves_across_a_write_to_its_input(runtime, tmp_path):
    def step(x, state, weight):
        before = functional.linear(state, weight)
        state.add_(x)
        return before.tanh()

    model = Functional(step, state=torch.randn(ROWS, DEPTH), weight=weights(WIDTH, DEPTH))
    x = torch.randn(ROWS, DEPTH)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    program = runtime.load(tmp_path / "model.pt2")
    for _ in range(3):
        torch.testing.assert_close(torch.from_dlpack(program(x)[0]), model(x))


def test_a_plugin_keeps_its_step_or_its_product(calls, test_plugins):
    def layer(x, weight):
        return (functional.linear(x, weight) * 2).relu() - 1

    x, weight = torch.randn(ROWS, DEPTH), weights(WIDTH, DEPTH)
    ops = calls(layer, x, flags=("--load", test_plugins / "scripted.so"), weight=weight)
    assert ops == {LINEAR: 1, "aten::relu": 1, "aten::sub.Tensor": 1}
    ops = calls(layer, x, flags=("--backends", "onednn,simd,portable"), weight=weight)
    assert ops == {"aten::mm": 1, CHAIN: 1}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_any_size_gives_the_bits_of_the_parts(tmp_path, dtype):
    def layer(x, gate, weight, bias):
        return (functional.linear(x.to(dtype), weight, bias) * gate.to(dtype)).tanh() + 1

    model = Functional(layer, weight=weights(WIDTH, DEPTH), bias=weights(WIDTH)).to(dtype)
    batch, tokens = torch.export.Dim("batch"), torch.export.Dim("rows")

    def inputs_of(count, length):
        return torch.randn(count, length, DEPTH), torch.randn(count, 1, WIDTH)

    shapes = (({0: batch, 1: tokens}, {0: batch}),)
    files = save_model(tmp_path / "model", model, *inputs_of(2, 3), dynamic_shapes=shapes)
    flags = "--backends", "simd,portable"
    assert report("compare", *files, *flags)["rewrites"]["not_judged"] == 0
    rows = report("run", *files, "--profile", *flags)["profile"]["ops"]
    assert {row["op"] for row in rows} - {"aten::_to_copy"} == {LINEAR}
    runtime = opmux.Runtime(backends=["simd", "portable"])
    fused, parts = (runtime.load(files[0], optimize=on) for on in (True, False))
    for sizes in ((1, 1), (3, 0), (5, 701), (5, 701), (1, 4001), (900, 3)):
        inputs = inputs_of(*sizes)
        ours, theirs = (torch.from_dlpack(program(*inputs)[0]) for program in (fused, parts))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        if dtype == torch.float32:
            torch.testing.assert_close(ours, model(*inputs))
