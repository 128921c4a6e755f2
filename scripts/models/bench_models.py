"""Checks and times the benchmark models, and prints Markdown tables."""

# PyTorch comes before opmux, so that the two share one OpenMP.
import torch  # isort: skip

import argparse
import contextlib
import importlib.util
import statistics
import sys
from collections import defaultdict

import first_result
import model_accuracy
import model_speed
import transformers
from bench_common import BOUND, MIB, add_cache_option, markdown_table, positive
from benchmark_models import NAMES
from first_result import ONNX_RUNTIME
from model_files import FORMS, ModelFiles
from model_speed import COMPILED, PYTORCH

PARTS = ("check", "time", "load")


class Report:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.passed = True
        self._tables: dict[str, list[dict[str, str]]] = defaultdict(list)
        self._ratios: dict[str, list[float]] = defaultdict(list)
        installed = all(map(importlib.util.find_spec, ("onnxruntime", "onnxscript")))
        self._extras = [COMPILED] * options.compile + [ONNX_RUNTIME] * installed

    def check(self, files: ModelFiles) -> None:
        row = {"Model": files.name}
        for routing, form, error in model_accuracy.errors(files, self.options.threads):
            row[f"{routing}, {form}"] = self._judged(f"{error:.1e}", error <= BOUND)
        self._tables["Largest error, as a share of PyTorch's largest output value"].append(row)
        if files.name == "distilgpt2":
            row, total = {"Model": files.name}, model_accuracy.NEW_TOKENS
            for routing, same in model_accuracy.greedy_matches(files, self.options.threads):
                row[routing] = self._judged(f"{same} of {total}", same == total)
            self._tables["Greedy tokens that are PyTorch's"].append(row)

    def time(self, files: ModelFiles) -> None:
        row = {"Model": files.name}
        timed = model_speed.measure(files, self.options.threads, self.options.rounds, self._extras)
        for name, (seconds, ratio) in timed.items():
            row[name] = f"{seconds * 1e3:.1f} ms" + ("" if name == PYTORCH else f", {ratio:.2f}x")
            self._ratios[name].append(ratio)
        self._tables[self._time_title].append(row)

    def load(self, files: ModelFiles) -> None:
        tensors = [*files.case.model.parameters(), *files.case.model.buffers()]
        row = {"Model": files.name, "Weights": f"{sum(x.nbytes for x in tensors) / MIB:.0f} MiB"}
        models = {form: files.program(form) for form in FORMS}
        if ONNX_RUNTIME in self._extras:
            models[ONNX_RUNTIME] = files.onnx()
        for name, model in models.items():
            cost = first_result.measure(model, files.inputs(), self.options.threads)
            row.setdefault("Bare process", f"{cost.bare_bytes / MIB:.0f} MiB")
            row[name] = f"{cost.seconds:.2f} s, {cost.peak_bytes / MIB:.0f} MiB"
        self._tables["From loading to the first result, and peak memory"].append(row)

    @property
    def _time_title(self) -> str:
        return f"Time with {self.options.threads} threads, and speed against PyTorch eager"

    def _judged(self, figure: str, passes: bool) -> str:
        self.passed &= passes
        return figure if passes else f"{figure} FAILED"

    def markdown(self) -> str:
        tables = []
        for title, rows in self._tables.items():
            last = []
            if title == self._time_title:
                means = {x: f"{statistics.geometric_mean(y):.2f}x" for x, y in self._ratios.items()}
                last = [{"Model": "Geometric mean"} | means]
            tables.append(markdown_table(title, rows + last))
        return "\n".join(tables)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench models",
        description=__doc__,
        epilog="ONNX Runtime is included where onnxruntime and onnxscript can be imported.",
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", choices=NAMES, help="of %(choices)s; default: all")
    add("--only", action="append", choices=PARTS, help="may be repeated; default: all")
    add_cache_option(parser, "5 GB")
    add("--threads", type=positive, default=torch.get_num_threads())
    add("--rounds", type=positive, default=15, help="turns of each runtime; default: %(default)s")
    add("--compile", action="store_true", help='also time torch.compile(backend="opmux")')
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    report = Report(options)
    with contextlib.redirect_stdout(sys.stderr):
        for name in options.models or NAMES:
            files = ModelFiles(name, options.cache)
            for part in options.only or PARTS:
                print(f"{name}: {part}", flush=True)
                getattr(report, part)(files)
    print(report.markdown(), end="")
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
