"""Checks and times models in onednn's subgraphs, and the partition, and prints Markdown tables."""

import torch  # isort: skip

import argparse
import contextlib
import functools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from bench_common import (
    BOUND,
    add_cache_option,
    add_parts_argument,
    add_rounds_option,
    has_failure,
    is_within_most_steps,
    markdown_table,
    positive,
)
from chain_files import write_chain
from model_accuracy import error_of
from model_turns import Turns
from static_int8_files import StaticInt8Files

import opmux

MODELS = ("resnet50", "minilm")
SUBGRAPHS, KERNELS, DEFAULT = "subgraphs", "onednn's kernels", "default routing"
CONFIGS = {
    SUBGRAPHS: "[plugins.onednn]\noptions = { subgraphs = true }\n",
    KERNELS: "[plugins.onednn]\npriority = 200\n",
    DEFAULT: "",
}
NODES = 50_000

Rows = Iterator[dict[str, str]]


class Benchmark:
    """Each part gives the rows of one table."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self._options = options
        self._scratch = scratch
        self._configs = {name: scratch / f"{place}.toml" for place, name in enumerate(CONFIGS)}
        for name, path in self._configs.items():
            path.write_text(CONFIGS[name])

    def models(self) -> Rows:
        for model in MODELS:
            files = StaticInt8Files(model, self._options.cache)
            arrays = dict(np.load(files.inputs()))
            forms = {"float32": files.program("as exported"), "int8": files.quantized("x86")}
            for precision, file in forms.items():
                runs = {
                    name: functools.partial(self._runtime(name).load(file), **arrays)
                    for name in CONFIGS
                }
                turns = Turns(runs, self._options.rounds)
                row = {"Model": f"{model}, {precision}"} | self._shares(file, files.inputs())
                row["Time"] = f"{turns.seconds(SUBGRAPHS) * 1e3:.2f} ms"
                for other in (KERNELS, DEFAULT):
                    row[f"Against {other}"] = f"{turns.speed(SUBGRAPHS, other):.2f}x"
                yield row | {"From PyTorch": self._checked(files, precision, runs[SUBGRAPHS]())}

    def partition(self) -> Rows:
        # onednn claims tanh and leaves sin. The chain's length varies, so nothing is compiled yet.
        chains = {"One subgraph": ["tanh", "tanh"], f"{NODES // 2:,} subgraphs": ["tanh", "sin"]}
        for name, pair in chains.items():
            file = write_chain(self._scratch / "chain.pt2", pair * (NODES // 2))
            row = {f"{NODES:,} nodes": name}
            for config, title in ((SUBGRAPHS, "Loading, with the partition"), (DEFAULT, "Without")):
                runtime, start = self._runtime(config), time.perf_counter()
                program = runtime.load(file)
                row[title] = f"{time.perf_counter() - start:.2f} s"
                del program
            yield row

    def _runtime(self, config: str) -> opmux.Runtime:
        return opmux.Runtime(config=self._configs[config], threads=self._options.threads)

    def _shares(self, file: Path, inputs: Path) -> dict[str, str]:
        command = ["opmux", "run", file, inputs, "--config", self._configs[SUBGRAPHS]]
        printed = subprocess.check_output([*map(str, command), "--profile", "--json"])
        profile = json.loads(printed)["profile"]
        nodes, seconds = (
            sum(subgraph[key] for subgraph in profile["subgraphs"]) for key in ("nodes", "seconds")
        )
        return {
            "Subgraphs": str(len(profile["subgraphs"])),
            "Nodes inside": str(nodes),
            "Kernel calls outside": str(sum(op["calls"] for op in profile["ops"])),
            "Time inside": f"{seconds / profile['kernel_seconds']:.0%}",
        }

    @staticmethod
    def _checked(files: StaticInt8Files, precision: str, outputs: tuple[opmux.Tensor, ...]) -> str:
        if precision == "float32":
            error = error_of(outputs, files.expected_outputs())
            return f"{error:.0e}{'' if error <= BOUND else ' FAILED'}"
        expected, step = files.expected("x86")
        steps = np.abs(np.asarray(outputs[0]) - expected).max() / step
        return f"{steps:.2f} steps{'' if is_within_most_steps(steps) else ' FAILED'}"


PARTS = {"models": "Models in onednn's subgraphs", "partition": "Partitioning a chain"}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench subgraphs", description=__doc__)
    add_parts_argument(parser, PARTS)
    add_cache_option(parser, "0.3 GB")
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    add_rounds_option(parser)
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    passed = True
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(options, Path(scratch))
        for part in options.parts or PARTS:
            with contextlib.redirect_stdout(sys.stderr):
                rows = list(getattr(benchmark, part)())
            print(
                markdown_table(f"{PARTS[part]}, with {options.threads} threads", rows), flush=True
            )
            passed &= not has_failure(rows)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
