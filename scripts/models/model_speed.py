"""Times the runtimes in turn, in one process and with the same threads."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from bench_common import BOUND, SPINNING
from first_result import ONNX_RUNTIME, onnx_session
from model_accuracy import error_of
from model_files import FORMS, ModelFiles

import opmux

PYTORCH = "PyTorch"
COMPILED = "torch.compile"

Contender = Callable[[], Sequence[Any]]


def _contenders(files: ModelFiles, threads: int, extras: Sequence[str]) -> dict[str, Contender]:
    model, args = files.case.model, files.case.args
    runtime = opmux.Runtime(threads=threads)
    found: dict[str, Contender] = {PYTORCH: functools.partial(model, *args)}
    for form in FORMS:
        found[form] = functools.partial(runtime.load(files.program(form)), *args)
    if COMPILED in extras:
        torch.compiler.reset()
        options: Any = {"runtime": runtime}
        compiled = torch.compile(model, backend="opmux", options=options)
        found[COMPILED] = functools.partial(compiled, *args)
    if ONNX_RUNTIME in extras:
        arrays = {name: tensor.numpy() for name, tensor in files.case.inputs.items()}
        session = onnx_session(files.onnx(), threads)
        found[ONNX_RUNTIME] = functools.partial(session.run, None, arrays)
    return found


def measure(
    files: ModelFiles, threads: int, rounds: int, extras: Sequence[str]
) -> dict[str, tuple[float, float]]:
    """For each runtime, its median time, and the median of PyTorch's time over its own."""
    contenders = _contenders(files, threads, extras)
    expected = files.case.expected()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    with torch.inference_mode():
        for name, run in contenders.items():
            if not (error := error_of(run(), expected)) <= BOUND:
                raise SystemExit(f"{files.name}, {name}: off by {error:.1e}; is the cache stale?")
        for _ in range(rounds):
            for name, run in contenders.items():
                if name == ONNX_RUNTIME:
                    time.sleep(SPINNING)
                run()  # wakes its threads, and takes the caches back
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
    return {
        name: (
            statistics.median(own),
            statistics.median(peer / ours for peer, ours in zip(times[PYTORCH], own, strict=True)),
        )
        for name, own in times.items()
    }
