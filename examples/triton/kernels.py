"""Softmax, a matrix product and RMS norm in Triton.

They run on a GPU if there is one, and otherwise in Triton's interpreter. To check them:

    python -m opmux conform --load kernels.py --plugin triton --quick
"""

import contextlib
import math
import os
import threading

import torch

import opmux

# Triton reads this when it is imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import triton
import triton.language as tl

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
# opmux may call a kernel on several threads, and the interpreter keeps its state in globals.
one_at_a_time = threading.Lock() if INTERPRETED else contextlib.nullcontext()

plugin = opmux.Plugin("triton", arrays="torch", device="cpu" if INTERPRETED else "cuda")
DTYPES = ["float16", "float32"]
# On a GPU, Triton's exponentials, roots and divisions are the hardware's approximate ones.
INTRINSICS = ["fast_math", "ftz"]


def row_blocks(length: int) -> tuple[int, int]:
    """How many rows a program takes, and how many of their elements at a time."""
    columns = min(triton.next_power_of_2(length), 2048)
    return 2048 // columns, columns


@triton.jit
def softmax_kernel(
    x: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    # Offsets have 64 bits, since a tensor may have over 2^31 elements.
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    first = row // stride * length * stride + row % stride
    column = tl.arange(0, COLUMNS).to(tl.int64)[None, :]

    largest = tl.full((ROWS, COLUMNS), -float("inf"), tl.float32)
    for start in range(0, length, COLUMNS):
        inside = (row < rows) & (start + column < length)
        values = tl.load(x + first + (start + column) * stride, inside, -float("inf"))
        largest = tl.maximum(largest, values.to(tl.float32))
    shift = tl.max(largest, 1)[:, None]

    # A NaN that the maximum has dropped comes back through this sum.
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, length, COLUMNS):
        inside = (row < rows) & (start + column < length)
        values = tl.load(x + first + (start + column) * stride, inside, -float("inf"))
        sums += tl.exp(values.to(tl.float32) - shift)
    total = tl.sum(sums, 1)[:, None]

    for start in range(0, length, COLUMNS):
        inside = (row < rows) & (start + column < length)
        offsets = first + (start + column) * stride
        values = tl.load(x + offsets, inside, 0.0).to(tl.float32)
        tl.store(y + offsets, tl.exp(values - shift) / total, inside)


@plugin.kernel("aten::_softmax", DTYPES, precision=INTRINSICS)
def softmax(self: torch.Tensor, dim: int, half_to_float: bool, out: torch.Tensor) -> None:
    length = self.shape[dim] if self.ndim else 1
    rows, stride = self.numel() // length, math.prod(self.shape[dim + 1 :])
    blocks = row_blocks(length)
    with one_at_a_time:
        softmax_kernel[(triton.cdiv(rows, blocks[0]),)](self, out, rows, length, stride, *blocks)


@triton.jit
def mm_kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    tile = tl.program_id(0).to(tl.int64)
    row = tile // tl.cdiv(n, TILE) * TILE + tl.arange(0, TILE)[:, None]
    column = tile % tl.cdiv(n, TILE) * TILE + tl.arange(0, TILE)[None, :]
    sums = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        term = start + tl.arange(0, DEPTH).to(tl.int64)
        left = tl.load(a + row * k + term[None, :], (row < m) & (term[None, :] < k), 0.0)
        right = tl.load(b + term[:, None] * n + column, (term[:, None] < k) & (column < n), 0.0)
        # Triton's default for float32 is TF32, which would need precision="tf32".
        sums = tl.dot(left, right, sums, input_precision="ieee")
    tl.store(c + row * n + column, sums, (row < m) & (column < n))


@plugin.kernel("aten::mm", DTYPES)
def mm(self: torch.Tensor, mat2: torch.Tensor, out: torch.Tensor) -> None:
    (m, k), n = self.shape, mat2.shape[1]
    tile, depth = 64, 32
    tiles = triton.cdiv(m, tile) * triton.cdiv(n, tile)
    with one_at_a_time:
        mm_kernel[(tiles,)](self, mat2, out, m, n, k, tile, depth)


@triton.jit
def rms_norm_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    y: tl.tensor,
    rows: tl.tensor,
    length: tl.tensor,
    eps: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, COLUMNS).to(tl.int64)[None, :]

    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, length, COLUMNS):
        inside = (row < rows) & (start + column < length)
        values = tl.load(x + row * length + start + column, inside, 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares, 1)[:, None] / length + eps)

    for start in range(0, length, COLUMNS):
        inside = (row < rows) & (start + column < length)
        offsets = row * length + start + column
        values = tl.load(x + offsets, inside, 0.0).to(tl.float32) * scale
        if weight is not None:
            values *= tl.load(weight + start + column, start + column < length, 0.0)
        tl.store(y + offsets, values, inside)


# Models' RMS norms arrive as this op, whether they call torch.rms_norm or spell it out.
@plugin.kernel("opmux::rms_norm", DTYPES, precision=INTRINSICS)
def rms_norm(
    input: torch.Tensor, weight: torch.Tensor | None, eps: float, out: torch.Tensor
) -> None:
    length = input.shape[-1]
    rows = input.numel() // length
    blocks = row_blocks(length)
    with one_at_a_time:
        grid = (triton.cdiv(rows, blocks[0]),)
        rms_norm_kernel[grid](input, weight, out, rows, length, eps, *blocks)
