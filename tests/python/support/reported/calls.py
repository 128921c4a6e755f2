"""What the sets share: a fault's entry, and the makers of its calls' arguments."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import torch
from torch import int64


class Fault(NamedTuple):
    name: str  # of its function in the plugin
    number: int
    op: str
    dtype: torch.dtype
    # Each makes a call's arguments, given the `Tensors` of the dtype. A last dict has named ones.
    witness: Callable
    plain: Callable
    # Tells the fault from `run`, which makes the witness call, where portable's result cannot.
    shows: Callable | None = None

    @property
    def plugin(self):
        return f"reported{self.number}"

    @property
    def routing_dtype(self):
        return str(self.dtype).removeprefix("torch.")


class Tensors:
    """`t(2, 3)` is random, and `t.of(1, 2)` has those values."""

    def __init__(self, dtype):
        self.dtype = dtype
        self.generator = torch.Generator().manual_seed(0)

    def __call__(self, *shape):
        return torch.randn(shape, generator=self.generator, dtype=self.dtype)

    def of(self, *values):
        return torch.tensor(values, dtype=self.dtype)

    def full(self, value, *shape):
        return torch.full(shape, value, dtype=self.dtype)


def conv(x, weight, stride=1, padding=0, dilation=1, output_padding=None, groups=1):
    steps = [[value] * (x.ndim - 2) for value in (stride, padding, dilation, output_padding or 0)]
    return x, weight, None, *steps[:3], output_padding is not None, steps[3], groups


def attention(t, batch, heads, key_heads, queries, keys, width, mask=None):
    query, key = t(batch, heads, queries, width), t(batch, key_heads, keys, width)
    return query, key, t(*key.shape), mask, {"enable_gqa": heads != key_heads}


def batch_norm(x):
    return x, None, None, torch.arange(4.0), torch.ones(4), 0.1, 1e-5


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def masked(x, count):
    x[..., :count] = -inf
    return x


def ints(*values):
    return torch.tensor(values, dtype=int64)


def drawn(t, count):
    return [count], {"dtype": t.dtype}


def faults_of(rows):
    return [
        Fault(name, number, op if "::" in op else f"aten::{op}", *rest)
        for name, number, op, *rest in rows
    ]


CONV, SDPA, DIV = "convolution", "scaled_dot_product_attention", "div.Tensor_mode"
BATCH_NORM, MAX_POOL = "_native_batch_norm_legit_no_training", "max_pool2d_with_indices"
BILINEAR, DROPOUT, SUM = "upsample_bilinear2d.vec", "native_dropout", "sum.dim_IntList"
TANH, FLOOR = {"approximate": "tanh"}, {"rounding_mode": "floor"}


def plain_conv(t):
    return conv(t(2, 2, 5, 5), t(3, 2, 3, 3))


def plain_attention(t):
    return attention(t, 2, 2, 2, 3, 5, 16, t(2, 1, 3, 5))


def plain_mm(t):
    return t(3, 4), t(4, 5)


def plain_addmm(t):
    return t(5), t(3, 4), t(4, 5)


def plain_unary(t):
    return (t.of(-0.75, 0.5),)


def plain_softmax(t):
    return t(2, 5), 1, False


def plain_rows(t):
    return t(3, 5), 1


def plain_pool(t):
    return t(2, 4, 4), [2, 2]


def plain_draw(t):
    return drawn(t, 8)
