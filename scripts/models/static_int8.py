"""Static int8 image models, against opmux's float32 and the int8 of any installed peer."""

import argparse
import functools
import importlib
import importlib.util
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import first_result
import numpy as np
import torch
from bench_common import MIB, MOST_STEPS, SPINNING
from first_result import ONNX_RUNTIME, onnx_session
from model_speed import Contender
from static_int8_files import QUANTIZERS, UNPADDED, StaticInt8Files

import opmux

MODELS = ("resnet50", "mobilenetv2", "mobilenetv2" + UNPADDED)
FLOAT32 = "opmux, float32"
EXECUTORCH = "ExecuTorch"
# Threads that have just woken may share a core at first, so only a turn's second half counts.
TURN_SECONDS = 0.2


class Entry(NamedTuple):
    file: Path
    run: Contender
    is_peer: bool = False
    quantizer: str | None = None


def _executorch(file: Path, threads: int) -> Any:
    library = importlib.import_module("executorch.extension.pybindings.portable_lib")
    library._unsafe_reset_threadpool(threads)
    return library._load_for_executorch(str(file))


def _entries(files: StaticInt8Files, threads: int) -> dict[str, Entry]:
    arrays = dict(np.load(files.inputs()))
    runtime = opmux.Runtime(threads=threads)

    def ours(file: Path, quantizer: str | None) -> Entry:
        return Entry(file, functools.partial(runtime.load(file), **arrays), quantizer=quantizer)

    entries = {FLOAT32: ours(files.program("as exported"), None)}
    for quantizer in QUANTIZERS:
        entries[f"opmux, {quantizer} quantiser"] = ours(files.quantized(quantizer), quantizer)
    if all(map(importlib.util.find_spec, ("onnxruntime", "onnxscript"))):
        file = files.quantized_onnx()
        run = functools.partial(onnx_session(file, threads).run, None, arrays)
        entries[ONNX_RUNTIME] = Entry(file, run, is_peer=True)
    if importlib.util.find_spec("executorch"):
        file = files.quantized_executorch()
        tensors = tuple(map(torch.from_numpy, arrays.values()))
        run = functools.partial(_executorch(file, threads).forward, tensors)
        entries[EXECUTORCH] = Entry(file, run, is_peer=True)
    return entries


def _turn(entries: dict[str, Entry]) -> dict[str, float]:
    """Each runtime's median time, once the threads of the one before have stopped spinning."""
    turn = {}
    for name, entry in entries.items():
        if entry.is_peer or name == FLOAT32:
            time.sleep(SPINNING)
        times: list[float] = []
        while sum(times) < TURN_SECONDS:
            start = time.perf_counter()
            entry.run()
            times.append(time.perf_counter() - start)
        turn[name] = statistics.median(times[len(times) // 2 :])
    return turn


def _checked(files: StaticInt8Files, entry: Entry, floats: Any) -> str:
    logits = np.asarray(entry.run()[0])
    if entry.quantizer is None:
        # A peer rounds in its own places, so this only shows that it ran the same model.
        return f"correlation {np.corrcoef(logits.ravel(), floats.ravel())[0, 1]:.3f} with float32"
    expected, step = files.expected(entry.quantizer)
    steps = np.abs(logits - expected).max() / step
    is_same = expected.ravel()[logits.argmax()] == expected.max()
    verdict = "" if steps <= MOST_STEPS * 1.001 and is_same else " FAILED"
    return f"{steps:.2f} steps from PyTorch, {'the same' if is_same else 'another'} class{verdict}"


def _load_cost(files: StaticInt8Files, name: str, entry: Entry, threads: int) -> str:
    if name == EXECUTORCH:  # Its Python module cannot be loaded without PyTorch.
        return ""
    cost = first_result.measure(entry.file, files.inputs(), threads)
    return f"{cost.seconds:.2f} s, {(cost.peak_bytes - cost.bare_bytes) / MIB:.0f} MiB"


def rows(options: argparse.Namespace) -> Iterator[dict[str, str]]:
    for model in options.image_model or MODELS:
        files = StaticInt8Files(model, options.cache)
        entries = _entries(files, options.threads)
        floats = np.array(entries[FLOAT32].run()[0])
        turns = [_turn(entries) for _ in range(options.rounds)]
        times = {name: statistics.median(turn[name] for turn in turns) for name in entries}
        peers = [name for name, entry in entries.items() if entry.is_peer]
        baselines = {"float32": FLOAT32}
        if peers:
            baselines["the fastest peer"] = min(peers, key=times.__getitem__)
        for name, entry in entries.items():
            row = {"Model": model, "Runtime": name, "Time": f"{times[name] * 1e3:.2f} ms"}
            for title, baseline in baselines.items():
                ratio = statistics.median(turn[baseline] / turn[name] for turn in turns)
                row[f"Against {title}"] = f"{ratio:.2f}x"
            row["First result, and peak memory added"] = _load_cost(
                files, name, entry, options.threads
            )
            yield row | {"Result": "" if name == FLOAT32 else _checked(files, entry, floats)}
