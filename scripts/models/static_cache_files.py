"""transformers' own export of SmolLM2-135M, with a KV cache that the program holds."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from model_files import cached
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load_model() -> Any:
    kind: Any = transformers.AutoModelForCausalLM
    return kind.from_pretrained(MODEL, dtype=torch.float32).eval()


def static_cache_module(model: Any, slots: int) -> torch.nn.Module:
    model.generation_config.use_cache = True
    model.generation_config.cache_implementation = "static"
    return TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=slots)


class Footprint(NamedTuple):
    weight_bytes: int
    cache_bytes: int


class StaticCacheFiles:
    """Its programs take `input_ids` [1, length] and `cache_position` [length], and give logits."""

    def __init__(self, slots: int, folder: Path) -> None:
        self.slots = slots
        self._stem = folder / f"smollm2-{slots}"

    @functools.cached_property
    def _module(self) -> torch.nn.Module:
        return static_cache_module(load_model(), self.slots)

    @functools.cached_property
    def _exported(self) -> torch.export.ExportedProgram:
        length = torch.export.Dim("length", max=self.slots)
        inputs = {"input_ids": torch.tensor([[1, 2, 3]]), "cache_position": torch.arange(3)}
        shapes = {"input_ids": {1: length}, "cache_position": {0: length}}
        with torch.no_grad():
            return torch.export.export(self._module, (), inputs, dynamic_shapes=shapes, strict=True)

    def program(self, form: str) -> Path:
        decomposed = form == "decomposed"

        def write(path: Path) -> None:
            program = self._exported.run_decompositions() if decomposed else self._exported
            torch.export.save(program, path)

        return cached(self._stem.with_suffix(".decomposed.pt2" if decomposed else ".pt2"), write)

    def footprint(self) -> Footprint:
        def write(path: Path) -> None:
            weights = sum(x.nbytes for x in self._module.parameters())
            cache = sum(x.nbytes for x in self._module.buffers(recurse=False))
            path.write_text(json.dumps([weights, cache]))

        return Footprint(*json.loads(cached(self._stem.with_suffix(".json"), write).read_text()))
