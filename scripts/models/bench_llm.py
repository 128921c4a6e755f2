"""Checks and times language models against llama.cpp and a plain read, and prints a table."""

import argparse
import contextlib
import importlib.util
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import first_result
import numpy as np
from bench_common import MIB, SPINNING, add_cache_option, has_failure, markdown_table, positive
from language_files import (
    CHAT,
    MODELS,
    PRECISIONS,
    PREFILL,
    SLOTS,
    TRANSFORMERS,
    LanguageFiles,
    Reference,
)
from plain_read import PlainRead

import opmux

USUAL_PRECISIONS = ("float32", "bfloat16", "int8", "int8-int4")
TITLES = {CHAT: "opmux", TRANSFORMERS: "opmux, transformers' export"}
HAS_PEER = all(map(importlib.util.find_spec, ("llama_cpp", "gguf")))
LEAST_TURNS = 3
SHORT_PROMPT = 5
# The peer rounds in its own places, so this only shows that it ran the same model.
LEAST_CORRELATION = 0.8


class Session(Protocol):
    weight_bytes: int

    def reset(self) -> None: ...

    def logits_after(self, tokens: Any) -> Any: ...


class Ours:
    def __init__(self, runtime: opmux.Runtime, file: Path, weight_bytes: int) -> None:
        self.file, self.weight_bytes = file, weight_bytes
        self._program = runtime.load(file)
        self._takes_positions = "cache_position" in self._program.input_names
        self._length = 0

    def reset(self) -> None:
        self._program.reset()
        self._length = 0

    def inputs(self, tokens: Any) -> dict[str, Any]:
        if not self._takes_positions:
            return {"input_ids": tokens[None]}
        return {"input_ids": tokens[None], "cache_position": np.arange(len(tokens)) + self._length}

    def logits_after(self, tokens: Any) -> Any:
        (logits,) = self._program(**self.inputs(tokens))
        self._length += len(tokens)
        return logits[0, -1].numpy()


class Times(NamedTuple):
    """The seconds of each turn."""

    prefills: dict[str, list[float]]
    decodings: dict[str, list[float]]  # of one token
    reads: list[float]


def _calls(tokens: Any) -> list[Any]:
    return [tokens[:PREFILL], *tokens[PREFILL:, None]]


def _timed_turn(session: Session, tokens: Any) -> tuple[float, float]:
    session.logits_after(tokens[:1])  # wakes its threads
    session.reset()
    times = [time.perf_counter()]
    for call in _calls(tokens):
        session.logits_after(call)
        times.append(time.perf_counter())
    return times[1] - times[0], float(np.median(np.diff(times[1:])))


def _checked(session: Session, reference: Reference, is_trained: bool) -> str:
    """Makes the very calls that are timed."""
    logits = np.array([session.logits_after(call).copy() for call in _calls(reference.tokens)])
    if not isinstance(session, Ours):
        correlation = np.corrcoef(logits.ravel(), reference.float_logits.ravel())[0, 1]
        return f"correlation {correlation:.3f}" + " FAILED" * (not correlation >= LEAST_CORRELATION)
    error = np.abs(logits - reference.logits).max() / np.abs(reference.logits).max()
    result = f"off by {error:.1e} of {reference.allowed_error:.1e} allowed"
    # Random weights leave the best tokens too close to one another.
    if is_trained and (logits.argmax(1) != reference.logits.argmax(1)).any():
        return f"{result}, other tokens FAILED"
    return result + " FAILED" * (not error <= reference.allowed_error)


def _peak_memory(session: Session, tokens: Any, threads: int) -> str:
    """It runs a short prompt, which touches little of the KV cache."""
    if not isinstance(session, Ours):
        return ""
    session.reset()
    with tempfile.NamedTemporaryFile(suffix=".npz") as inputs:
        np.savez(inputs.name, **session.inputs(tokens[:SHORT_PROMPT]))
        cost = first_result.measure(session.file, Path(inputs.name), threads)
    return f"{(cost.peak_bytes - cost.bare_bytes) / MIB:.0f} MiB"


def _median_ratio(theirs: list[float], ours: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(theirs, ours, strict=True))


def _forms(files: LanguageFiles) -> tuple[str, ...]:
    return (CHAT,) if PRECISIONS[files.precision].is_quantized else (CHAT, TRANSFORMERS)


def _make_files(files: LanguageFiles) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        for form in _forms(files):
            files.program(form)
        files.reference()
        if HAS_PEER:
            files.gguf()


def _prepare(files: LanguageFiles) -> None:
    """Makes the files in another process, to keep PyTorch's threads and memory out of this one."""
    process = multiprocessing.get_context("spawn").Process(target=_make_files, args=(files,))
    process.start()
    process.join()
    if process.exitcode != 0:
        raise SystemExit(f"cannot make the files of {files.model} in {files.precision}")


