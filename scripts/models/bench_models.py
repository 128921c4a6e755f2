"""Checks and times the benchmark models against their peers, and prints Markdown tables."""

# PyTorch comes before opmux, so that the two share one OpenMP.
import torch  # isort: skip

import argparse
import contextlib
import statistics
import sys
from collections import defaultdict

import first_result
import model_accuracy
import model_peers
import model_speed
import transformers
from bench_common import BOUND, MIB, add_cache_option, add_rounds_option, markdown_table, positive
from benchmark_models import NAMES
from model_files import FORMS, ModelFiles
from model_peers import PEERS
from model_speed import COMPILED
from model_turns import Turns

PARTS = ("check", "time", "load")


class Report:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.passed = True
        self._tables: dict[str, list[dict[str, str]]] = defaultdict(list)
        self._ratios: dict[str, list[float]] = defaultdict(list)
        self._forms = options.form or FORMS
        chosen = [PEERS[name] for name in options.peer or PEERS]
        self._peers = [peer for peer in chosen if not model_peers.missing_for(peer)]

    def prepare(self, files: ModelFiles) -> model_speed.Lineup:
        forms = [*self._forms, *[COMPILED] * self.options.compile]
        return model_speed.line_up(files, forms, self._peers, self.options.threads)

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
        ours, peers, left_out = self.prepare(files)
        with torch.inference_mode():
            turns = Turns(ours | peers, self.options.rounds)
        fastest = turns.fastest(peers) if peers else None
        row = {"Model": files.name}
        for name in [*ours, *self._peers]:
            row[name] = left_out.get(name) or f"{turns.seconds(name) * 1e3:.2f} ms"
            if fastest and name not in left_out:
                self._ratios[name].append(turns.speed(name, fastest))
                row[name] += f", {self._ratios[name][-1]:.2f}x"
        row["Fastest peer"] = fastest or "none"
        self._tables[self._time_title].append(row)

    def load(self, files: ModelFiles) -> None:
        tensors = [*files.case.model.parameters(), *files.case.model.buffers()]
        row = {"Model": files.name, "Weights": f"{sum(x.nbytes for x in tensors) / MIB:.0f} MiB"}
        models = {form: files.program(form) for form in self._forms}
        models |= {x: files.for_peer(x) for x in first_result.PEERS if x in self._peers}
        for name, model in models.items():
            peer = name if name in self._peers else ""
            cost = first_result.measure(model, files.inputs(), self.options.threads, peer)
            row.setdefault("Bare process", f"{cost.bare_bytes / MIB:.0f} MiB")
            row[name] = f"{cost.seconds:.2f} s, {cost.peak_bytes / MIB:.0f} MiB"
        self._tables["From loading to the first result, and peak memory"].append(row)

    @property
    def _time_title(self) -> str:
        return f"Time with {self.options.threads} threads, and speed against the fastest peer"

    def _judged(self, figure: str, passes: bool) -> str:
        self.passed &= passes
        return figure if passes else f"{figure} FAILED"

    def markdown(self) -> str:
        tables = []
        for title, rows in self._tables.items():
            last = []
            if title == self._time_title:
                # A mean over fewer models would not compare with the others.
                means = {
                    name: f"{statistics.geometric_mean(ratios):.2f}x"
                    for name, ratios in self._ratios.items()
                    if len(ratios) == len(rows)
                }
                last = [dict.fromkeys(rows[0], "") | {"Model": "Geometric mean"} | means]
            tables.append(markdown_table(title, rows + last))
        return "\n".join(tables)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench models",
        description=__doc__,
        epilog="The peers come from PyPI: onnxruntime and openvino, both with onnxscript, and "
        "executorch. inductor is torch.compile with freezing, and needs a C++ compiler.",
    )
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", choices=NAMES, help="of %(choices)s; default: all")
    add("--only", action="append", choices=PARTS, help="may be repeated; default: all")
    add("--peer", action="append", choices=PEERS, help="may be repeated; default: all installed")
    add("--form", action="append", choices=FORMS, help="of the file to time; default: both")
    add("--prepare", action="store_true", help="only make and check the files that timing needs")
    add_cache_option(parser, "7 GB")
    add("--threads", type=positive, default=torch.get_num_threads())
    add_rounds_option(parser)
    add("--compile", action="store_true", help='also time torch.compile(backend="opmux")')
    options = parser.parse_args()
    for name in options.peer or ():
        if missing := model_peers.missing_for(PEERS[name]):
            parser.error(f"--peer {name} needs {' and '.join(missing)}, which cannot be found")
    return options


def main() -> int:
    options = parse_options()
    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    report = Report(options)
    with contextlib.redirect_stdout(sys.stderr):
        for name in options.models or NAMES:
            files = ModelFiles(name, options.cache)
            for part in ["prepare"] if options.prepare else options.only or PARTS:
                print(f"{name}: {part}", flush=True)
                getattr(report, part)(files)
    print(report.markdown(), end="")
    return 0 if report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
