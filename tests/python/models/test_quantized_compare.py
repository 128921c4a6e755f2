"""opmux compare lets a value on a rounding step go either way, and nothing else."""

from pathlib import Path

import pytest
import torch
from command import report
from exported import Functional, save_model
from torch.ao.quantization.fx import _decomposed  # noqa: F401 - it defines the ops
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

ops = torch.ops.quantized_decomposed


def q(x, scale):
    return ops.quantize_per_tensor(x, scale, 0, -128, 127, torch.int8)


def dq(x, scale):
    return ops.dequantize_per_tensor(x, scale, 0, -128, 127, torch.int8)


def saved(name, output_scale=0.06, bias=0.0):
    """With these scales, one sum in 20 lies on a step, and so does one average in 4."""

    def layers(x, filters, bias):
        y = functional.conv2d(dq(q(x, 0.3), 0.3), dq(filters, 0.01), bias)
        y = functional.avg_pool2d(dq(q(y, output_scale), 0.06), 2)
        return dq(q(y, 0.06), 0.06)

    torch.manual_seed(0)
    filters = torch.randint(-20, 20, (8, 8, 3, 3), dtype=torch.int8)
    model = Functional(layers, filters=filters, bias=torch.full((8,), bias))
    return save_model(Path(name), model, torch.randn(1, 8, 14, 14))


def test_values_on_a_step_are_no_fault():
    done = report("compare", *saved("model"))
    assert done["rewrites"]["passed"] >= 4
    assert done["rewrites"]["not_judged"] == 0
    # Some values did round the other way.
    assert max(node["drift"] for node in done["nodes"]) > 1e-3


@pytest.mark.parametrize("fault", [{"output_scale": 0.0605}, {"bias": 0.004}], ids=str)
def test_a_fraction_of_a_step_is_a_miscompile(fault, test_plugins):
    done = report(
        "compare",
        *saved("model"),
        status=1,
        LD_PRELOAD=str(test_plugins.with_name("test-libraries") / "miscompile.so"),
        MISCOMPILED_AS=str(saved("wrong", **fault)[0]),
    )
    assert done["first_miscompile"]["op"] == "opmux::quantized_convolution"
