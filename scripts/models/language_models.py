"""The benchmarks' language models in PyTorch: their recipes, exports and expected logits."""

import contextlib
import functools
import importlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from bench_common import BOUND, MOST_STEPS
from benchmark_models import random_model
from language_files import CHAT, DECODED, DECOMPOSED, MODELS, PRECISIONS, PREFILL, Reference
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import opmux

# A trained model is sure how a text that repeats goes on, so rounding does not change its choice.
SENTENCE = "The river runs past the old mill, under two stone bridges, and out to the sea. "
INT4 = torch.int4  # type: ignore[attr-defined]


def float_model(name: str) -> Any:
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    if trained := MODELS[name]:
        kind: Any = transformers.AutoModelForCausalLM
        return kind.from_pretrained(trained, dtype=torch.float32).eval()
    torch.manual_seed(0)
    return random_model(
        transformers.LlamaForCausalLM,
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        vocab_size=151936,
        tie_word_embeddings=True,
    ).eval()


def quantize(model: Any, precision: str) -> None:
    """Every linear layer, the output layer too. The embedding stays float32."""
    ao = importlib.import_module("torchao.quantization")  # which has no types
    groups = ao.PerGroup(PRECISIONS[precision].group)
    recipes = {
        "int8": ao.Int8WeightOnlyConfig,
        "int8-int4": functools.partial(ao.Int8DynamicActivationIntxWeightConfig, INT4, groups),
        "int4": functools.partial(ao.IntxWeightOnlyConfig, INT4, groups),
        "float8": ao.Float8WeightOnlyConfig,
        "int8-int8": ao.Int8DynamicActivationInt8WeightConfig,
    }
    ao.quantize_(model, recipes[precision]())


class _LinearInFloat32(TorchFunctionMode):
    """PyTorch sums 16-bit products in float32 too, but very slowly on most processors."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear:
            widened: Any = (x if x is None else x.float() for x in args)
            return func(*widened).to(args[0].dtype)
        return func(*args, **(kwargs or {}))


def _nudged(_: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
    """The layer's input, with each value moved to a neighbouring float."""
    return torch.nextafter(inputs[0], torch.randn_like(inputs[0]).sign() * torch.inf)


def _logits(model: Any, tokens: torch.Tensor) -> Any:
    with torch.no_grad():
        logits = model(tokens[None], use_cache=False, logits_to_keep=DECODED + 1).logits
    return logits[0].float().numpy()


class LanguageModel:
    def __init__(self, name: str, precision: str, slots: int) -> None:
        self._name, self._precision, self._slots = name, PRECISIONS[precision], slots
        self._model = float_model(name)
        if self._precision.is_quantized:
            quantize(self._model, precision)
        else:
            # As in from_pretrained, the rotary embedding's buffers stay float32.
            for weight in self._model.parameters():
                weight.data = weight.data.to(getattr(torch, precision))
        self._layers = [x for x in self._model.modules() if isinstance(x, torch.nn.Linear)]

    @functools.cached_property
    def _with_static_cache(self) -> torch.nn.Module:
        self._model.generation_config.use_cache = True
        self._model.generation_config.cache_implementation = "static"
        return TorchExportableModuleWithStaticCache(self._model, 1, self._slots)

    @functools.cached_property
    def _transformers_export(self) -> torch.export.ExportedProgram:
        length = torch.export.Dim("length", max=self._slots)
        inputs = {"input_ids": torch.tensor([[1, 2, 3]]), "cache_position": torch.arange(3)}
        shapes = {"input_ids": {1: length}, "cache_position": {0: length}}
        with torch.no_grad():
            module = self._with_static_cache
            return torch.export.export(module, (), inputs, dynamic_shapes=shapes, strict=True)

    def save(self, path: Path, form: str) -> None:
        if form == CHAT:
            opmux.torch.export_causal_lm(self._model, path, self._slots)
        else:
            program = self._transformers_export
            torch.export.save(program.run_decompositions() if form == DECOMPOSED else program, path)

    def footprint(self) -> int:
        module = self._with_static_cache
        return sum(x.nbytes for x in (*module.parameters(), *module.buffers(recurse=False)))

    def reference(self) -> Reference:
        tokens = self._tokens()
        floats = _logits(float_model(self._name), tokens)
        expected = _logits(self._model, tokens) if self._precision.is_quantized else floats
        allowed = BOUND
        if self._precision.has_int8_inputs or self._precision.weight_bits == 16:
            moved = np.abs(self._rounded_logits(tokens) - expected).max()
            allowed = MOST_STEPS * moved / np.abs(expected).max()
        weight_bytes = sum(map(self._packed_bytes, self._layers))
        return Reference(tokens.numpy(), expected, allowed, floats, weight_bytes)

    def _tokens(self) -> torch.Tensor:
        count = PREFILL + DECODED
        if trained := MODELS[self._name]:
            kind: Any = transformers.AutoTokenizer
            return torch.tensor(kind.from_pretrained(trained).encode(SENTENCE * count)[:count])
        return torch.arange(count)

    def _rounded_logits(self, tokens: torch.Tensor) -> Any:
        """Shows how far rounding alone moves PyTorch's own logits.

        A 16-bit model just runs. Otherwise each linear layer's input is off by one ulp. A few of
        those inputs then round to another step, and the later layers spread that.
        """
        with contextlib.ExitStack() as stack:
            if self._precision.has_int8_inputs:
                torch.manual_seed(0)
                for layer in self._layers:
                    stack.enter_context(layer.register_forward_pre_hook(_nudged))
            else:
                stack.enter_context(_LinearInFloat32())
            return _logits(self._model, tokens)

    def _packed_bytes(self, layer: torch.nn.Linear) -> int:
        count = layer.in_features * layer.out_features
        scales = count // (self._precision.group or layer.in_features)
        return count * self._precision.weight_bits // 8 + 4 * scales * self._precision.is_quantized
