"""The evidence that each of PyTorch's known failures is its own fault, and not the suite's.

Each function in EVIDENCE tells whether PyTorch is at fault in a dtype.
"""

import math
import signal
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import tomllib
import torch
import torch.nn.functional as F
from strangers import ROOT

import opmux

aten = torch.ops.aten
KNOWN = tomllib.loads((ROOT / "tests/pytorch/known_failures.toml").read_text())["failure"]


def test_the_reference_digamma_is_exact_beside_its_poles(portable):
    for x in -7.067151449015543, -4 + 2**-20, -1 - 2**-30, -0.3:
        with mpmath.workdps(40):
            error = portable.call("digamma", np.array(x)).item() / mpmath.digamma(x) - 1
        assert abs(error) < 8 * 2**-52


def full(shape, value, dtype):
    return torch.full(shape, value, dtype=torch.float64).to(dtype)


def is_off(result, exact, epsilons=8):
    """By far more than rounding could explain."""
    exact = torch.as_tensor(exact, dtype=torch.float64)
    error = (result.double() - exact).abs()
    return not (error <= epsilons * torch.finfo(result.dtype).eps * exact.abs()).all()


def is_off_its_float64(function, *inputs):
    return is_off(function(*inputs), function(*(x.double() for x in inputs)))


def body_and_tail_differ(function, dtype, *values):
    """The same numbers give one result in a long tensor, and another alone."""
    body, tail = (function(*(full([n], value, dtype) for value in values))[0] for n in (256, 1))
    return repr(body.item()) != repr(tail.item())


def raises(function, *args):
    try:
        function(*args)
    except RuntimeError:
        return True
    return False


def dies(code):
    status = subprocess.run([sys.executable, "-c", f"import torch; {code}"]).returncode
    return -status in (signal.SIGFPE, signal.SIGSEGV)


def alpha_is_rounded(op):
    def shown(dtype):
        near_one = 1 + torch.finfo(dtype).eps
        first = (1 + 2 * torch.finfo(dtype).eps) * (-1 if op is torch.add else 1)
        values = (near_one, first) if op is torch.rsub else (first, near_one)
        return body_and_tail_differ(lambda a, b: op(a, b, alpha=near_one), dtype, *values)

    return shown


def quotient_is_rounded(dtype):
    a, b = torch.arange(1, 64).to(dtype)[:, None], (1 + torch.arange(128) / 128).to(dtype)
    return (a.div(b, rounding_mode="trunc") != a.double().div(b, rounding_mode="trunc")).any()


def division_fails(dtype):
    if dtype.is_floating_point:
        return quotient_is_rounded(dtype)
    lowest = f"torch.tensor({torch.iinfo(dtype).min}, dtype={dtype})"
    return dies(f"{lowest}.div(-1, rounding_mode='trunc')")


def of_ones(function, *shapes):
    return lambda dtype: is_off_its_float64(function, *(full(s, 1, dtype) for s in shapes))


def layer_norm_bias_gradient(grad):
    statistics = grad.new_ones(len(grad), 1)
    arguments = grad, grad, [1], statistics, statistics, grad[0], grad[0], [False, False, True]
    return aten.native_layer_norm_backward(*arguments)[2]


def accumulation_stops(dtype):
    count = 6000 if dtype.itemsize == 2 else 256
    total = full([1], 0, dtype).index_put(
        (torch.zeros(count).long(),), full([count], 1, dtype), True
    )
    return total.item() < count / 2


def grid_is_coarse(dtype):
    stripes = (torch.arange(6000) % 2 + 1).to(dtype).reshape(1, 1, 1, -1)
    grid = torch.linspace(0, 0.01, 64).to(dtype).reshape(1, 1, -1, 2)
    return is_off_its_float64(lambda *x: aten.grid_sampler_2d(*x, 1, 1, True), stripes, grid)


def range_is_coarse(dtype):
    return is_off(*(torch.arange(3, -3, -0.07, dtype=one) for one in (dtype, torch.float64)))


def remainder_is_nan(op):
    return lambda dtype: body_and_tail_differ(op, dtype, torch.finfo(dtype).max / 2, 2**-20)


def overflows_early(op):
    return lambda dtype: op(full([256], 710 if dtype == torch.float64 else 89, dtype)).isinf().all()


