"""Checks the cuda plugin on this machine's GPU, within 8 minutes, and writes JSON as it goes."""

import argparse
import fnmatch
import functools
import os
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from check_steps import HERE, PASSED, Json, Report

OPMUX = str(HERE / "bin" / "opmux")
# When each part must have ended, in seconds. One that ends early leaves its time to the next.
PLUGINS, BEHAVIOUR, SUITES, KERNELS, MODELS, CPU_MODELS = 10, 60, 250, 305, 405, 470
MOST_WORKERS = 12
# A shard's report is all or nothing, so a run that is cut off needs many.
SHARDS = 16

DTYPES = ("bfloat16", "float32")
DEVICE_FILES = [f"{m}.{d}" for d in DTYPES for m in ("resnet50", "vit", "bert", "llama-1b")]
CPU_FILES = [
    *(f"{m}.float32" for m in ("resnet50", "vit", "minilm", "mobilenetv2", "distilgpt2")),
    *("llama-135m.float32", "vit.bfloat16"),
]
GRAPH_FILES = [stem for stem in DEVICE_FILES if stem.endswith("bfloat16")]
COMPARED_FILES = ["resnet50.bfloat16", "bert.bfloat16", "resnet50.float32"]

PRODUCTS = "mm addmm bmm convolution opmux::fused_linear opmux::fused_convolution"
COOPERATING = (
    "sum.dim_IntList cumsum _softmax native_layer_norm topk clone scaled_dot_product_attention "
    "opmux::rms_norm opmux::quantized_linear"
)
SANITIZED = {
    "memcheck": f"add.Tensor frexp.Tensor cat gather index_put opmux::elementwise {COOPERATING}",
    "racecheck": COOPERATING,
}

Job = Callable[[], object]


def op_flags(ops: list[str]) -> list[str]:
    return [word for op in ops for word in ("--op", op)]


class Check:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.on_gpu = options.plugin == "cuda"
        self.device = ["--device", "cuda" if self.on_gpu else "cpu"]
        self.cases = ["--cases", str(options.output.parent / "cases")]
        self.report = Report(options.output, {"plugin": options.plugin, "cpu": describe_cpu()})
        for option in ("tf32", "library_relu"):
            (folder / f"{option}.toml").write_text(f"[plugins.cuda.options]\n{option} = true\n")
        (folder / "without_graphs.toml").write_text("device_graphs = false\n")

    def wants(self, name: str) -> bool:
        return not any(fnmatch.fnmatch(name, glob) for glob in self.options.skip)

    def command(
        self, name: str, words: list[str], deadline: float = SUITES, **variables: str
    ) -> list[Job]:
        """A step is in the report from the start, so that one that never runs shows."""
        if not self.wants(name):
            return []
        self.report.update(name)
        return [functools.partial(self.report.run, name, words, deadline, **variables)]

    def script(self, name: str, script: str, words: list[str], deadline: float) -> list[Job]:
        if not self.wants(name):
            return []
        self.report.update(name)
        words = [*words, "--plugin", self.options.plugin, "--folder", str(self.folder)]
        words += ["--small"] if self.options.small else []
        return [functools.partial(self.report.run_items, name, script, words, deadline)]

    def conform(self, plugin: str, *more: str) -> list[str]:
        flags = ["--timeout", "60", "--jobs", "1", "--json", *self.cases]
        return [OPMUX, "conform", "--plugin", plugin, *flags, *more]

    def suite(self, name: str, plugin: str, shards: int, *more: str) -> Iterator[Job]:
        shards = 1 if self.options.small else shards
        for shard in (f"{index + 1}/{shards}" for index in range(shards)):
            words = self.conform(plugin, "--shard", shard, *more, *op_flags(self.options.op))
            yield from self.command(f"{name} on {plugin} {shard}", words)

    def files(self, stems: list[str]) -> list[str]:
        models = self.options.model
        return [stem for stem in stems if not models or stem.split(".")[0] in models]

    def exports(self) -> Iterator[Job]:
        """One job for each model: it exports the files, checks their graphs, and runs `compare`."""
        by_model: dict[str, list[str]] = {}
        for stem in dict.fromkeys(self.files(DEVICE_FILES + CPU_FILES)):
            by_model.setdefault(stem.split(".")[0], []).append(stem)
        for model, stems in by_model.items():
            jobs = self.script(f"export {model}", "check_models.py", ["export", *stems], SUITES)
            for stem in filter(GRAPH_FILES.__contains__, stems):
                jobs += self.script(f"graphs {stem}", "check_graphs.py", [stem], SUITES)
            for stem in filter(COMPARED_FILES.__contains__, stems):
                files = [str(self.folder / f"{stem}.{ending}") for ending in ("pt2", "safetensors")]
                first = self.options.plugin if self.on_gpu else "simd"
                flags = ["--backends", f"{first},portable", "--json", *self.device, *self.cases]
                jobs += self.command(f"compare {stem}", [OPMUX, "compare", *files, *flags])
            yield functools.partial(run_in_order, jobs)

    def gpu_jobs(self) -> Iterator[Job]:
        for option in ("tf32", "library_relu"):
            flags = ["--config", str(self.folder / f"{option}.toml"), "--max-elements", "0"]
            flags += ["--dtype", "float32" if option == "tf32" else "float32,bfloat16"]
            ops = [op for op in PRODUCTS.split() if option == "tf32" or "fused" in op]
            name = f"option {option}"
            yield from self.command(name, self.conform("cuda", *flags, *op_flags(ops)))
            if option == "library_relu" and self.wants(name):
                # This fails if the libraries' ReLU loses a NaN, which is what we want to know.
                self.report.update(name, experiment=True)
        path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
        sanitizer = shutil.which("compute-sanitizer", path=path)
        for tool, names in SANITIZED.items():
            name = f"sanitizer {tool}"
            if sanitizer is None and self.wants(name):
                self.report.update(name, output="compute-sanitizer was not found")
            elif sanitizer is not None:
                # An API error is the plugin's to handle, as when it runs out of memory.
                flags = ["--tool", tool, "--target-processes", "all", "--error-exitcode", "1"]
                flags += ["--report-api-errors", "no"] if tool == "memcheck" else []
                suite = self.conform("cuda", "--quick", "--dtype", "float16")
                words = [sanitizer, *flags, *suite, *op_flags(names.split())]
                yield from self.command(name, words, OPMUX_DEVICE_MEMORY="exact")

    def triton(self) -> list[Job]:
        words = [
            sys.executable,
            "-m",
            "opmux",
            "conform",
            "--load",
            str(HERE / "triton_kernels.py"),
        ]
        words += ["--plugin", "triton", "--quick", "--json", "--timeout", "60", "--jobs", "2"]
        words += [*self.device, *self.cases, *op_flags(self.options.op)]
        variables = {} if self.on_gpu else {"TRITON_INTERPRET": "1"}
        return self.command("triton", words, SUITES, **variables)

    def shared_jobs(self) -> Iterator[Job]:
        """What is not timed can share the machine. What matters least comes last."""
        plugin = self.options.plugin
        yield from self.exports()
        yield from self.script("bridge", "check_bridge.py", [], SUITES)
        yield from self.triton()
        if self.on_gpu:
            yield from self.gpu_jobs()
        yield from self.suite("suite", plugin, SHARDS, "--max-elements", "0")
        few = ["--dtype", "float32,bfloat16,int8"]
        for other in ("simd", "onednn"):
            yield from self.suite("suite", other, 2, "--max-elements", "0", *few)
        if not self.options.small:
            sizes = ["--max-elements", str(1 << 22), "--dtype", "float32,bfloat16"]
            yield from self.suite("large cases", plugin, 2 * SHARDS, *sizes)

    def run(self) -> None:
        first = self.command("plugins", [OPMUX, "plugins", "--json", *self.device], PLUGINS)
        before = self.script("behaviour", "check_behaviour.py", [], BEHAVIOUR)
        shared = list(self.shared_jobs())
        after = self.script("kernels", "check_kernels.py", [], KERNELS)
        for name, job, stems, deadline in (
            ("models", "device", self.files(DEVICE_FILES), MODELS),
            ("cpu models", "cpu", self.files(CPU_FILES), CPU_MODELS),
        ):
            after += self.script(name, "check_models.py", [job, *stems], deadline) if stems else []
        if not all(job() for job in first):
            return
        run_in_order(before)
        workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
        with ThreadPoolExecutor(workers) as pool:
            try:
                list(pool.map(lambda job: job(), shared))
            except BaseException:
                self.report.stop()
                raise
        run_in_order(after)
        self.report.finish()


