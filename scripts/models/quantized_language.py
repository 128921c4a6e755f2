"""Checks and times SmolLM2-135M, with its linear layers quantised by each of torchao's recipes."""

import argparse
import contextlib
import functools
import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import first_result
import numpy as np
import torch
import transformers
from bench_models import MIB
from model_accuracy import BOUND
from model_files import cached
from static_cache_files import MODEL, load_model, static_cache_module
from static_int8 import MOST_STEPS

import opmux

SLOTS, PREFILL, DECODED = 2048, 256, 16
PROMPT = "The capital of France is"
NUDGED_RUNS = 8
INT4 = torch.int4  # type: ignore[attr-defined]

ao = importlib.import_module("torchao.quantization")  # which has no types


class Recipe(NamedTuple):
    config: Callable[[], Any]
    group: int | None = None  # of int4 weights; others have a scale for each channel
    is_weight_only: bool = True

    def packed_bytes(self, layer: torch.nn.Linear) -> int:
        count = layer.in_features * layer.out_features
        if self.group is None:
            return count + 4 * layer.out_features
        return count // 2 + 4 * count // self.group


def _int4_weights() -> Any:
    return ao.IntxWeightOnlyConfig(weight_dtype=INT4, granularity=ao.PerGroup(32))


def _int8_inputs_int4_weights() -> Any:
    return ao.Int8DynamicActivationIntxWeightConfig(
        weight_dtype=INT4, weight_granularity=ao.PerGroup(32)
    )


RECIPES = {
    "int8": Recipe(ao.Int8WeightOnlyConfig),
    "int4": Recipe(_int4_weights, 32),
    "float8": Recipe(ao.Float8WeightOnlyConfig),
    "int8-int8": Recipe(ao.Int8DynamicActivationInt8WeightConfig, None, False),
    "int8-int4": Recipe(_int8_inputs_int4_weights, 32, False),
}


def _nudged(_: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
    """The layer's input, with each value moved to a neighbouring float."""
    return torch.nextafter(inputs[0], torch.randn_like(inputs[0]).sign() * torch.inf)


class Files:
    """Each is made the first time that it is asked for."""

    def __init__(self, name: str, folder: Path) -> None:
        self._recipe = RECIPES[name]
        self._stem = folder / f"smollm2-{SLOTS}-{name}"

    @functools.cached_property
    def _model(self) -> Any:
        model = load_model()
        # The output layer shares its weight with the embedding, which stays float32.
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
        ao.quantize_(model, self._recipe.config())
        return model

    def program(self) -> Path:
        def write(path: Path) -> None:
            length = torch.export.Dim("length", max=SLOTS)
            shapes = {"input_ids": {1: length}, "cache_position": {0: length}}
            inputs = {"input_ids": torch.tensor([[1, 2, 3]]), "cache_position": torch.arange(3)}
            module = static_cache_module(self._model, SLOTS)
            with torch.no_grad():
                opmux.torch.export(module, (), path, shapes, kwargs=inputs, strict=True)

        return cached(self._stem.with_suffix(".pt2"), write)

    def prompt(self) -> Path:
        def write(path: Path) -> None:
            kind: Any = transformers.AutoTokenizer
            ids = np.array([kind.from_pretrained(MODEL).encode(PROMPT)])
            np.savez(path, input_ids=ids, cache_position=np.arange(ids.size))

        return cached(self._stem.with_suffix(".npz"), write)

    def expected_logits(self) -> Any:
        def write(path: Path) -> None:
            ids = torch.from_numpy(np.load(self.prompt())["input_ids"])
            with torch.no_grad():
                np.save(path, self._model(ids, use_cache=False).logits.numpy())

        return np.load(cached(self._stem.with_suffix(".npy"), write))

    def step(self) -> float:
        """How far PyTorch's own logits move if each linear layer's input is off by one ulp.

        A few of those inputs then round to another step, and the later layers spread that.
        """

        def write(path: Path) -> None:
            expected = self.expected_logits()
            ids = torch.from_numpy(np.load(self.prompt())["input_ids"]).expand(NUDGED_RUNS, -1)
            torch.manual_seed(0)
            with torch.no_grad(), contextlib.ExitStack() as hooks:
                for layer in self._linear_layers():
                    hooks.enter_context(layer.register_forward_pre_hook(_nudged))
                logits = self._model(ids, use_cache=False).logits.numpy()
            path.write_text(str(np.abs(logits - expected).max()))

        return float(cached(self._stem.with_suffix(".step.txt"), write).read_text())

    def _linear_layers(self) -> list[torch.nn.Linear]:
        return [x for x in self._model.modules() if isinstance(x, torch.nn.Linear)]

    def packed_bytes(self) -> int:
        """The embedding is left out: only its rows that are used are ever read from the file."""

        def write(path: Path) -> None:
            path.write_text(str(sum(map(self._recipe.packed_bytes, self._linear_layers()))))

        return int(cached(self._stem.with_suffix(".txt"), write).read_text())


def _tokens_per_second(program: opmux.Program) -> tuple[float, float]:
    """Of a prefill, and of decoding after it."""
    ids = np.arange(PREFILL + DECODED)
    times = [time.perf_counter()]
    for positions in (ids[:PREFILL], *ids[PREFILL:, None]):
        program(input_ids=positions[None], cache_position=positions)
        times.append(time.perf_counter())
    return PREFILL / (times[1] - times[0]), 1 / float(np.median(np.diff(times[1:])))


def _row(name: str, options: argparse.Namespace) -> dict[str, str]:
    files = Files(name, options.cache)
    expected, weights = files.expected_logits(), files.packed_bytes()
    program = opmux.Runtime(threads=options.threads).load(files.program())
    logits = program(**np.load(files.prompt()))[0].numpy()
    largest = np.abs(expected).max()
    error = np.abs(logits - expected).max() / largest
    allowed = BOUND if RECIPES[name].is_weight_only else MOST_STEPS * files.step() / largest
    is_same = logits[0, -1].argmax() == expected[0, -1].argmax()
    turns = []
    for _ in range(options.rounds):
        program.reset()
        turns.append(_tokens_per_second(program))
    prefill, decoding = map(statistics.median, zip(*turns, strict=True))
    cost = first_result.measure(files.program(), files.prompt(), options.threads)
    # This includes the plugins and the graph. So short a prompt touches little of the cache.
    held = cost.peak_bytes - cost.bare_bytes
    return {
        "Recipe": name,
        "Largest error": f"{error:.1e}" + ("" if error <= allowed else " FAILED"),
        "Allowed": f"{allowed:.1e}",
        "Next token": "PyTorch's" if is_same else "another FAILED",
        "Prefill": f"{prefill:,.0f} tokens/s",
        "Decoding": f"{decoding:,.0f} tokens/s",
        "Packed weights": f"{weights / MIB:.0f} MiB",
        "Peak memory": f"{held / MIB:.0f} MiB, {held / weights:.2f}x",
    }


def rows(options: argparse.Namespace) -> Iterator[dict[str, str]]:
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    for name in options.recipe or RECIPES:
        yield _row(name, options)