def variance_cancels(dtype):
    offset = 1e8 if dtype == torch.float64 else 3000
    x = (offset + torch.arange(60, dtype=torch.float64) // 59 * 16).reshape(1, 4, 3, 5).to(dtype)
    other = F.group_norm(x.contiguous(memory_format=torch.channels_last), 1)
    return is_off(other, F.group_norm(x, 1))


def is_off_the_exact(op, exact, *values):
    def shown(dtype):
        inputs = [full([], value, dtype) for value in values]
        with mpmath.workdps(40):
            return is_off(op(*inputs), float(exact(*(x.item() for x in inputs))), 100)

    return shown


def gamma_is_wrong(op, limits):
    def exact(order, x):
        return mpmath.gammainc(order, *limits(x), regularized=True)

    def shown(dtype):
        if dtype == torch.float64:
            return is_off_the_exact(op, exact, 100, 100)(dtype)
        if op(full([], 3e38, dtype), full([], 100, dtype)).isnan():
            return True
        order = full([], 1e-40, dtype)
        return any(
            not abs(op(order, x).item() - exact(order.item(), x.item())) < 0.5
            for x in (full([], value, dtype) for value in (1e-40, 0.5, 1, 2, 100))
        )

    return shown


def trigamma_misses_a_pole(dtype):
    pole = full([1], -8, dtype)
    if dtype == torch.float16:
        # That pole overflows by luck, but a higher order underflows on the way.
        return is_off_its_float64(lambda x: x.polygamma(5), full([1], 29, dtype))
    return pole.polygamma(1).isfinite() and pole.polygamma(3).isinf()


def distance_is_wrong(dtype):
    if dtype.itemsize == 2:
        x, y = (torch.tensor([[first, 300, 300]], dtype=dtype) for first in (300, 304))
        return is_off(aten._cdist_forward(x, y, 2, 1), 4)
    x = torch.tensor([[1, math.nan]], dtype=dtype)
    return not aten._cdist_forward(x, torch.zeros_like(x), math.inf, None).isnan()


def attention_drops_nan(dtype):
    query, others = full([1, 1, 1, 4], math.nan, dtype), full([1, 1, 2, 4], 1, dtype)
    return not F.scaled_dot_product_attention(query, others, others).isnan().any()


def changes_a_nan(move):
    def shown(dtype):
        bits = torch.arange(-(2**15), 2**15).to(torch.int16).reshape(2, -1)
        moved = move(bits.view(dtype), torch.arange(2**15).repeat(2, 1))
        return not torch.equal(moved.view(torch.int16), bits)

    return shown


def writes_outside(dtype):
    x = f"torch.ones(1, 1, 1, dtype={dtype})"
    index = "torch.full([1, 1, 1], 2**45)"
    op = "torch.ops.aten.max_pool2d_with_indices_backward"
    return dies(f"{op}({x}, {x}, 1, 1, 0, 1, False, {index})")


def refuses_a_layout(op, shape):
    def shown(dtype):
        x = full(shape, 1, dtype)
        other = x.contiguous(memory_format=torch.channels_last)
        return raises(op, other, 1) and not raises(op, x, 1)

    return shown


def one_column_is_wrong(dtype):
    x = (torch.arange(25) ** 2 % 97).to(dtype).reshape(1, 1, 25, 1)
    resize = aten._upsample_bilinear2d_aa
    if dtype == torch.uint8:
        return raises(resize, full([1, 3, 7, 6], 1, dtype), [1, 1], False)
    return is_off(resize(x, [100, 1], True), resize(x.mT, [1, 100], True).mT, 1000)


def pixels_depend_on_the_layout(dtype):
    x = (torch.arange(4 * 5 * 70) % 251).to(dtype).reshape(1, 4, 5, 70)
    layouts = x, x.contiguous(memory_format=torch.channels_last)
    return not torch.equal(*(aten.upsample_nearest2d.vec(one, None, [1.1, 2.0]) for one in layouts))


def int_mm_is_wrong(dtype):
    a, b = torch.arange(16).to(dtype).reshape(1, 16).T, torch.ones(2, 1, dtype=torch.int8).T
    return not torch.equal(torch._int_mm(a, b), a.int() @ b.int())


def conv_transpose(x):
    """On the kernel that takes what oneDNN does not."""
    return aten.slow_conv_transpose2d(x, x, x.shape[2:])


EVIDENCE = {
    "add.Tensor": alpha_is_rounded(torch.add),
    "sub.Tensor": alpha_is_rounded(torch.sub),
    "rsub.Tensor": alpha_is_rounded(torch.rsub),
    "div.Tensor_mode": division_fails,
    "_adaptive_avg_pool2d_backward": of_ones(
        aten._adaptive_avg_pool2d_backward, [1, 80, 80], [1, 1, 1]
    ),
    "_adaptive_avg_pool3d": of_ones(
        lambda x: aten._adaptive_avg_pool3d(x, [1] * 3), [1, 20, 20, 20]
    ),
    "avg_pool2d_backward": of_ones(
        lambda grad, x: aten.avg_pool2d_backward(grad, x, [1, 3000], 1, 0, False, True, 1),
        *([1, 1, 3001], [1, 1, 6000]),
    ),
    "col2im": of_ones(lambda x: aten.col2im(x, [1, 6000], [1, 3000], 1, 0, 1), [3000, 3001]),
    "convolution": of_ones(conv_transpose, [1, 1, 1, 3000]),
    "native_layer_norm_backward": of_ones(layer_norm_bias_gradient, [60_000, 1]),
    "scatter_reduce.two": lambda dtype: is_off_its_float64(
        lambda x: x.scatter_reduce(0, torch.tensor([0]), x, "mean"), full([1], 60_000, dtype)
    ),
    "index_put": accumulation_stops,
    "prod.dim_int": lambda dtype: is_off_its_float64(
        lambda x: x.prod(0), full([512, 2], 1 + torch.finfo(dtype).eps, dtype)
    ),
    "_log_softmax": lambda dtype: is_off_its_float64(
        lambda x: x.log_softmax(0), torch.tensor([0, -9], dtype=dtype)
    ),
    "logit": lambda dtype: is_off_its_float64(torch.logit, torch.linspace(0.4, 0.6, 999).to(dtype)),
    "arange.start_step": range_is_coarse,
    "grid_sampler_2d": grid_is_coarse,
    "fmod.Tensor": remainder_is_nan(torch.fmod),
    "remainder.Tensor": remainder_is_nan(torch.remainder),
    "sinh": overflows_early(torch.sinh),
    "cosh": overflows_early(torch.cosh),
    "i0": overflows_early(torch.i0),
    "erf": lambda dtype: is_off_its_float64(torch.erf, full([1], 2**-22, dtype)),
    "native_group_norm": variance_cancels,
    "digamma": is_off_the_exact(torch.digamma, mpmath.digamma, -1 + 2**-20),
    "polygamma": trigamma_misses_a_pole,
    "igamma": gamma_is_wrong(torch.igamma, lambda x: (0, x)),
    "igammac": gamma_is_wrong(torch.igammac, lambda x: (x, mpmath.inf)),
    "_cdist_forward": distance_is_wrong,
    "scaled_dot_product_attention": attention_drops_nan,
    "neg": lambda dtype: body_and_tail_differ(torch.neg, dtype, 0),
    "gather": changes_a_nan(lambda x, index: x.gather(1, index)),
    "scatter.src": changes_a_nan(lambda x, index: x.scatter(1, index, x)),
    "max_pool2d_with_indices_backward": writes_outside,
    "embedding_dense_backward": lambda dtype: (
        not raises(
            aten.embedding_dense_backward, full([1, 2], 1, dtype), torch.tensor([3]), 3, -1, False
        )
    ),
    "_embedding_bag": lambda dtype: (
        not raises(
            aten._embedding_bag,
            full([3, 2], 1, dtype),
            torch.arange(3),
            torch.tensor([0, 2, 1]),
            False,
            2,
        )
    ),
    "max_pool2d_with_indices": refuses_a_layout(F.max_pool2d, [1, 2, 20, 20]),
    "max_pool3d_with_indices": refuses_a_layout(F.max_pool3d, [3, 4, 5, 6]),
    "upsample_bilinear2d.vec": lambda dtype: raises(
        aten.upsample_bilinear2d.vec, full([1, 3, 7, 6], 1, dtype), [1, 1], False, None
    ),
    "_upsample_bilinear2d_aa": one_column_is_wrong,
    "upsample_nearest2d.vec": pixels_depend_on_the_layout,
    "gelu": lambda dtype: F.gelu(full([64], math.inf, dtype)).isnan().any(),
    "bmm": lambda dtype: is_off_its_float64(
        torch.bmm, full([256, 5, 1], 2**-64, dtype), full([256, 1, 7], 2**-64, dtype)
    ),
    "_int_mm": int_mm_is_wrong,
}
DEPEND_ON_THE_PROCESSOR = {"gelu", "bmm", "_int_mm"}
# Each try ends a process, so one dtype stands for the others, which share its code.
CRASH = {"max_pool2d_with_indices_backward": ["float32"]}


def listed(value):
    return [value] if isinstance(value, str) else value


def known_kernels():
    portable = opmux.Runtime(backends=["portable"])
    for entry in KNOWN:
        for op in listed(entry["op"]):
            every = portable.ops(op if "." in op else f"{op}.default")[0]["plugins"]["portable"]
            name = op.removeprefix("aten::")
            yield from (
                (name, dtype) for dtype in CRASH.get(name, listed(entry.get("dtype", every)))
            )


@pytest.mark.parametrize(("op", "dtype"), list(known_kernels()))
def test_each_known_failure_is_pytorchs_fault(op, dtype):
    is_shown = bool(EVIDENCE[op](getattr(torch, dtype)))
    if not is_shown and op in DEPEND_ON_THE_PROCESSOR:
        pytest.skip("PyTorch uses another kernel on this processor")
    assert is_shown
