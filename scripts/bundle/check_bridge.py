"""Runs small models under `Mode` and `torch.compile`, on the device's tensors."""

import functools
import importlib
import inspect
from typing import Any

import torch
from check_items import DTYPES, Findings, Items, Setting, error_of, main, require
from check_networks import build, inputs_of

import opmux

# PyTorch picks other kernels on a GPU for batch norm, RMS norm and attention, and by the dtype.
STEMS = ("resnet50.float32", "bert.float32", "bert.bfloat16", "llama-1b.bfloat16")
# Enough for a compiled model to become a graph.
RUNS = 6


def under_mode(model: Any, runtime: opmux.Runtime) -> Any:
    def run(*args: torch.Tensor) -> Any:
        with opmux.torch.Mode(runtime):
            return model(*args)

    return run


def adapt_to_older_pytorch() -> None:
    """The backend is made for 2.14, and a GPU's machine may have an earlier release.

    For these models, those lack only a keyword that spares them writing out the constants.
    """
    capture: Any = importlib.import_module("opmux.torch._capture")
    serialize = capture.serialize
    if "serialize_constants" not in inspect.signature(serialize).parameters:
        capture.serialize = lambda program, serialize_constants: serialize(program)


def compiled(model: Any, runtime: opmux.Runtime) -> Any:
    adapt_to_older_pytorch()
    options: Any = {"runtime": runtime}
    return torch.compile(model, backend=opmux.torch.backend, fullgraph=True, options=options)


def check(setting: Setting, stem: str, wrap: Any) -> Findings:
    name, dtype = stem.split(".")
    model, twin = (build(name, DTYPES[dtype], True, setting.device) for _ in range(2))
    given = next(iter(inputs_of(name, DTYPES[dtype], True).by_run.values()))
    first, *others = (tensor.to(setting.device) for tensor in given)
    ours = wrap(model, setting.runtime())
    errors = []
    for turn in range(1 if setting.small else RUNS):
        # The runtime has to follow PyTorch from the default stream to others.
        if turn > 0 and setting.on_gpu:
            torch.cuda.synchronize()
            setting.use_side_stream()
        x = first.roll(turn, -1)
        result = ours(x, *others)
        require(result.device == x.device, f"the result is on {result.device}")
        errors.append(error_of(result, twin(x, *others)))
    yield {"errors": errors, "pytorch": torch.__version__}
    require(max(errors) < (1e-4 if dtype == "float32" else 0.05), "a result is wrong")


def items_for(setting: Setting) -> Items:
    ways = {"Mode": under_mode} | ({} if setting.small else {"torch.compile": compiled})
    return {
        f"{way} {stem}": functools.partial(check, setting, stem, wrap)
        for way, wrap in ways.items()
        for stem in STEMS
    }


if __name__ == "__main__":
    main(items_for)
