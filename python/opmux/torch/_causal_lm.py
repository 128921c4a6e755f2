"""Writes a language model of transformers as a program that keeps its own KV cache."""

import copy
import os
from collections.abc import Iterator
from typing import Any

import torch

from opmux._arguments import as_integer
from opmux._errors import UnsupportedError, UsageError
from opmux._runtime import Runtime
from opmux.torch._export import export

# torch.export fixes a size whose example is 0 or 1, or whose range leaves no choice.
_EXAMPLE_LENGTH = 2
_LEAST_MAX_LENGTH = _EXAMPLE_LENGTH + 1


def _require_causal_lm(model: Any) -> None:
    name = type(model).__name__
    is_generative = isinstance(model, torch.nn.Module) and hasattr(model, "generate")
    if not is_generative or not hasattr(model, "config"):
        raise UsageError(
            f"the model must be one that transformers' AutoModelForCausalLM gives, not a {name}"
        )
    config: Any = model.config
    if config.is_encoder_decoder:
        raise UnsupportedError(f"{name} has an encoder: export its parts with opmux.torch.export")
    if (attention := config._attn_implementation) not in ("sdpa", "eager"):
        raise UnsupportedError(
            f"the model's attention is '{attention}', which a file cannot hold: "
            "call model.set_attn_implementation('sdpa') first"
        )


def _require_positions(config: Any, max_length: int) -> None:
    """Rotary embeddings have a value for any position. Learned ones are rows of a table."""
    positions = getattr(config, "max_position_embeddings", None) or max_length
    if 0 < positions < max_length and not getattr(config, "rope_parameters", None):
        raise UsageError(
            f"max_length is {max_length}, but the model has only {positions} positions: "
            f"pass max_length={positions} or less"
        )


def _changing_ropes(model: Any, max_length: int) -> Iterator[Any]:
    """The rotary embeddings that change their frequencies once a text has passed some length."""
    for rope in model.modules():
        kinds = getattr(rope, "rope_type", {}) if hasattr(rope, "original_max_seq_len") else {}
        # A model may have one kind for each type of layer.
        for layer_type, kind in (kinds if isinstance(kinds, dict) else {None: kinds}).items():
            if kind == "longrope":
                settings = rope.config.rope_parameters
                limit = settings.get(layer_type, settings)["original_max_position_embeddings"]
            elif "dynamic" in kind:
                limit = rope.original_max_seq_len
            else:
                continue
            if max_length > limit:
                raise UnsupportedError(
                    f"the model's rotary embedding, of the type '{kind}', changes its frequencies "
                    f"after {limit} tokens, which a program cannot: pass max_length={limit} or less"
                )
            yield rope


def _keep_frequencies(rope: Any) -> None:
    """The embedding then no longer branches on the positions, which an export cannot record."""
    is_by_layer = isinstance(rope.rope_type, dict)
    rope.rope_type = dict.fromkeys(rope.rope_type, "default") if is_by_layer else "default"


def _with_shared_weights(model: torch.nn.Module) -> Any:
    """A copy whose modules, buffers and config can be changed."""
    return copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})


def export_causal_lm(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    max_length: int = 2048,
    *,
    runtime: Runtime | None = None,
) -> None:
    """Saves a causal language model of transformers, which torchao may have quantised.

    `(logits,) = program(input_ids)` then reads the next tokens of a text, as int64 [1, count], and
    gives the scores of the token after them, as float32 [1, 1, vocabulary]. The program remembers
    up to `max_length` tokens, until `program.reset()`.

    The model is left as it was. One that would give other results in this form, such as one with
    recurrent layers, raises UnsupportedError. `path` and `runtime` are as for `export`.
    """
    max_length = as_integer("max_length", max_length, _LEAST_MAX_LENGTH)
    _require_causal_lm(model)
    own = _with_shared_weights(model).eval()
    _require_positions(own.config.get_text_config(decoder=True), max_length)
    ropes = list(_changing_ropes(own, max_length))

    # Nothing else in opmux needs transformers.
    from opmux.torch._cache_check import checked_cached_model

    example = torch.zeros(1, _EXAMPLE_LENGTH, dtype=torch.int64, device=own.device)
    shapes = ({1: torch.export.Dim("count", min=1, max=max_length)},)
    with torch.no_grad():
        cached = checked_cached_model(own, max_length)
        # The check has run a short text, so they now have the frequencies for one.
        for rope in ropes:
            _keep_frequencies(rope)
        export(cached, example, path, shapes, runtime=runtime)
