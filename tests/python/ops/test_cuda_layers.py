"""The cuda plugin's code around cuBLASLt and cuDNN, on the simulation's stand-ins for them."""

import pytest
import torch
from cuda_checks import SIMULATED, on_cpu, simulated_runtime
from torch.nn import functional

import opmux


def call(runtime, op, *args, **kwargs):
    def moved(value):
        is_tensor = isinstance(value, torch.Tensor)
        return runtime.call("aten::_to_copy", value, device="ext") if is_tensor else value

    return on_cpu(runtime.call(op, *map(moved, args), **kwargs))


@pytest.mark.parametrize(
    ("op", "shape", "window"),
    [("fused_linear", (8, 8), []), ("fused_convolution", (8, 8, 1, 1), [[1], [0], [1], 1])],
)
def test_only_an_option_gives_relu_to_a_library_that_loses_nan(op, shape, window, tmp_path):
    x, weight, bias = torch.ones(shape), torch.ones(shape), torch.arange(8.0) - 12
    x[0, 0] = torch.nan
    expected = (functional.linear(x.view(8, 8), weight.view(8, 8), bias) + 1).relu().view(shape)
    config = tmp_path / "opmux.toml"
    config.write_text("[plugins.simulated.options]\nlibrary_relu = true")
    lossy = opmux.Runtime(plugins=[SIMULATED], backends=["simulated"], config=config)
    for runtime, wanted in (simulated_runtime(), expected), (lossy, expected.nan_to_num(0)):
        found = call(runtime, f"opmux::{op}", x, weight, bias, *window, weight, "relu")
        torch.testing.assert_close(found, wanted, equal_nan=True)


def test_a_convolution_that_cudnn_lacks_runs_on_our_own_kernel():
    torch.manual_seed(0)
    x, weight, bias = torch.randn(2, 4, 5, 6), torch.randn(4, 3, 2, 3), torch.randn(6)
    # An output_padding that reaches the stride is valid if the dilation is larger.
    window = [1, 2], [1, 0], [3, 4], True, [2, 3], 2
    found = call(simulated_runtime(), "aten::convolution", x, weight, bias, *window)
    torch.testing.assert_close(found, torch.convolution(x, weight, bias, *window))


@pytest.mark.parametrize("op", ["aten::scaled_dot_product_attention", "opmux::softmax_attention"])
def test_attention_is_right_where_cudnn_may_not_be(op):
    torch.manual_seed(0)
    query = torch.randn(2, 20, 4, 16).bfloat16().transpose(1, 2)
    key, value = torch.randn(2, 2, 2, 24, 16).bfloat16()
    mask = torch.randn(2, 1, 20, 24).bfloat16()
    mask[0, 0, 3], mask[1, 0, 5] = -torch.inf, torch.finfo(torch.bfloat16).min
    expected = functional.scaled_dot_product_attention(
        query.double(), key.double(), value.double(), mask.double(), enable_gqa=True
    )
    expected[0, :, 3] = torch.nan if op == "opmux::softmax_attention" else 0
    expected[1, :, 5] = value[1].double().mean(1).repeat_interleave(2, 0)
    found = call(simulated_runtime(), op, query, key, value, mask, enable_gqa=True)
    torch.testing.assert_close(found.double(), expected, rtol=0.01, atol=1e-3, equal_nan=True)
