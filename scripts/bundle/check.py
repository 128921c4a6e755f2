"""Checks the cuda plugin on this machine's GPU, within 8 minutes, and writes the result as JSON."""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
OPMUX = str(HERE / "bin" / "opmux")
# The steps run one after another, but for the two suites.
SUITE_SECONDS, SANITIZER_SECONDS, BENCHMARK_SECONDS = 270, 100, 100
WITHOUT_LARGE_CASES = ["--max-elements", "0"]
MOST_WORKERS = 8
SANITIZED_OPS = "add.Tensor frexp.Tensor cat gather sum.dim_IntList _softmax native_layer_norm topk"

Step = dict[str, Any]


def environment() -> dict[str, str]:
    """With the folders where PyTorch's packages keep cuBLASLt and cuDNN."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations or [] if spec else []
    folders = [str(lib) for root in roots for lib in Path(root).glob("*/lib")]
    folders += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    clean = {key: value for key, value in os.environ.items() if not key.startswith("OPMUX_")}
    return clean | {"LD_LIBRARY_PATH": ":".join(folders), "PYTHONPATH": str(HERE / "python")}


def run(command: list[str], seconds: float, **variables: str) -> Step:
    """A step passes if its command ends well and in time. JSON on its output becomes its result."""
    start = time.monotonic()
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env={**environment(), **variables},
        start_new_session=True,
    ) as process:
        timed_out = False
        try:
            output, errors = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            timed_out = True
            os.killpg(process.pid, signal.SIGKILL)
            output, errors = process.communicate()
    step: Step = {
        "passed": process.returncode == 0,
        "timed_out": timed_out,
        "seconds": round(time.monotonic() - start, 1),
    }
    try:
        step["result"] = json.loads(output)
        step["result"].pop("results", None)
    except json.JSONDecodeError:
        errors = output + errors
    return step | {"output": errors[-3000:]}


def conform(plugin: str, options: argparse.Namespace, *more: str) -> list[str]:
    cases = options.output.resolve().parent / "cases"
    return [OPMUX, "conform", "--plugin", plugin, "--timeout", "60", "--cases", str(cases), *more]


def sanitize(options: argparse.Namespace) -> Step:
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    if sanitizer is None:
        return {"passed": False, "output": "compute-sanitizer was not found"}
    ops = [word for op in SANITIZED_OPS.split() for word in ("--op", op)]
    ops += WITHOUT_LARGE_CASES
    # An API error is the plugin's to handle, as when it asks for more memory than there is.
    flags = ["--target-processes", "all", "--report-api-errors", "no", "--error-exitcode", "1"]
    return run(
        [sanitizer, *flags, *conform(options.plugin, options, "--dtype", "float16", *ops)],
        SANITIZER_SECONDS,
        OPMUX_DEVICE_MEMORY="exact",
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugin", default="cuda", help="portable tries the bundle without a GPU")
    parser.add_argument("--op", action="append", default=[], help="only these in the suites")
    parser.add_argument("--output", type=Path, default=Path("opmux-check.json"))
    options = parser.parse_args()
    if not options.output.resolve().parent.is_dir():
        parser.error(f"there is no folder {options.output.parent}")
    on_gpu = options.plugin == "cuda"

    steps = {
        "plugins": run([OPMUX, "plugins", "--json", "--device", "cuda" if on_gpu else "cpu"], 8)
    }
    if steps["plugins"]["passed"]:
        jobs = str(min(max(len(os.sched_getaffinity(0)) // 2, 1), MOST_WORKERS))
        more = ["--json", "--jobs", jobs, *(word for op in options.op for word in ("--op", op))]
        with ThreadPoolExecutor() as pool:
            suites = {
                name: pool.submit(run, conform(name, options, *more, *sizes), SUITE_SECONDS)
                for name, sizes in ((options.plugin, []), ("simd", WITHOUT_LARGE_CASES))
            }
        steps |= {f"suite on {name}": suite.result() for name, suite in suites.items()}
        if on_gpu:
            steps["compute-sanitizer"] = sanitize(options)
        # PyTorch would otherwise bring in the system's C++ library first, which may be too old.
        preload = str(HERE / "lib" / "libstdc++.so.6")
        benchmark = [sys.executable, str(HERE / "versus_torch.py"), options.plugin]
        steps["benchmark"] = run(benchmark, BENCHMARK_SECONDS, LD_PRELOAD=preload)

    passed = all(step["passed"] for step in steps.values())
    has_avx512 = "avx512f" in Path("/proc/cpuinfo").read_text()
    whole = {"version": 1, "passed": passed, "plugin": options.plugin, "cpu_has_avx512": has_avx512}
    options.output.write_text(json.dumps(whole | {"steps": steps}, indent=1))
    for name, step in steps.items():
        print(f"{name}: {'passed' if step['passed'] else 'FAILED ' + step['output'][-300:]}")
    for row in steps.get("benchmark", {}).get("result", {}).get("rows", []):
        if on_gpu and not row.get("meets_target"):
            print(f"below its target: {json.dumps(row)}")
    print(f"The details are in {options.output}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
