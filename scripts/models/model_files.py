"""A folder of exported models. Each file is made the first time that it is asked for."""

import functools
from collections.abc import Callable
from pathlib import Path

import benchmark_models
import numpy as np
import torch
from file_cache import cached

import opmux

FORMS = ("as exported", "decomposed")


class ModelFiles:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self._folder = folder

    @functools.cached_property
    def case(self) -> benchmark_models.Case:
        return benchmark_models.build(self.name)

    def program(self, form: str) -> Path:
        decomposed = form == "decomposed"

        def write(path: Path) -> None:
            program = torch.export.export(self.case.model, self.case.args)
            torch.export.save(program.run_decompositions() if decomposed else program, path)

        return self._cached(".decomposed.pt2" if decomposed else ".pt2", write)

    def program_of_any_length(self) -> Path:
        shapes = ({1: torch.export.Dim("length", max=benchmark_models.TOKENS)},)
        return self._cached(
            ".dynamic.pt2",
            lambda path: opmux.torch.export(self.case.model, self.case.args, path, shapes),
        )

    def inputs(self) -> Path:
        def write(path: Path) -> None:
            arrays = {name: tensor.numpy() for name, tensor in self.case.inputs.items()}
            np.savez(path, allow_pickle=False, **arrays)

        return self._cached(".npz", write)

    def onnx(self) -> Path:
        def write(path: Path) -> None:
            model, args = self.case.model, self.case.args
            torch.onnx.export(model, args, path, external_data=False, verbose=False)

        return self._cached(".onnx", write)

    def _cached(self, suffix: str, write: Callable[[Path], None]) -> Path:
        return cached(self._folder / (self.name + suffix), write)
