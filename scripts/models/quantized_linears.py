"""Times opmux::quantized_linear against opmux's own float32 layer."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from bench_common import BOUND

import opmux

# Rows x depth x columns
SHAPES = ((1, 4096, 11008), (1, 576, 1536), (4, 4096, 4096), (256, 576, 1536), (256, 2048, 2048))
# As in a model, a layer of a few rows finds its weights in memory, not in a cache. So a turn goes
# through copies that have this many bytes in all.
STREAMED_BYTES = 128 << 20
FEW_ROWS = 8


class Recipe(NamedTuple):
    weight: str
    group: int | None = None  # or one scale for each channel
    int8_input: bool = False


RECIPES = {
    "int8 weights": Recipe("int8"),
    "int4 weights": Recipe("int4", 32),
    "float8 weights": Recipe("float8"),
    "int8 inputs, int8 weights": Recipe("int8", None, True),
    "int8 inputs, int4 weights": Recipe("int4", 32, True),
}


class Layer(NamedTuple):
    op: str
    inputs: list[torch.Tensor | None]
    weights: list[torch.Tensor | None]
    expected: torch.Tensor

    @property
    def weight_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.weights if tensor is not None)


def _float_layer(rows: int, depth: int, columns: int) -> Layer:
    x, weight = torch.randn(rows, depth), torch.rand(columns, depth)
    return Layer("opmux::fused_linear", [x], [weight], x @ weight.T)


def _quantized_layer(recipe: Recipe, rows: int, depth: int, columns: int) -> Layer:
    limit = 8 if recipe.weight == "int4" else 128
    weight = values = torch.randint(-limit, limit, (columns, depth), dtype=torch.int8)
    if recipe.weight == "float8":
        weight = values = values.to(torch.float8_e4m3fn)
    elif recipe.weight == "int4":
        stored = (values + 8).view(torch.uint8)
        weight = stored[:, 0::2] | stored[:, 1::2] << 4
    scale = torch.rand(columns, depth // (recipe.group or depth))
    real = values.float().view(*scale.shape, -1).mul_(scale[..., None]).view(columns, depth)
    x = torch.randn(rows, depth)
    inputs: list[torch.Tensor | None] = [x, None, None]
    if recipe.int8_input:
        steps = torch.randint(-128, 128, (rows, depth), dtype=torch.int8)
        step, zero_point = torch.rand(rows, 1), torch.randint(-9, 9, (rows, 1), dtype=torch.int32)
        x, inputs = (steps - zero_point) * step, [steps, step, zero_point]
    return Layer("opmux::quantized_linear", inputs, [weight, scale, None], x @ real.T)


def _calls(runtime: opmux.Runtime, layer: Layer) -> list[Callable[[], object]]:
    """One call for each copy of the weights. Each has run once, and was right."""
    out = torch.empty_like(layer.expected)
    copies = -(-STREAMED_BYTES // layer.weight_bytes) if len(out) <= FEW_ROWS else 2
    options = {"out_dtype": "float32"} if len(layer.inputs) > 1 else {}
    # opmux's own tensors cost least to pass.
    *inputs, result = (
        None if x is None else runtime.call("aten::alias", x) for x in (*layer.inputs, out)
    )
    calls: list[Callable[[], object]] = []
    for _ in range(copies):
        weights = (None if x is None else runtime.constant(x.clone()) for x in layer.weights)
        calls.append(
            functools.partial(runtime.call, layer.op, *inputs, *weights, **options, out=result)
        )
        out.zero_()
        calls[-1]()
        if not (out - layer.expected).abs().max() <= BOUND * layer.expected.abs().max():
            raise SystemExit(f"{layer.op} is wrong for an output of shape {tuple(out.shape)}")
    return calls


def _seconds_for_each(calls: list[Callable[[], object]]) -> float:
    start = time.perf_counter()
    for call in calls:
        call()
    return (time.perf_counter() - start) / len(calls)


def _row(shape: tuple[int, int, int], options: argparse.Namespace) -> dict[str, str]:
    runtime = opmux.Runtime(threads=options.threads)
    layers = {"float32": _float_layer(*shape)}
    layers |= {name: _quantized_layer(recipe, *shape) for name, recipe in RECIPES.items()}
    calls = {name: _calls(runtime, layer) for name, layer in layers.items()}
    turns = [
        {name: _seconds_for_each(each) for name, each in calls.items()}
        for _ in range(options.rounds)
    ]
    row = {"Rows × depth × columns": " × ".join(map(str, shape))}  # noqa: RUF001
    for name, layer in layers.items():
        seconds = statistics.median(turn[name] for turn in turns)
        ratio = statistics.median(turn["float32"] / turn[name] for turn in turns)
        rate = f"{2 * shape[0] * shape[1] * shape[2] / seconds / 1e9:,.0f} GOP/s"
        if shape[0] <= FEW_ROWS:
            rate = f"{layer.weight_bytes / seconds / 1e9:.0f} GB/s"
        row[name] = f"{seconds * 1e6:,.0f} µs, {rate}, {ratio:.2f}x"
    return row


def rows(options: argparse.Namespace) -> Iterator[dict[str, str]]:
    torch.manual_seed(0)
    for shape in SHAPES:
        yield _row(shape, options)