def run_in_order(jobs: list[Job]) -> None:
    for job in jobs:
        job()


def describe_cpu() -> Json:
    text = Path("/proc/cpuinfo").read_text()
    names = re.findall(r"model name\s*: (.*)", text)
    features = sorted(set(re.findall(r"\b(?:avx|amx)\w*", text)))
    return {"name": names[0] if names else "", "cores": len(names), "features": features}


def missed_targets(name: str, values: Any) -> Iterator[str]:
    if isinstance(values, dict):
        if values.get("meets_target") is False:
            yield f"{name}: {values['against_pytorch']} times PyTorch's speed"
        for key, inner in values.items():
            yield from missed_targets(f"{name} {key}".strip(), inner)


def summarize(check: Check) -> None:
    for name, step in check.report.steps.items():
        # The report has the many steps that a failure or a deadline left no turn.
        if step["status"] == PASSED or "output" not in step:
            continue
        note = ", as it may" if step.get("experiment") else ""
        print(f"{name}: {step['status']}{note}. {step.get('output', '')[-300:].strip()}")
        for key, item in step.get("items", {}).items():
            if "error" in item:
                print(f"  {key}: {item['error'][-300:].strip()}")
    for name in ("kernels", "models") if check.on_gpu else ():
        for line in missed_targets("", check.report.steps.get(name, {}).get("items")):
            print(f"below its target: {line}")
    statuses = [step["status"] for step in check.report.steps.values()]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    print(f"Steps: {counts}. The details are in {check.options.output}.")


def main() -> int:
    models = sorted({stem.split(".")[0] for stem in DEVICE_FILES + CPU_FILES})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugin", default="cuda", help="portable tries the bundle without a GPU")
    parser.add_argument("--small", action="store_true", help="tiny tensors and models, timed once")
    parser.add_argument("--op", action="append", default=[], help="only these in the suites")
    parser.add_argument("--model", action="append", default=[], choices=models, help="only these")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="GLOB", help="not these steps"
    )
    parser.add_argument("--output", type=Path, default=Path("opmux-check.json"))
    options = parser.parse_args()
    options.output = options.output.resolve()
    if not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="opmux-check-") as folder:
        check = Check(options, Path(folder))
        try:
            check.run()
        except KeyboardInterrupt:
            check.report.stop()
    summarize(check)
    return 0 if check.report.passed else 1


if __name__ == "__main__":
    sys.exit(main())
