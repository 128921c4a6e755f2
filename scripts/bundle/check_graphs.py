"""Checks programs as graphs, their own and the caller's, against plain launches, bit for bit.

Its words are the stems of files that check_models.py has exported.
"""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator

import torch
from check_items import DTYPES, Findings, Items, Setting, error_of, main, require
from check_networks import inputs_of
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import opmux

# Enough runs for a program to be recorded, to see what moves, to be captured, and to be replayed.
RUNS = 8


@contextlib.contextmanager
def logged() -> Iterator[list[str]]:
    """The list gets the different lines that opmux has logged, when the block ends."""
    lines: list[str] = []
    saved = os.dup(sys.stderr.fileno())
    with tempfile.TemporaryFile("w+", errors="replace") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
        try:
            yield lines
        finally:
            os.dup2(saved, sys.stderr.fileno())
            os.close(saved)
            file.seek(0)
            lines += dict.fromkeys(file.read().splitlines())
            print(*lines, sep="\n", file=sys.stderr)


def runs_of(setting: Setting, stem: str) -> Iterator[tuple[str, list[list[Tensor]]]]:
    """For each size, the inputs of several calls. Their first differs, so a stale result shows."""
    name, dtype = stem.split(".")
    for run, given in inputs_of(name, DTYPES[dtype], setting.small).by_run.items():
        first, *others = (tensor.to(setting.device) for tensor in given)
        firsts = [
            torch.randn_like(first) if first.is_floating_point() else (first * turn) % 997
            for turn in range(1, RUNS + 1)
        ]
        yield run, [[x, *others] for x in firsts]


def load(setting: Setting, stem: str, runtime: opmux.Runtime) -> opmux.Program:
    return runtime.load(setting.folder / f"{stem}.pt2", setting.device)


def without_graphs(setting: Setting, stem: str) -> opmux.Program:
    return load(setting, stem, setting.runtime(setting.folder / "without_graphs.toml"))


def require_equal(result: opmux.Tensor, expected: opmux.Tensor, what: str) -> None:
    wanted = from_dlpack(expected)
    require(from_dlpack(result).equal(wanted), f"{what} is off by {error_of(result, wanted)}")


def as_its_own_graph(setting: Setting, stem: str) -> Findings:
    """The log also tells which calls cuDNN has turned down."""
    program, plain = load(setting, stem, setting.runtime()), without_graphs(setting, stem)
    for run, calls in runs_of(setting, stem):
        with logged() as log:
            results = [program(*call)[0] for call in calls]
        yield {run: {"log": [line[:300] for line in log[:20]]}}
        for turn, (call, result) in enumerate(zip(calls, results, strict=True)):
            require_equal(result, plain(*call)[0], f"run {turn} of {run}")
        if setting.on_gpu:
            require(not any("cannot be a graph" in line for line in log), "a capture failed")
            require(any("now one graph" in line for line in log), "no graph was made")


def in_the_callers_graph(setting: Setting, stem: str) -> Findings:
    """As the manual shows it, so the runtime changes its stream once the capture has begun."""
    runtime = setting.runtime()
    program, plain = load(setting, stem, runtime), without_graphs(setting, stem)
    for run, (fixed, *calls) in runs_of(setting, stem):
        require_equal(program(*fixed)[0], plain(*fixed)[0], f"the first run of {run}")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            runtime.use_stream("cuda", torch.cuda.current_stream().cuda_stream)
            (result,) = program(*fixed)
        runtime.use_stream("cuda", torch.cuda.current_stream().cuda_stream)
        for call in calls:
            fixed[0].copy_(call[0])
            graph.replay()
            require_equal(result, plain(*call)[0], f"a launch of {run}")
        yield {run: {"launches": len(calls)}}


def items_for(setting: Setting) -> Items:
    os.environ["OPMUX_LOG"] = "info"
    items = [as_its_own_graph, in_the_callers_graph] if setting.on_gpu else [as_its_own_graph]
    return {
        f"{stem} {item.__name__.replace('_', ' ')}": functools.partial(item, setting, stem)
        for stem in setting.words
        for item in items
    }


if __name__ == "__main__":
    main(items_for)
