"""The 8-bit floats: casts, moves and files as in PyTorch, and no plugin gets one unasked."""

import pickle

import numpy as np
import pytest
import torch
from command import opmux as command
from differential import DTYPES
from exported import Functional, save_model
from safetensors.torch import load_file, save_file

import opmux
import opmux.torch

pytestmark = pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)


def every_value(dtype):
    return torch.arange(256, dtype=torch.uint8).view(dtype)


def cast(runtime, x, dtype):
    return torch.from_dlpack(runtime.call("aten::_to_copy", x, dtype=dtype))


def assert_same(ours, theirs):
    """Any NaN equals any other, and the sign of a zero counts."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    ours, theirs = (x.to(torch.complex128).real for x in (ours, theirs))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    numbers = ~theirs.isnan()
    assert torch.equal(ours[numbers].signbit(), theirs[numbers].signbit())


def test_every_value_casts_to_every_dtype(runtime, dtype):
    values = every_value(dtype)
    for target in DTYPES:
        x = values
        if not (target.is_floating_point or target.is_complex or target == torch.bool):
            # C++ leaves a cast beyond an integer's range undefined.
            x = values[(values.float() >= 0) & (values.float() < 128)]
        assert_same(cast(runtime, x, target), x.to(target))


@pytest.mark.parametrize("source", [torch.float16, torch.bfloat16], ids=str)
def test_every_16_bit_float_rounds_as_in_pytorch(runtime, dtype, source):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(source)
    assert_same(cast(runtime, x, dtype), x.to(dtype))


@pytest.mark.parametrize("source", [torch.float32, torch.float64], ids=str)
def test_ties_and_their_neighbours_round_as_in_pytorch(runtime, dtype, source):
    values = every_value(dtype).to(source)
    values = values[values.isfinite()].sort().values
    ties = torch.cat([(values[1:] + values[:-1]) / 2, values[-1:] * torch.linspace(1, 1.25, 57)])
    x = torch.cat([ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)])
    assert_same(cast(runtime, x, dtype), x.to(dtype))


MOVES = {
    "clone": lambda x: x.t().clone(),
    "contiguous": lambda x: x.t().contiguous(),
    "cat": lambda x: torch.cat([x, x[2:5]]),
    "stack": lambda x: torch.stack([x, x.t()], 1),
    "index": lambda x: x[torch.tensor([3, 0, 15])],
    "index_select": lambda x: x.index_select(1, torch.tensor([15, 15, 1])),
    "index_put": lambda x: x.index_put((torch.tensor([1, 4]),), x[7:9]),
    "where": lambda x: torch.where(torch.eye(16, dtype=torch.bool), x, x.t()),
    "pad": lambda x: torch.nn.functional.pad(x, (1, 2), value=0.3),
    "fill_": lambda x: x.clone().fill_(1.3),
    "full_like": lambda x: torch.full_like(x, -20),
    "zeros_like": lambda x: torch.zeros_like(x),
    "copy_": lambda x: x.clone().copy_(torch.linspace(-3, 3, 16)),
}


@pytest.mark.parametrize("name", MOVES)
def test_moves_and_fills_keep_every_bit(dtype, name):
    x = every_value(dtype).view(16, 16)
    with opmux.torch.Mode():
        ours = MOVES[name](x)
    assert torch.equal(ours.view(torch.uint8), MOVES[name](x).view(torch.uint8))


def test_there_is_no_arithmetic_and_no_promotion(runtime, dtype):
    x = every_value(dtype)
    for op, *args in ("exp", x), ("add.Tensor", x, x), ("cat", [x, x.float()]), ("sum", x):
        with pytest.raises(opmux.Error, match="float8"):
            runtime.call(f"aten::{op}", *args)


def test_a_result_reaches_numpy_as_float32_and_survives_pickle(runtime, dtype):
    x = every_value(dtype)
    result = pickle.loads(pickle.dumps(runtime.call("aten::clone", x)))
    np.testing.assert_array_equal(np.asarray(result), x.float().numpy(), strict=True)
    assert torch.equal(torch.from_dlpack(result).view(torch.uint8), x.view(torch.uint8))
    assert (result == x).tolist() == (x == x).tolist()


@pytest.mark.usefixtures("in_temporary_folder")
def test_files(dtype):
    x = every_value(dtype)
    save_file({"x": x}, "x.safetensors")
    command("call", "aten::clone", "x.safetensors", "-o", "y.safetensors")
    (y,) = load_file("y.safetensors").values()
    assert y.dtype == dtype
    assert torch.equal(y.view(torch.uint8), x.view(torch.uint8))
    command("call", "aten::clone", "x.safetensors", "-o", "y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), x.float().numpy(), strict=True)


def test_a_model_with_such_weights(runtime, dtype, tmp_path):
    def lookup(rows, table):
        return (table[rows].float() * 3).to(dtype)

    model, rows = Functional(lookup, table=torch.randn(9, 4).to(dtype)), torch.tensor([8, 0, 3])
    file, _ = save_model(tmp_path / "lookup", model, rows)
    (result,) = runtime.load(file)(rows)
    assert_same(torch.from_dlpack(result), model(rows))
    opmux.torch.export(model, (rows,), file)
    assert_same(torch.from_dlpack(runtime.load(file)(rows)[0]), model(rows))
    torch.compiler.reset()
    assert_same(torch.compile(model, backend="opmux")(rows), model(rows))


def test_a_device_that_never_heard_of_them_holds_them(dtype, test_plugins):
    runtime = opmux.Runtime(plugins=test_plugins / "late.so")
    x = torch.randn(3, 5)
    there = runtime.call("aten::_to_copy", x, device="ext")
    narrow = runtime.call("aten::_to_copy", there, dtype=dtype)
    assert narrow.device == "ext:0"
    turned = runtime.call("aten::clone", runtime.call("aten::t", narrow))
    back = runtime.call("aten::_to_copy", turned, device="cpu")
    assert_same(torch.from_dlpack(back), x.to(dtype).t())


@pytest.mark.parametrize("op", ["dropout", "dropout_", "alpha_dropout", "feature_dropout"])
def test_a_dropout_that_drops_nothing_takes_them(runtime, dtype, op):
    x = every_value(dtype).view(16, 16)
    for p, train in (0.5, False), (0.0, True):
        assert_same(torch.from_dlpack(runtime.call(op, x, p, train)), x)
    with pytest.raises(opmux.UnsupportedError, match="float8"):
        runtime.call("dropout", x, 0.5, True)
