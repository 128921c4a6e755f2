"""Static int8 image models, against opmux's float32 and the int8 of any installed peer."""

import argparse
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import first_result
import model_peers
import numpy as np
from bench_common import MIB, is_within_most_steps
from model_peers import EXECUTORCH, ONNX_RUNTIME, Contender
from model_turns import Turns
from static_int8_files import QUANTIZERS, UNPADDED, StaticInt8Files

import opmux

MODELS = ("resnet50", "mobilenetv2", "mobilenetv2" + UNPADDED)
FLOAT32 = "opmux, float32"


class Entry(NamedTuple):
    file: Path
    run: Contender
    is_peer: bool = False
    quantizer: str | None = None


def _entries(files: StaticInt8Files, threads: int) -> dict[str, Entry]:
    arrays = dict(np.load(files.inputs()))
    runtime = opmux.Runtime(threads=threads)

    def ours(file: Path, quantizer: str | None) -> Entry:
        return Entry(file, functools.partial(runtime.load(file), **arrays), quantizer=quantizer)

    entries = {FLOAT32: ours(files.program("as exported"), None)}
    for quantizer in QUANTIZERS:
        entries[f"opmux, {quantizer} quantiser"] = ours(files.quantized(quantizer), quantizer)
    writers = {ONNX_RUNTIME: files.quantized_onnx, EXECUTORCH: files.quantized_executorch}
    for peer, write in writers.items():
        if not model_peers.missing_for(peer):
            file = write()
            entries[peer] = Entry(file, model_peers.load(peer, file, arrays, threads), is_peer=True)
    return entries


def _checked(files: StaticInt8Files, entry: Entry, floats: Any) -> str:
    logits = np.asarray(entry.run()[0])
    if entry.quantizer is None:
        # A peer rounds in its own places, so this only shows that it ran the same model.
        return f"correlation {np.corrcoef(logits.ravel(), floats.ravel())[0, 1]:.3f} with float32"
    expected, step = files.expected(entry.quantizer)
    steps = np.abs(logits - expected).max() / step
    is_same = expected.ravel()[logits.argmax()] == expected.max()
    verdict = "" if is_within_most_steps(steps) and is_same else " FAILED"
    return f"{steps:.2f} steps from PyTorch, {'the same' if is_same else 'another'} class{verdict}"


def _load_cost(files: StaticInt8Files, name: str, entry: Entry, threads: int) -> str:
    if entry.is_peer and name not in first_result.PEERS:
        return ""
    cost = first_result.measure(entry.file, files.inputs(), threads, name if entry.is_peer else "")
    return f"{cost.seconds:.2f} s, {(cost.peak_bytes - cost.bare_bytes) / MIB:.0f} MiB"


def rows(options: argparse.Namespace) -> Iterator[dict[str, str]]:
    for model in options.image_model or MODELS:
        files = StaticInt8Files(model, options.cache)
        entries = _entries(files, options.threads)
        floats = np.array(entries[FLOAT32].run()[0])
        turns = Turns({name: entry.run for name, entry in entries.items()}, options.rounds)
        peers = [name for name, entry in entries.items() if entry.is_peer]
        baselines = {"float32": FLOAT32}
        if peers:
            baselines["the fastest peer"] = turns.fastest(peers)
        for name, entry in entries.items():
            row = {"Model": model, "Runtime": name, "Time": f"{turns.seconds(name) * 1e3:.2f} ms"}
            for title, baseline in baselines.items():
                row[f"Against {title}"] = f"{turns.speed(name, baseline):.2f}x"
            row["First result, and peak memory added"] = _load_cost(
                files, name, entry, options.threads
            )
            yield row | {"Result": "" if name == FLOAT32 else _checked(files, entry, floats)}
