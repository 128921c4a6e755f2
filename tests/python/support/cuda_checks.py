"""Runs models on the simulated GPU, which registers its ops with the cuda plugin's own code."""

import shutil
from pathlib import Path

import torch
from model_checks import CPU

import opmux

SIMULATED = Path(shutil.which("opmux")).parent.parent / "test-plugins/simulated.so"


def simulated_runtime():
    """It has no other backend and no host fallback, so an op that cuda lacks is an error."""
    return opmux.Runtime(plugins=[SIMULATED], backends=["simulated"])


def on_cpu(tensor):
    return torch.from_dlpack(tensor.__dlpack__(dl_device=CPU))


def run_as_on_cuda(path, *calls):
    """The model's outputs for each tuple of inputs in turn."""
    program = simulated_runtime().load(path, device="ext")
    return [[on_cpu(output) for output in program(*inputs)] for inputs in calls]
