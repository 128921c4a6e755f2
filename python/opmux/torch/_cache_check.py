"""Checks that a language model gives the same results with a cache of a fixed size as with its own.

Most do. But a model may keep other state, or take the number of keys for the length of the text.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn
from unittest import mock

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from opmux._errors import UnsupportedError
from opmux.torch._cached_model import CachedModel, logits_after

_TOKENS, _SECOND_CALL, _NARROW_WINDOW = 6, 2, 3
_BOUND = 1e-4
_SUMS_OVER_KEYS = (
    *(functional.scaled_dot_product_attention, functional.softmax, torch.softmax),
    *(torch.matmul, torch.Tensor.matmul, torch.bmm, torch.baddbmm, torch.Tensor.baddbmm),
)


def _is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


class _AttentionInFloat64(TorchFunctionMode):
    """Empty slots change the order of attention's sums, and so their rounding.

    16-bit and quantised models spread one such difference until it would hide a fault. In float64
    it is too small to reach the rounded result.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func not in _SUMS_OVER_KEYS:
            return func(*args, **kwargs)
        floats = filter(_is_float, pytree.tree_leaves((args, kwargs)))
        if (first := next(floats, None)) is None:
            return func(*args, **kwargs)
        dtype = kwargs.pop("dtype", None) or first.dtype
        args, kwargs = pytree.tree_map_only(_is_float, torch.Tensor.double, (args, kwargs))
        return func(*args, **kwargs).to(dtype)


def _refuse(model: Any, why: str) -> NoReturn:
    raise UnsupportedError(
        f"{type(model).__name__} {why}. Use opmux.torch.export, and give that program the whole "
        "text in each call"
    )


@contextlib.contextmanager
def _narrow_windows(config: Any, max_length: int) -> Iterator[None]:
    """A few tokens then show whether the model's masks hide what its own cache would drop."""
    with contextlib.ExitStack() as stack:
        for name in "sliding_window", "attention_chunk_size":
            if _NARROW_WINDOW < (getattr(config, name, None) or 0) < max_length:
                stack.enter_context(mock.patch.object(config, name, _NARROW_WINDOW))
        yield


def _with_own_cache(model: Any, calls: Sequence[torch.Tensor]) -> tuple[torch.Tensor, list[Any]]:
    """The logits of each call, and the cache's layers afterwards."""
    cache: Any = DynamicCache(config=model.config)
    kinds = {type(layer) for layer in cache.layers}
    if model._is_stateful or kinds - {DynamicLayer, DynamicSlidingWindowLayer}:
        _refuse(model, "has state other than keys and values, as recurrent layers do")
    logits, end = [], 0
    for input_ids in calls:
        start, end = end, end + input_ids.size(1)
        positions = torch.arange(start, end, device=input_ids.device)
        logits.append(logits_after(model, input_ids, positions, cache, end))
        if not cache.layers or not all(layer.is_initialized for layer in cache.layers):
            _refuse(model, "does not keep each layer's keys and values in transformers' cache")
    return torch.cat(logits), cache.layers


def checked_cached_model(model: Any, max_length: int) -> CachedModel:
    """Wraps the model with an empty cache, once it passes. The check briefly changes its config."""
    config = model.config.get_text_config(decoder=True)
    count = min(_TOKENS, max_length)
    # Special tokens tend to be at the ends of the vocabulary.
    tokens = torch.arange(1, count + 1, device=model.device) * config.vocab_size // (count + 1)
    calls = tokens[None].tensor_split([count - _SECOND_CALL], dim=1)
    try:
        with _narrow_windows(config, max_length), _AttentionInFloat64():
            expected, layers = _with_own_cache(model, calls)
            cached = CachedModel(model, layers, max_length)
            logits = torch.cat([cached(input_ids)["logits"] for input_ids in calls])
    except UnsupportedError:
        raise
    except Exception as error:  # the model's own code may raise anything
        raise UnsupportedError(
            f"{type(model).__name__} fails with a cache of {max_length} slots: {error}"
        ) from error
    allowed = _BOUND * float(expected.nan_to_num(0, 0, 0).abs().max())
    if not torch.allclose(logits, expected, rtol=0, atol=allowed, equal_nan=True):
        _refuse(model, f"gives other logits with a cache of {max_length} slots than with its own")
    for buffer in cached.length, *cached.cache.buffers():
        buffer.zero_()
    return cached
