"""Exports the models with the installed PyTorch, and checks and times them against it.

Its words are `export`, `device` or `cpu`, and then files' stems, such as `vit.bfloat16`.
"""

import ctypes
import functools
import json
import os
import time
from pathlib import Path
from typing import Any

import torch
from check_items import DTYPES, Findings, Items, Setting, error_of, main, require
from check_networks import build, inputs_of
from check_timing import Call, captured, copy_of, seconds_in_turns
from torch import Tensor

import opmux

DECODING_TARGET = 0.7
CPU_BACKENDS = {
    "simd and onednn": ["simd", "onednn", "portable"],
    "simd": ["simd", "portable"],
    "onednn first": ["onednn", "simd", "portable"],
}


def parse(stem: str) -> tuple[str, torch.dtype]:
    name, dtype = stem.split(".")
    return name, DTYPES[dtype]


def save_input(tensor: Tensor, file: Path) -> None:
    """As a .safetensors file, which has bfloat16 and needs no NumPy."""
    dtype = {torch.float32: "F32", torch.bfloat16: "BF16", torch.int64: "I64"}[tensor.dtype]
    entry = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [0, tensor.nbytes]}
    header = json.dumps({"x": entry}).encode()
    elements = ctypes.string_at(tensor.data_ptr(), tensor.nbytes)
    file.write_bytes(len(header).to_bytes(8, "little") + header + elements)


def export(setting: Setting, stem: str) -> Findings:
    """opmux.torch.export needs one release of PyTorch, and these models need no rewriting."""
    name, dtype = parse(stem)
    inputs = inputs_of(name, dtype, setting.small)
    model = build(name, dtype, setting.small)
    program = torch.export.export(model, inputs.example, dynamic_shapes=inputs.dynamic_shapes)
    file = setting.folder / f"{stem}.pt2"
    torch.export.save(program, file)
    save_input(next(iter(inputs.by_run.values()))[0], setting.folder / f"{stem}.safetensors")
    yield {"bytes": file.stat().st_size, "pytorch": torch.__version__}


def check(results: dict[str, Any], eager: Tensor, exact: Tensor) -> dict[str, float]:
    """A result may be a few times as far from float32's as PyTorch's own is."""
    errors = {key: error_of(result, exact) for key, result in results.items()}
    allowed = max(4 * error_of(eager, exact), 1e-3)
    require(max(errors.values()) <= allowed, f"the errors are {errors}, but may be {allowed}")
    return errors


def check_and_time(
    setting: Setting, stem: str, device: str, runtimes: dict[str, opmux.Runtime]
) -> Findings:
    """The first runtime is the one that must meet the targets."""
    name, dtype = parse(stem)
    on_gpu = device == "cuda"
    start = time.monotonic()
    programs = {
        key: rt.load(setting.folder / f"{stem}.pt2", device) for key, rt in runtimes.items()
    }
    yield {"seconds_to_load": round((time.monotonic() - start) / len(programs), 2)}
    model = build(name, dtype, setting.small, device)
    wide = build(name, dtype, setting.small, device).float() if dtype != torch.float32 else model
    for run, given in inputs_of(name, dtype, setting.small).by_run.items():
        if run == "batch 32" and not on_gpu:
            continue
        args = [tensor.to(device) for tensor in given]
        calls: dict[str, Call] = {key: functools.partial(p, *args) for key, p in programs.items()}
        exact = wide(*(x.float() if x.is_floating_point() else x for x in args))
        eager = model(*args)
        check({key: program(*args)[0] for key, program in programs.items()}, eager, exact)
        calls["eager"] = functools.partial(model, *args)
        if on_gpu:
            calls["eager in a graph"] = captured(calls["eager"])
        if run == "decoding":
            calls["copy"] = copy_of(sum(weight.nbytes for weight in model.parameters()), device)
        seconds = seconds_in_turns(calls, on_gpu, setting.small)
        ours = seconds[next(iter(programs))]
        speed = seconds.get("eager in a graph", seconds["eager"]) / ours
        row = {"seconds": seconds, "against_pytorch": round(speed, 3), "meets_target": speed >= 1}
        if run == "decoding":
            row["share_of_a_copy"] = round(seconds["copy"] / ours, 3)
            row["meets_target"] = speed >= 1 and seconds["copy"] / ours >= DECODING_TARGET
        yield {run: row}
        # By now a program is replayed, which is another path than its first run's.
        results = {key: program(*args)[0] for key, program in programs.items()}
        yield {run: row | {"errors": check(results, eager, exact)}}
    yield {"fallbacks": {key: runtime.fallbacks() for key, runtime in runtimes.items()}}


def on_device(setting: Setting, stem: str) -> Findings:
    runtimes = {"opmux": setting.runtime()}
    if setting.on_gpu and stem.startswith("resnet50"):
        runtimes["library_relu"] = setting.runtime(setting.folder / "library_relu.toml")
    yield from check_and_time(setting, stem, setting.device, runtimes)


def on_cpu(setting: Setting, stem: str) -> Findings:
    runtimes = {key: opmux.Runtime(backends=names) for key, names in CPU_BACKENDS.items()}
    threads = runtimes["simd"].threads
    torch.set_num_threads(threads)
    yield {"threads": threads, "cores": len(os.sched_getaffinity(0))}
    yield from check_and_time(setting, stem, "cpu", runtimes)


def items_for(setting: Setting) -> Items:
    job, *stems = setting.words
    if job == "device":
        setting.use_side_stream()
    item = {"export": export, "device": on_device, "cpu": on_cpu}[job]
    return {stem: functools.partial(item, setting, stem) for stem in stems}


if __name__ == "__main__":
    main(items_for)
