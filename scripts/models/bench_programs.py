"""Measures what a program costs beyond its kernels, and prints Markdown tables."""

import torch  # isort: skip

import argparse
import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import benchmark_models
import numpy as np
import transformers
from bench_common import MIB, add_cache_option, add_parts_argument, markdown_table, positive
from chain_files import write_chain
from file_cache import cached
from language_files import DECOMPOSED, SLOTS, TRANSFORMERS, LanguageFiles
from model_files import FORMS
from model_turns import Turns

import opmux

PARTS = {
    "seen": "Time beyond the kernels, with sizes that the program has seen",
    "new": "With ever-new sizes",
    "memory": "Memory for intermediates and scratch, against the largest live set",
    "load": "Loading a chain of kernels and views",
    "decode": "SmolLM2-135M, from transformers' static-cache export",
    "elementwise": "A chain of ten cheap elementwise ops, against one add",
}
CHAIN = 1000
NEW_SIZES = 5000
BATCH = 64
FEW_SLOTS = 256
PREFILL, DEPTH = 256, 128
ROUNDS = 9

Rows = Iterator[dict[str, str]]


class OneAdd(torch.nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x + y


class TenOps(torch.nn.Module):
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return ((((x + y) * 0.5 - y).relu() * x + 1).abs() - x).clamp(-3, 3) * y


class Benchmark:
    """Each part gives the rows of one table."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self._options = options
        self._scratch = scratch

    def seen(self) -> Rows:
        # Differences between chains leave out what a run costs once, such as its output.
        chains = (["sin"] * CHAIN, ["sin"] * 2 * CHAIN, ["t", "sin"] * CHAIN)
        short, long, viewed = (self._probe("seen", self._chain(ops))[0] for ops in chains)
        for name, seconds, target in (("Kernel", long - short, 60), ("View", viewed - short, 0)):
            time = f"{round(seconds / CHAIN * 1e9)} ns"
            yield {"Node": name, "Time for each": time, "Target": f"{target} ns"}

    def new(self) -> Rows:
        seconds, early, late = self._probe("new", self._chain(["sin"] * CHAIN), NEW_SIZES)
        yield {
            "Time for each node": f"{seconds / CHAIN * 1e9:.0f} ns",
            f"Resident after {NEW_SIZES // 10:,} sizes": f"{early / MIB:.1f} MiB",
            f"After {NEW_SIZES:,}": f"{late / MIB:.1f} MiB",
        }

    def memory(self) -> Rows:
        for name in ("resnet50", "mobilenetv2", "vit", "llama"):
            files = self._small_model(name)
            row = {"Model": f"{name}, small, batch {BATCH}"}
            for routing, backends in (("Default routing", ""), ("portable", "portable")):
                peak, live = self._probe("memory", *files, backends=backends)
                row[routing] = f"{peak / 1024:,.0f} KiB for {live / 1024:,.0f}: {peak / live:.2f}x"
            yield row | {"Target": "1.2x"}

    def load(self) -> Rows:
        for nodes in (5_000, 50_000):
            (seconds,) = self._probe("load", self._chain(["t", "sin"] * (nodes // 2)))
            each = f"{seconds / nodes * 1e6:.1f} µs"
            yield {"Nodes": f"{nodes:,}", "Time": f"{seconds:.2f} s", "For each node": each}

    def decode(self) -> Rows:
        many, few = (
            LanguageFiles("smollm2", "float32", self._options.cache, slots)
            for slots in (SLOTS, FEW_SLOTS)
        )
        needed = many.footprint()
        for name, form in zip(FORMS, (TRANSFORMERS, DECOMPOSED), strict=True):
            copied, core_seconds = self._probe("copies", many.program(form), DEPTH)
            row = {"Form": name, "Copied for a token": f"{copied / MIB:.2f} MiB"}
            row["Core's copies"] = f"{core_seconds * 1e3:.2f} ms"
            for files in (few, many):
                seconds, _ = self._probe("decode", files.program(form), DEPTH)
                row[f"Token {DEPTH} of {files.slots:,}"] = f"{seconds * 1e3:.1f} ms"
            _, peak = self._probe("decode", many.program(form), PREFILL)
            row[f"Peak after a prefill of {PREFILL}"] = f"{peak / MIB:,.0f} MiB"
            row["Weights and cache"] = f"{needed / MIB:,.0f} MiB"
            yield row | {"Ratio": f"{peak / needed:.2f}x", "Target": "1.15x"}

    def elementwise(self) -> Rows:
        runtime = opmux.Runtime(threads=self._options.threads)
        for size in (1, 4, 16):
            inputs = torch.randn(size * MIB), torch.randn(size * MIB)
            programs = {}
            for name, model in (("One add", OneAdd()), ("Ten ops", TenOps())):
                path = self._scratch / "elementwise.pt2"
                exported = torch.export.export(model, inputs)
                exported.example_inputs = None  # They would be saved too.
                torch.export.save(exported, path)
                programs[name] = functools.partial(runtime.load(path), *inputs)
                result = torch.from_numpy(np.from_dlpack(programs[name]()[0]))
                torch.testing.assert_close(result, model(*inputs))
            turns = Turns(programs, ROUNDS)
            row = {"Elements": f"{size} Mi"}
            row |= {name: f"{turns.seconds(name) * 1e3:.2f} ms" for name in programs}
            yield row | {"Ratio": f"{turns.speed('One add', 'Ten ops'):.2f}x", "Target": "2x"}

    def _probe(self, *words: object, backends: str = "") -> list[float]:
        settings = {"OPMUX_THREADS": str(self._options.threads)}
        if backends:
            settings["OPMUX_BACKENDS"] = backends
        command = ["opmux_program_probe", *map(str, words)]
        done = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE)
        if done.returncode != 0:
            raise SystemExit(f"{' '.join(command)} ended with status {done.returncode}")
        return [float(number) for number in done.stdout.split()]

    def _chain(self, ops: list[str]) -> Path:
        return write_chain(self._scratch / "chain.pt2", ops)

    def _small_model(self, name: str) -> tuple[Path, Path]:
        case = benchmark_models.build(name, small=True)
        inputs = {key: torch.cat([tensor] * BATCH) for key, tensor in case.inputs.items()}

        def write(path: Path) -> None:
            torch.export.save(torch.export.export(case.model, tuple(inputs.values())), path)

        arrays = self._scratch / "inputs.npz"
        np.savez(arrays, allow_pickle=False, **{key: x.numpy() for key, x in inputs.items()})
        return cached(self._options.cache / f"{name}-small-{BATCH}.pt2", write), arrays


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench programs", description=__doc__)
    add_parts_argument(parser, PARTS)
    add_cache_option(parser, "2.5 GB")
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options, Path(scratch))
        for part in options.parts or PARTS:
            with contextlib.redirect_stdout(sys.stderr):
                rows = list(getattr(benchmark, part)())
            print(markdown_table(PARTS[part], rows), flush=True)


if __name__ == "__main__":
    main()
