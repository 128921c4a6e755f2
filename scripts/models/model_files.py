"""A folder of exported models. Each file is made the first time that it is asked for."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path

import benchmark_models
import numpy as np
import torch
from file_cache import cached
from model_peers import EXECUTORCH

import opmux

FORMS = ("as exported", "decomposed")


class ModelFiles:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder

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

    def expected_outputs(self) -> list[torch.Tensor]:
        def write(path: Path) -> None:
            np.savez(path, *(tensor.numpy() for tensor in self.case.expected()))

        return list(map(torch.from_numpy, np.load(self._cached(".expected.npz", write)).values()))

    def for_peer(self, peer: str) -> Path:
        """OpenVINO reads the same file as ONNX Runtime."""
        if peer == EXECUTORCH:
            return self._cached(".pte", lambda path: self._lower_to_xnnpack(self.case.model, path))
        return self.onnx()

    def onnx(self) -> Path:
        def write(path: Path) -> None:
            model, args = self.case.model, self.case.args
            torch.onnx.export(model, args, path, external_data=False, verbose=False)

        return self._cached(".onnx", write)

    def _lower_to_xnnpack(self, model: torch.nn.Module, path: Path) -> None:
        module = "executorch.backends.xnnpack.partition.xnnpack_partitioner"
        lowered = importlib.import_module("executorch.exir").to_edge_transform_and_lower(
            torch.export.export(model, self.case.args),
            partitioner=[importlib.import_module(module).XnnpackPartitioner()],
        )
        path.write_bytes(lowered.to_executorch().buffer)

    def _cached(self, suffix: str, write: Callable[[Path], None]) -> Path:
        return cached(self.folder / (self.name + suffix), write)
