"""What the check's scripts share: their options, and a line of JSON for each thing they learn."""

import argparse
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from check_steps import FAILED, NOT_RUN, PASSED, RUNNING
from torch.utils.dlpack import from_dlpack

import opmux

# An item yields its findings as it goes, and fails by raising.
Findings = Iterator[dict[str, Any]]
Items = dict[str, Callable[[], Findings]]
DTYPES = {"bfloat16": torch.bfloat16, "float32": torch.float32}


@dataclass(frozen=True)
class Setting:
    plugin: str
    small: bool
    folder: Path
    words: list[str]

    @property
    def on_gpu(self) -> bool:
        return self.plugin == "cuda"

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpu else "cpu"

    def runtime(self, config: Path | None = None) -> opmux.Runtime:
        """One that shares PyTorch's current stream."""
        # portable folds a model's constants on the CPU.
        runtime = opmux.Runtime(backends=dict.fromkeys([self.plugin, "portable"]), config=config)
        if self.on_gpu:
            runtime.use_stream("cuda", torch.cuda.current_stream().cuda_stream)
        return runtime

    def use_side_stream(self) -> None:
        """CUDA cannot capture the default stream."""
        if self.on_gpu:
            torch.cuda.set_stream(torch.cuda.Stream())


def require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def error_of(actual: Any, expected: torch.Tensor) -> float:
    """The largest difference, as a share of the largest value. A NaN counts as 1."""
    result = from_dlpack(actual)
    require(result.shape == expected.shape, f"the shape is {result.shape}, not {expected.shape}")
    difference = (result.float() - expected.float()).abs().max() / expected.float().abs().max()
    return float(difference.nan_to_num(1, 1))


def main(items_for: Callable[[Setting], Items]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--plugin", required=True)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--skip", type=int, default=0)
    options = parser.parse_args()
    # What a library prints must not get among the findings.
    findings = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def say(values: dict[str, dict[str, Any]]) -> None:
        print(json.dumps(values), file=findings, flush=True)

    # opmux leaves TF32 off unless asked, and so does PyTorch for matrix products.
    torch.backends.cudnn.allow_tf32 = False
    torch.set_grad_enabled(False)
    setting = Setting(options.plugin, options.small, options.folder, options.words)
    items = list(items_for(setting).items())[options.skip :]
    say({name: {"status": NOT_RUN} for name, _ in items})
    for name, item in items:
        say({name: {"status": RUNNING}})
        torch.manual_seed(0)
        try:
            for values in item():
                say({name: values})
            say({name: {"status": PASSED}})
        except Exception:  # whatever went wrong is a finding
            say({name: {"status": FAILED, "error": traceback.format_exc(-2)[-1000:]}})
            # If the fault has broken CUDA, this ends the process, and a new one goes on.
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
