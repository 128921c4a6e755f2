"""llama.cpp, through the C API that llama-cpp-python exposes, and its GGUF files."""

import ctypes
import importlib
import logging
from pathlib import Path
from typing import Any

import numpy as np

# Neither package is needed elsewhere, so the type checker may not find them.
llama = importlib.import_module("llama_cpp")
# The package counts warnings as errors, and a failure shows in a result anyway.
logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
llama.llama_backend_init()


def _with_adjacent_pairs(weight: Any, heads: int) -> Any:
    """transformers rotates feature i with i + half a head, and llama.cpp 2i with 2i + 1."""
    halves = weight.reshape(heads, 2, -1, weight.shape[-1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def write_gguf(model: Any, path: Path) -> None:
    """A float32 Llama of transformers, without a tokenizer."""
    gguf = importlib.import_module("gguf")
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = _with_adjacent_pairs(weight, len(weight) // config.head_dim)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, target: Path, kind: str) -> None:
    """It uses llama.cpp's usual mix of types, which keeps more bits for the output layer."""
    options = llama.llama_model_quantize_default_params()
    options.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(options)) != 0:
        raise SystemExit(f"llama.cpp cannot quantise {source} to {kind}")


class LlamaCpp:
    """A model in llama.cpp, on the CPU. What the arguments do not set keeps its default."""

    def __init__(self, file: Path, slots: int, threads: int, flash_attention: bool) -> None:
        placement = llama.llama_model_default_params()
        placement.n_gpu_layers = 0
        self._model = llama.llama_model_load_from_file(bytes(file), placement)
        options = llama.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = slots, threads, threads
        options.flash_attn_type = int(flash_attention)
        self._context = self._model and llama.llama_init_from_model(self._model, options)
        if not self._context:
            raise SystemExit(f"llama.cpp cannot load {file}")
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))
        self.weight_bytes: int = llama.llama_model_size(self._model)

    def reset(self) -> None:
        llama.llama_memory_clear(llama.llama_get_memory(self._context), False)

    def logits_after(self, tokens: Any) -> Any:
        ids = np.ctypeslib.as_ctypes(tokens.astype(np.int32))
        if status := llama.llama_decode(self._context, llama.llama_batch_get_one(ids, len(ids))):
            raise SystemExit(f"llama_decode ended with status {status}")
        logits = llama.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._vocabulary,))

    def close(self) -> None:
        llama.llama_free(self._context)
        llama.llama_model_free(self._model)