def _peers(files: LanguageFiles, threads: int, stack: contextlib.ExitStack) -> dict[str, Session]:
    """On a CPU, flash attention can speed up llama.cpp's prefill and slow down its decoding."""
    from llama_cpp_peer import LlamaCpp

    name = f"llama.cpp, {PRECISIONS[files.precision].gguf_type}"
    return {
        title: stack.enter_context(contextlib.closing(LlamaCpp(files.gguf(), SLOTS, threads, on)))
        for title, on in ((name, True), (f"{name}, no flash attention", False))
    }


def _take_turns(
    runtimes: list[dict[str, Session]], reader: PlainRead, tokens: Any, seconds: int
) -> Times:
    times = Times(defaultdict(list), defaultdict(list), [])
    end = time.perf_counter() + seconds
    while len(times.reads) < LEAST_TURNS or time.perf_counter() < end:
        for sessions in filter(None, runtimes):
            time.sleep(SPINNING)
            for name, session in sessions.items():
                prefill, decoding = _timed_turn(session, tokens)
                times.prefills[name].append(prefill)
                times.decodings[name].append(decoding)
            if sessions is runtimes[0]:
                times.reads.append(reader.seconds())
    return times


def _speed(name: str, count: int, times: dict[str, list[float]], peers: Collection[str]) -> str:
    speed = f"{count / statistics.median(times[name]):,.1f}"
    if not peers or name in peers:
        return speed
    fastest = min((times[peer] for peer in peers), key=statistics.median)
    return f"{speed}, {_median_ratio(fastest, times[name]):.2f}x"


def _rows(files: LanguageFiles, options: argparse.Namespace) -> Iterator[dict[str, str]]:
    reference, runtime = files.reference(), opmux.Runtime(threads=options.threads)
    ours: dict[str, Session] = {
        TITLES[form]: Ours(runtime, files.program(form), int(reference.weight_bytes))
        for form in _forms(files)
    }
    with contextlib.ExitStack() as stack:
        peers = _peers(files, options.threads, stack) if HAS_PEER else {}
        sessions, is_trained = ours | peers, MODELS[files.model] is not None
        results = {name: _checked(x, reference, is_trained) for name, x in sessions.items()}
        reader = PlainRead(reference.weight_bytes, runtime)
        times = _take_turns([ours, peers], reader, reference.tokens, options.seconds)

    rate = reference.weight_bytes / statistics.median(times.reads)
    for name, session in sessions.items():
        share = session.weight_bytes / reference.weight_bytes
        share *= _median_ratio(times.reads, times.decodings[name])
        row = {
            "Model": files.model,
            "Precision": files.precision,
            "Runtime": name,
            "Prefill": _speed(name, PREFILL, times.prefills, peers),
            "Decoding": _speed(name, 1, times.decodings, peers),
            "Decoding, of a plain read": f"{share:.0%} of {rate / 1e9:.0f} GB/s",
            "Weights": f"{session.weight_bytes / MIB:.0f} MiB",
        }
        if options.memory:
            row["Peak memory"] = _peak_memory(session, reference.tokens, options.threads)
        yield row | {"Turns": str(len(times.reads)), "Result": results[name]}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench llm",
        description=__doc__,
        epilog="llama.cpp is included where llama_cpp and gguf can be imported.",
    )
    add = parser.add_argument
    add(
        "precisions",
        nargs="*",
        metavar="PRECISION",
        choices=PRECISIONS,
        help="of %(choices)s, where int8-int4 has int8 activations and int4 weights; "
        "default: the first four",
    )
    add("--model", action="append", choices=MODELS, help="may be repeated; default: all")
    add_cache_option(parser, "17 GB")
    add("--threads", type=positive, default=opmux.Runtime().threads)
    add("--seconds", type=positive, default=10, help="for each precision's turns; default: 10")
    add("--memory", action="store_true", help="also measure a fresh process's peak memory")
    add("--prepare", action="store_true", help="only make the files")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    rows: list[dict[str, str]] = []
    for model in options.model or MODELS:
        for precision in options.precisions or USUAL_PRECISIONS:
            print(f"{model}: {precision}", file=sys.stderr, flush=True)
            files = LanguageFiles(model, precision, options.cache)
            _prepare(files)
            if not options.prepare:
                rows += _rows(files, options)
    if rows:
        title = f"Tokens a second with {options.threads} threads"
        title += ", and speed against the faster llama.cpp" * HAS_PEER
        print(markdown_table(title, rows), end="")
    return 1 if has_failure(rows) else 0


if __name__ == "__main__":
    sys.exit(main())
