"""Static int8 forms of a model, for opmux and its peers. Each is made once, and kept."""

import functools
import importlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import benchmark_models
import numpy as np
import torch
from file_cache import cached
from model_files import ModelFiles

import opmux

QUANTIZERS = ("x86", "XNNPACK")
# transformers pads before each of MobileNetV2's convolutions, which the peers do not fold away.
# With this suffix, the convolutions pad for themselves, as torchvision's do.
UNPADDED = "-without-pads"
NUDGES = 3
_QUANTIZE = "quantized_decomposed.quantize_per_tensor"
_DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor"


def _x86_quantizer() -> Any:
    module = importlib.import_module("torchao.quantization.pt2e.quantizer.x86_inductor_quantizer")
    config = module.get_default_x86_inductor_quantization_config()
    return module.X86InductorQuantizer().set_global(config)


def _xnnpack_quantizer(module_name: str = "torchao.testing.pt2e._xnnpack_quantizer") -> Any:
    module = importlib.import_module(module_name)
    config = module.get_symmetric_quantization_config(is_per_channel=True)
    return module.XNNPACKQuantizer().set_global(config)


def _step_of(node: Any, op: str) -> float:
    """The scale of a node that is `op`, and else 0."""
    return float(node.args[1]) if str(node.target).startswith(op) else 0


class _Nudging(torch.fx.Interpreter):
    """Moves one integer of one node's result by a step. `share` says how far into it that lies."""

    def __init__(self, model: Any, node: torch.fx.Node, share: float) -> None:
        super().__init__(model)
        self._node, self._share = node, share

    def run_node(self, n: torch.fx.Node) -> Any:
        result = super().run_node(n)
        if n is self._node:
            element = result.view(-1)[int(self._share * result.numel())]
            element -= 1 if element > 0 else -1
        return result


class StaticInt8Files(ModelFiles):
    """Every runtime's model is calibrated on the one input that it is then run on."""

    @functools.cached_property
    def case(self) -> benchmark_models.Case:
        case = benchmark_models.build(self.name.removesuffix(UNPADDED))
        if self.name.endswith(UNPADDED):
            for module in case.model.modules():
                if isinstance(convolution := getattr(module, "convolution", None), torch.nn.Conv2d):
                    convolution.padding = tuple(size // 2 for size in convolution.kernel_size)
                    vars(module)["config"].tf_padding = False
        return case

    def quantized(self, quantizer: str) -> Path:
        def write(path: Path) -> None:
            model = self._converted(
                _x86_quantizer() if quantizer == "x86" else _xnnpack_quantizer()
            )
            self._save_expected(model, self._expected_path(quantizer))
            opmux.torch.export(model, self.case.args, path)

        return self._cached(f".int8.{quantizer}.pt2", write)

    def expected(self, quantizer: str) -> tuple[Any, float]:
        """What PyTorch's quantised model gives, and how far a step of rounding moves that."""
        self.quantized(quantizer)
        saved = np.load(self._expected_path(quantizer))
        return saved["logits"], float(saved["step"])

    def quantized_onnx(self) -> Path:
        def write(path: Path) -> None:
            tools = importlib.import_module("onnxruntime.quantization")
            batches = iter([dict(np.load(self.inputs()))])
            prepared = cached(
                path.with_name(f"{self.name}.prepared.onnx"),
                lambda to: tools.quant_pre_process(self.onnx(), to, skip_symbolic_shape=True),
            )
            # Unsigned activations are what its x86 kernels are fastest with.
            tools.quantize_static(
                prepared,
                path,
                SimpleNamespace(get_next=lambda: next(batches, None)),
                quant_format=tools.QuantFormat.QDQ,
                per_channel=True,
                activation_type=tools.QuantType.QUInt8,
                weight_type=tools.QuantType.QInt8,
            )
            prepared.unlink()

        return self._cached(".int8.onnx", write)

    def quantized_executorch(self) -> Path:
        def write(path: Path) -> None:
            quantizer = _xnnpack_quantizer(
                "executorch.backends.xnnpack.quantizer.xnnpack_quantizer"
            )
            self._lower_to_xnnpack(self._converted(quantizer), path)

        return self._cached(".int8.pte", write)

    def _expected_path(self, quantizer: str) -> Path:
        return self.folder / f"{self.name}.int8.{quantizer}.npz"

    def _converted(self, quantizer: Any) -> Any:
        pt2e = importlib.import_module("torchao.quantization.pt2e.quantize_pt2e")
        model, args = self.case.model, self.case.args
        observed = pt2e.prepare_pt2e(torch.export.export(model, args).module(), quantizer)
        with torch.no_grad():
            observed(*args)
        return pt2e.convert_pt2e(observed)

    def _save_expected(self, model: Any, path: Path) -> None:
        """One activation that rounds the other way makes others do so, layer after layer. So the
        effect of a step is measured: one of the first integers is moved by one, in a few places."""
        nodes = list(model.graph.nodes)
        first = next(node for node in nodes if _step_of(node, _QUANTIZE))
        step = _step_of(nodes[-1].all_input_nodes[0], _DEQUANTIZE)
        with torch.no_grad():
            logits = model(*self.case.args)[0]
            for place in range(1, NUDGES + 1):
                nudged = _Nudging(model, first, place / (NUDGES + 2)).run(*self.case.args)[0]
                step = max(step, (nudged - logits).abs().max().item())
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, logits=logits.numpy(), step=step)
