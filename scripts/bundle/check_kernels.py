"""Checks and times single ops against the installed PyTorch, on the same tensors and stream."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from check_items import DTYPES, Findings, Items, Setting, main, require
from check_timing import Call, captured, copy_of, seconds_in_turns
from torch.utils.dlpack import from_dlpack

import opmux

TARGET = 0.9
CALLS_PER_GRAPH = 10


class Random(NamedTuple):
    """A tensor to be made: `plain`, `transposed`, `channels_last`, `mask`, or `indices`."""

    shape: tuple[int, ...]
    kind: str = "plain"

    def __repr__(self) -> str:
        return f"{'T' if self.kind == 'plain' else self.kind}{list(self.shape)}"

    def make(self, device: str, dtype: torch.dtype) -> torch.Tensor:
        if self.kind == "indices":
            return torch.randint(self.shape[0], self.shape, device=device)
        if self.kind == "transposed":
            return torch.randn(self.shape[::-1], device=device, dtype=dtype).t()
        tensor = torch.randn(self.shape, device=device, dtype=dtype)
        if self.kind == "channels_last":
            return tensor.contiguous(memory_format=torch.channels_last)
        return tensor > -1 if self.kind == "mask" else tensor


class Row(NamedTuple):
    op: str
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    def __str__(self) -> str:
        named = (f"{key}={value}" for key, value in self.keywords.items())
        return f"{self.op}({', '.join([*map(repr, self.args), *named])})"


def rows(small: bool) -> Iterator[Row]:
    def sized(size: int) -> int:
        return max(size // 64, min(size, 4)) if small else size

    def t(*shape: int, kind: str = "plain") -> Random:
        return Random(tuple(map(sized, shape)), kind)

    def row(op: str, *args: Any, **keywords: Any) -> Row:
        return Row(op, args, keywords)

    x, line, vocabulary = t(8192, 8192), t(8192), 128_256
    yield from (row("add.Tensor", x, other) for other in (x, line))
    yield from (row(op, x) for op in ("exp", "gelu", "frexp.Tensor"))
    yield row("where.self", t(8192, 8192, kind="mask"), x, x)
    yield from (row("sum.dim_IntList", x, dims) for dims in ([0], [1], [0, 1]))
    yield row("amax", x, [1])
    for count, width in ((8192, 8192), (65536, 1024)):
        yield row("_softmax", t(count, width), 1, False)
        yield row("layer_norm", t(count, width), [sized(width)], t(width), t(width))
    yield row("rms_norm", t(8192, 2048), [sized(2048)], t(2048), 1e-5)
    yield row("group_norm", t(32, 128, 56, 56), sized(32), t(128), t(128))
    yield row("mm", t(4096, 4096), t(4096, 4096))
    yield row("linear", t(4096, 768), t(3072, 768), t(3072))
    yield from (row("linear", t(count, 4096), t(14336, 4096)) for count in (1, 16))
    yield row("_softmax", t(1, vocabulary), 1, False)
    yield from (row("topk", t(count, vocabulary), 50) for count in (1, 32))
    yield row("clone", t(8192, 8192, kind="transposed"), memory_format=torch.contiguous_format)
    yield row("clone", t(64, 128, 56, 56), memory_format=torch.channels_last)
    yield row("embedding", t(32000, 2048), t(8192, kind="indices"))
    attention = "scaled_dot_product_attention"
    yield row(attention, *[t(32, 12, 197, 64)] * 3)
    yield row(attention, *[t(32, 12, 128, 64)] * 3, t(32, 1, 1, 128, kind="mask"))
    yield row(attention, *[t(1, 32, 2048, 128)] * 3, is_causal=True)
    yield row(attention, t(1, 32, 1, 128), *[t(1, 8, 4096, 128)] * 2, enable_gqa=True)
    for kind in ("plain", "channels_last"):
        images = t(64, 128, 56, 56, kind=kind)
        yield row("conv2d", images, t(128, 128, 3, 3, kind=kind), None, [1, 1], [1, 1])
        yield row("conv2d", images, t(128, 1, 3, 3), t(128), [1, 1], [1, 1], [1, 1], sized(128))


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def measure(setting: Setting, runtime: opmux.Runtime, row: Row, dtype: torch.dtype) -> Findings:
    name, _, overload = row.op.partition(".")
    given = [arg.make(setting.device, dtype) if type(arg) is Random else arg for arg in row.args]
    tensors = [arg for arg in given if isinstance(arg, torch.Tensor)]
    # Taken over once, so that DLPack's cost is not timed.
    taken = [runtime.call("aten::alias", arg) if torch.is_tensor(arg) else arg for arg in given]
    op = getattr(getattr(torch.ops.aten, name), overload or "default")
    theirs = functools.partial(op, *given, **row.keywords)
    ours = functools.partial(runtime.call, f"aten::{row.op}", *taken, **row.keywords)

    expected = as_list(theirs())
    tolerance = 1e-4 if dtype == torch.float32 else 2e-2
    # A total of random signs may be small beside its terms.
    floor = tensors[0].numel() ** 0.5 if expected[0].numel() == 1 else 0
    # Equal values may come in any order, so topk's indices are left to the suite.
    for result, wanted in list(zip(as_list(ours()), expected, strict=True))[: 2 - (name == "topk")]:
        error = float((from_dlpack(result).float() - wanted.float()).abs().max())
        allowed = tolerance * max(float(wanted.abs().max()), floor)
        require(error <= allowed, f"the result is off by {error}, but may be by {allowed}")

    copy = copy_of(sum(tensor.nbytes for tensor in tensors + expected), setting.device)
    calls: dict[str, Call] = {"opmux": ours, "pytorch": theirs, "copy": copy}
    seconds = seconds_in_turns(calls, setting.on_gpu, setting.small)
    yield {"seconds": seconds} | speeds_of(seconds)
    if setting.on_gpu:
        # Without Python's and the launches' share, which is most of a short call.
        graphs = {key: captured(call, CALLS_PER_GRAPH) for key, call in calls.items()}
        seconds = seconds_in_turns(graphs, True, setting.small)
        each = {key: value / CALLS_PER_GRAPH for key, value in seconds.items()}
        yield {"seconds_in_a_graph": each} | speeds_of(each)


def speeds_of(seconds: dict[str, float]) -> dict[str, Any]:
    speed, share = (round(seconds[key] / seconds["opmux"], 3) for key in ("pytorch", "copy"))
    return {"against_pytorch": speed, "share_of_a_copy": share, "meets_target": speed >= TARGET}


def items_for(setting: Setting) -> Items:
    setting.use_side_stream()
    runtime = setting.runtime()

    def item(row: Row, dtype: torch.dtype) -> Findings:
        yield from measure(setting, runtime, row, dtype)
        runtime.release_device_memory(captured=True)

    return {
        f"{name} {row}": functools.partial(item, row, dtype)
        for name, dtype in DTYPES.items()
        for row in rows(setting.small)
    }


if __name__ == "__main__":
    main(items_for)
