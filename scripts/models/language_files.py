"""The files of a language model at one precision. PyTorch is imported only to make missing ones."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from file_cache import cached

if TYPE_CHECKING:
    from language_models import LanguageModel

SLOTS, PREFILL, DECODED = 2048, 256, 12
# Each model's name on Hugging Face, or None if its weights are random.
MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "llama-0.5b": None}
# The forms of a program. The first is export_causal_lm's. The others are transformers' own export,
# which also takes `cache_position`, and gives the logits of every token.
CHAT, TRANSFORMERS, DECOMPOSED = "chat", "transformers", "transformers-decomposed"


class Precision(NamedTuple):
    weight_bits: int
    gguf_type: str  # llama.cpp's nearest
    group: int | None = None  # of weights that share a scale; otherwise a channel does
    has_int8_inputs: bool = False

    @property
    def is_quantized(self) -> bool:
        return self.weight_bits <= 8


PRECISIONS = {
    "float32": Precision(32, "F32"),
    "bfloat16": Precision(16, "F16"),
    "int8": Precision(8, "Q8_0"),
    "int8-int4": Precision(4, "Q4_0", group=32, has_int8_inputs=True),
    "int4": Precision(4, "Q4_0", group=32),
    "float8": Precision(8, "Q8_0"),
    "int8-int8": Precision(8, "Q8_0", has_int8_inputs=True),
}


class Reference(NamedTuple):
    """Logits are those after the prefill, and after each decoded token."""

    tokens: Any
    logits: Any  # PyTorch's, in float32 arithmetic
    allowed_error: float  # as a share of the largest
    float_logits: Any  # before any quantisation
    weight_bytes: int  # that each token reads


class LanguageFiles:
    def __init__(self, model: str, precision: str, folder: Path, slots: int = SLOTS) -> None:
        self.model, self.precision, self.slots = model, precision, slots
        self._folder = folder

    @functools.cached_property
    def _source(self) -> "LanguageModel":
        from language_models import LanguageModel

        return LanguageModel(self.model, self.precision, self.slots)

    def _path(self, ending: str) -> Path:
        return self._folder / f"{self.model}-{self.precision}-{ending}"

    def program(self, form: str) -> Path:
        return cached(self._path(f"{self.slots}-{form}.pt2"), lambda x: self._source.save(x, form))

    def reference(self) -> Reference:
        def write(path: Path) -> None:
            np.savez(path, **self._source.reference()._asdict())

        with np.load(cached(self._path(f"{PREFILL}+{DECODED}.npz"), write)) as saved:
            return Reference(**{name: array[()] for name, array in saved.items()})

    def footprint(self) -> int:
        """The bytes of the weights and of the cache, before any quantisation."""

        def write(path: Path) -> None:
            path.write_text(str(self._source.footprint()))

        return int(cached(self._path(f"{self.slots}-bytes.txt"), write).read_text())

    def gguf(self) -> Path:
        import llama_cpp_peer

        def write_floats(path: Path) -> None:
            from language_models import float_model

            llama_cpp_peer.write_gguf(float_model(self.model), path)

        kind = PRECISIONS[self.precision].gguf_type
        floats = cached(self._folder / f"{self.model}-F32.gguf", write_floats)
        path = self._folder / f"{self.model}-{kind}.gguf"
        return cached(path, lambda partial: llama_cpp_peer.quantize(floats, partial, kind))
