"""The evidence for differences/elementwise.py, and the values that opmux gives instead."""

import math
import signal
import subprocess
import sys

import pytest
import torch

# Only PyTorch's x86 vector code has these faults. 35 elements are a vector body and a tail.
HAS_VECTOR_BODY = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@pytest.mark.parametrize("name", ["fmod", "remainder"])
@pytest.mark.parametrize(("dtype", "exponent"), [(torch.float32, 120), (torch.float64, 1020)])
def test_remainders_of_huge_quotients(name, dtype, exponent, portable):
    a = torch.full((35,), 2.0**exponent, dtype=dtype)
    b = torch.full((35,), 3 * 2.0**-20, dtype=dtype)
    exact = 2 ** (exponent + 20) % 3 * 2.0**-20
    assert torch.from_dlpack(portable.call(f"aten::{name}.Tensor", a, b)).tolist() == [exact] * 35
    theirs = getattr(torch, name)(a, b)
    assert theirs[-1] == exact
    assert theirs[0].isnan() or not HAS_VECTOR_BODY


@pytest.mark.parametrize("name", ["sinh", "cosh"])
def test_hyperbolic_functions_outlast_exp(name, portable):
    values = torch.full((35,), 710.0, dtype=torch.float64)
    exact = pytest.approx(getattr(math, name)(710), rel=1e-15)
    assert torch.from_dlpack(portable.call(f"aten::{name}", values)).tolist() == [exact] * 35
    theirs = getattr(torch, name)(values)
    assert theirs[-1].item() == exact
    assert theirs[0].isinf() or not HAS_VECTOR_BODY


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_hardswish_keeps_large_numbers(dtype, portable):
    values = torch.full((35,), torch.finfo(dtype).max / 2, dtype=dtype)
    assert torch.equal(torch.from_dlpack(portable.call("aten::hardswish", values)), values)
    assert torch.nn.functional.hardswish(values).isinf().all()


def test_logit_rounds_once(portable):
    x = torch.tensor([0.5 - 2**-9, 1], dtype=torch.bfloat16)
    exact = math.log((0.5 - 2**-9) / (0.5 + 2**-9))
    ours = torch.from_dlpack(portable.call("aten::logit", x, 0.01))
    theirs = torch.logit(x, 0.01)
    assert ours[0].item() == pytest.approx(exact, rel=2**-8)
    assert theirs[0].item() == pytest.approx(exact / 2, rel=0.01)
    assert ours[1] == theirs[1]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_lowest_integer_over_minus_one_wraps(dtype, portable):
    lowest = torch.tensor([torch.iinfo(dtype).min], dtype=dtype)
    ours = portable.call("aten::div.Scalar_mode", lowest, -1, rounding_mode="trunc")
    assert torch.equal(torch.from_dlpack(ours), torch.div(lowest, -1, rounding_mode="floor"))


@pytest.mark.skipif(not HAS_VECTOR_BODY, reason="only x86 traps")
def test_pytorch_dies_truncating_it():
    code = (
        "import resource, torch; resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        "torch.div(torch.tensor([-2**63]), -1, rounding_mode='trunc')"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGFPE
